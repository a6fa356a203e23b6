"""The third stage: checks a draft against the node types and workflows that it calls."""
