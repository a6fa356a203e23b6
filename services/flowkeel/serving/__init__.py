"""What every service shares: the gRPC server, authentication, API keys, logs and metrics."""
