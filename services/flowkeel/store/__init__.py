"""The durable record of everything, on PostgreSQL or SQLite. Start at `open.open_store`."""
