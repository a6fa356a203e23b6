"""Making a run from the log of another: replay, branch and resume."""
