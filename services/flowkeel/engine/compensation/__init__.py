"""The engine's side of compensation: it records the service's decisions, and carries them out."""
