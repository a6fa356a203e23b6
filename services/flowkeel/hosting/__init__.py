"""The only place that wires services together."""
