"""The worker: `runners` and `attempts` run users' code, and `held_tasks` keeps what is unacknowledged."""
