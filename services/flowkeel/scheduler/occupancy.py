"""How much of a replica's memory each tenant's runs take, and the refusal when there is no more."""

from collections import Counter
from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.scheduler.live_run import LiveRun
from flowkeel.scheduler.settings import SchedulerSettings

_RETRY_AFTER_MS: Final = 1000


def overloaded(cause: str) -> FlowkeelError:
    return FlowkeelError("rate_limited", f"the scheduler is full: {cause}", retry_after_ms=_RETRY_AFTER_MS)


class Occupancy:
    """No tenant gets more than half, so one tenant's flood leaves room for the rest."""

    def __init__(self, settings: SchedulerSettings) -> None:
        self._max_runs = settings.max_live_runs
        self._max_bytes = settings.max_live_bytes
        self._runs: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self.total_runs = 0
        self._total_bytes = 0

    def refusal(self, tenant: str) -> FlowkeelError | None:
        if self.total_runs >= self._max_runs or 2 * self._runs[tenant] >= self._max_runs:
            return overloaded(f"max_live_runs is {self._max_runs}, and a tenant gets half")
        if self._total_bytes >= self._max_bytes or 2 * self._bytes[tenant] >= self._max_bytes:
            return overloaded(f"max_live_bytes is {self._max_bytes}, and a tenant gets half")
        return None

    @property
    def room_to_wake(self) -> int:
        """Runs already accepted may go past the limit on new ones, up to twice it."""
        return 2 * self._max_runs - self.total_runs if self._total_bytes < 2 * self._max_bytes else 0

    def count(self, tenant: str, runs: int, size_bytes: int) -> None:
        self._runs[tenant] += runs
        self._bytes[tenant] += size_bytes
        self.total_runs += runs
        self._total_bytes += size_bytes

    def grew(self, run: LiveRun, size_bytes: int) -> None:
        run.size_bytes += size_bytes
        self._bytes[run.tenant] += size_bytes
        self._total_bytes += size_bytes
