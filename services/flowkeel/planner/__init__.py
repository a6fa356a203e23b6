"""Reads, validates and compiles definitions, and serves them with the catalogue of node types."""
