"""The `flowkeel` command, and the only place that wires services together."""
