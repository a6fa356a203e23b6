"""The worker: `attempts` runs users' code, `holdings` keeps what the engine has not yet acknowledged."""
