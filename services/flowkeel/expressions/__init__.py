"""Templates, CEL and conditions: from their text to a function of a run's values. No I/O."""
