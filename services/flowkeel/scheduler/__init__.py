"""Runs plans: the only writer of run logs. `core` decides; the modules beside it do the I/O."""
