"""The worker: `runners` and `attempts` run users' code, and `holdings` keeps what is not yet acknowledged."""
