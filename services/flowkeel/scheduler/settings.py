"""What an operator can set on a scheduler."""

from dataclasses import dataclass, field

from flowkeel.model.limits import DEFAULT_LIMITS, MIB, Limits
from flowkeel.wire.channels import Endpoint


@dataclass(frozen=True)
class SchedulerSettings:
    planner: Endpoint = field(default_factory=Endpoint)
    compensation: Endpoint = field(default_factory=Endpoint)
    peer: Endpoint = field(default_factory=Endpoint)  # how other replicas reach this one
    limits: Limits = DEFAULT_LIMITS
    authentication_required: bool = False
    retention_ms: int | None = None
    sweep_ms: int = 10_000  # between checks for children whose end was missed; 0 for never
    lease_ms: int = 3_000  # a silent replica loses its partitions after this
    worker_grace_ms: int = 1_200  # for workers to present their tasks after a failover
    worker_heartbeat_ms: int = 10_000
    max_live_runs: int = 50_000  # in memory; one tenant gets half
    max_live_bytes: int = 2048 * MIB  # of those runs' logs; one tenant gets half

    @property
    def renewal_ms(self) -> int:
        return self.lease_ms // 10

    @property
    def recovery_bound_ms(self) -> int:
        """The lease lapses, a replica notices, workers get their grace, and the runs are read back."""
        reading_ms = 500
        return self.lease_ms + self.renewal_ms + self.worker_grace_ms + reading_ms
