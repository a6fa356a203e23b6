"""The runs that this replica owns: loading them, stepping them and committing what they decide."""
