"""HTTP: the REST API and the console. It is only a gRPC client of the engine."""
