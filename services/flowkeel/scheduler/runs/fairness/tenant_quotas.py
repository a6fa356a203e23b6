"""How much of a replica's memory each tenant's runs take, and the refusal when there is no more."""

from collections import Counter
from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.scheduler.runs.live_run import LiveRun
from flowkeel.scheduler.settings import SchedulerSettings

_RETRY_AFTER_MS: Final = 1000
# Multiples of the limit. Children stop early, to leave room for starts. Runs with due timers may go over.
_CHILDREN_PART: Final = 0.8
_WAKING_PART: Final = 2


def overloaded(cause: str) -> FlowkeelError:
    return FlowkeelError("rate_limited", f"the scheduler is full: {cause}", retry_after_ms=_RETRY_AFTER_MS)


class Quotas:
    """No tenant gets more than half, so one tenant's flood leaves room for the rest.

    A run that was accepted may take its tenant past that. The excess counts against no other tenant.
    """

    def __init__(self, settings: SchedulerSettings) -> None:
        self._max_runs = settings.max_live_runs
        self._max_bytes = settings.max_live_bytes
        self._runs: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self.total_runs = 0
        self._total_bytes = 0
        self.children: Counter[str] = Counter()  # those in memory, by parent; none is zero

    def refusal(self, tenant: str) -> FlowkeelError | None:
        limit = self._limit_reached(tenant, 1)
        return overloaded(limit) if limit else None

    def has_room_for_children(self, tenant: str) -> bool:
        return not self._limit_reached(tenant, _CHILDREN_PART)

    def has_room_to_wake(self, tenant: str) -> bool:
        return not self._limit_reached(tenant, _WAKING_PART)

    def without_room_to_wake(self) -> list[str]:
        return [tenant for tenant in self._runs if not self.has_room_to_wake(tenant)]

    @property
    def room_to_wake(self) -> int:
        """How many more runs may be read back, whichever tenant's they are."""
        most_bytes, most_runs = _WAKING_PART * self._max_bytes, _WAKING_PART * self._max_runs
        if _counted(self._bytes, self._total_bytes, most_bytes) >= most_bytes:
            return 0
        return int(most_runs - _counted(self._runs, self.total_runs, most_runs))

    def count(self, tenant: str, runs: int, size_bytes: int, parent_id: str = "") -> None:
        self._runs[tenant] += runs
        self._bytes[tenant] += size_bytes
        self.total_runs += runs
        self._total_bytes += size_bytes
        if parent_id:
            self.children[parent_id] += runs
            if not self.children[parent_id]:
                del self.children[parent_id]

    def grew(self, run: LiveRun, size_bytes: int) -> None:
        run.size_bytes += size_bytes
        self._bytes[run.tenant] += size_bytes
        self._total_bytes += size_bytes

    def _limit_reached(self, tenant: str, part: float) -> str:
        most = part * self._max_runs
        if 2 * self._runs[tenant] >= most or _counted(self._runs, self.total_runs, most) >= most:
            return f"max_live_runs is {self._max_runs}, and a tenant gets half"
        most = part * self._max_bytes
        if 2 * self._bytes[tenant] >= most or _counted(self._bytes, self._total_bytes, most) >= most:
            return f"max_live_bytes is {self._max_bytes}, and a tenant gets half"
        return ""


def _counted(by_tenant: Counter[str], total: int, most: float) -> float:
    """The total, without what tenants have beyond their half. It matters only near the limit."""
    return total if total < most else sum(min(each, most / 2) for each in by_tenant.values())
