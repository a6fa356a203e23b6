"""Matches tasks with workers.

All of a tenant's tasks and workers meet at one replica, its home: the holder of the partition that
the tenant's name hashes to. That keeps credits, caps, rate limits and circuit breakers exact with any
number of replicas. The queues are not durable. When a home moves, the runs' owners offer their tasks
again, the workers present what they hold, and `checkpoint` brings the rest.
"""
