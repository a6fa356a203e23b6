"""The first stage: from YAML or JSON text to a definition whose fields have the right shape."""
