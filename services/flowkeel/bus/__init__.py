"""Where events go: NATS JetStream, or nowhere beyond this process. Start at `open.open_bus`."""
