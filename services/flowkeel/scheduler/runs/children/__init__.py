"""Child runs, and messages between runs."""
