"""The scheduler's gRPC services, and its gRPC links to the other services and replicas."""
