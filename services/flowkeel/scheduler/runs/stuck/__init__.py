"""Runs that do not move: why, and how they are retried or ended."""
