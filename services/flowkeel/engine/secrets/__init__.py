"""Keeps sensitive values out of all that a run shows."""
