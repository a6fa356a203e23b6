"""The one place that wires services together: for the CLI, the test kit and the simulation."""
