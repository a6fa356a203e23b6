"""Keeps one run or tenant from holding up the others."""
