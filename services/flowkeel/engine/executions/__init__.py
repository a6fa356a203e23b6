"""What every execution of a node has, whatever its kind: inputs, a timer and an outcome."""
