"""Matches tasks with workers.

A tenant's tasks and workers all meet in one broker, on the replica that holds the partition of the
tenant's name. That keeps caps, rate limits and circuit breakers exact. The queues are not durable: after a
failover, runs offer their tasks again, workers present what they hold, and a checkpoint brings the rest.
"""
