"""A node type's circuit breaker, concurrency cap and rate limit. Times are the event loop's, in seconds."""

from collections import deque
from math import inf
from typing import Final

from msgspec import Struct

from flowkeel.model.node_types import Throttle

# A window is kept in about this many parts, so that saving it costs the same for any limit.
_PARTS: Final = 100


class SavedThrottle(Struct, array_like=True):
    """Times count from the moment of saving, so that replicas need no common clock."""

    limits: Throttle
    starts: list[tuple[float, int]]
    permits: int
    failures: int
    last_failure_at: float
    open_until: float


class ThrottleState:
    def __init__(self, limits: Throttle) -> None:
        self.limits = limits
        self.running = 0
        self.permits = 0  # starts that the database already counts against the rate limit
        self.unsaved = False
        self._starts: deque[tuple[float, int]] = deque()  # how many, with the time of the last of them
        self._in_window = 0
        self._failures = 0
        self._last_failure_at = -inf
        self._open_until = -inf

    def is_open(self, now: float) -> bool:
        return now < self._open_until

    def room_under_cap(self) -> float:
        cap = self.limits.max_concurrency
        return inf if cap is None else cap - self.running

    def room_in_window(self, now: float) -> float:
        rate = self.limits.rate_limit
        if rate is None:
            return inf
        while self._starts and self._starts[0][0] + rate.per_ms / 1000 <= now:
            self._in_window -= self._starts.popleft()[1]
        return rate.count - self._in_window

    def rate_wait_s(self, now: float) -> float:
        """How long until the rate limit lets a task start."""
        rate = self.limits.rate_limit
        if rate is None or self.room_in_window(now) > 0:
            return 0
        return self._starts[0][0] + rate.per_ms / 1000 - now

    def lacks_permit(self) -> bool:
        return self.limits.rate_limit is not None and not self.permits

    def permits_for(self, tasks: int) -> int:
        """How many starts to save in advance. A crash wastes the spare ones, so a low limit gets none."""
        rate = self.limits.rate_limit
        return tasks + rate.count // _PARTS if rate else 0

    def started(self, now: float) -> None:
        rate = self.limits.rate_limit
        if rate is None:
            return
        self.permits -= 1
        self._in_window += 1
        self.unsaved = True
        part_s, starts = rate.per_ms / 1000 / _PARTS, self._starts
        joins_last = rate.count > _PARTS and starts and starts[-1][0] // part_s == now // part_s
        starts.append((now, starts.pop()[1] + 1 if joins_last else 1))

    def succeeded(self) -> None:
        if self._failures:
            self._failures = 0
            self.unsaved = True

    def failed(self, now: float) -> None:
        """Failures are forgotten once there has been none for as long as the breaker would stay open."""
        breaker = self.limits.circuit_breaker
        if breaker is None:
            return
        open_s = breaker.open_ms / 1000
        self._failures = 1 + (self._failures if now - self._last_failure_at < open_s else 0)
        self._last_failure_at = now
        self.unsaved = True
        if self._failures >= breaker.failures:
            self._failures = 0
            self._open_until = now + open_s

    def saved(self, now: float, permits: int) -> SavedThrottle:
        starts = [(at - now, count) for at, count in self._starts]
        return SavedThrottle(
            self.limits, starts, permits, self._failures, self._last_failure_at - now, self._open_until - now
        )

    def restore(self, saved: SavedThrottle, saved_at: float, now: float) -> None:
        """Nobody knows whether or when the permits were used, so they count as used just now."""
        self._starts = deque((saved_at + at, count) for at, count in saved.starts)
        if saved.permits:
            self._starts.append((now, saved.permits))
        self._in_window = sum(count for _, count in self._starts)
        if not self.unsaved:  # otherwise a worker has reported since, which is newer
            self._failures, self._last_failure_at = saved.failures, saved_at + saved.last_failure_at
        self._open_until = max(self._open_until, saved_at + saved.open_until)
        self.unsaved = True
