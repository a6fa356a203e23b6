"""A node type's circuit breaker, concurrency cap and rate limit. Times are the event loop's, in seconds."""

from collections import deque
from math import inf

from flowkeel.model.node_types import Throttle


class ThrottleState:
    def __init__(self, limits: Throttle) -> None:
        self.limits = limits
        self.running = 0
        self._starts: deque[float] = deque()
        self._failures = 0
        self._last_failure_at = -inf
        self._open_until = -inf

    def is_open(self, now: float) -> bool:
        return now < self._open_until

    def wait_s(self, now: float) -> float:
        """How long until a task may start: 0 for now, infinity for when another ends."""
        cap, rate = self.limits.max_concurrency, self.limits.rate_limit
        if cap is not None and self.running >= cap:
            return inf
        if rate is None:
            return 0
        window_s = rate.per_ms / 1000
        while self._starts and self._starts[0] + window_s <= now:
            self._starts.popleft()
        return 0 if len(self._starts) < rate.count else self._starts[0] + window_s - now

    def started(self, now: float) -> None:
        if self.limits.rate_limit:
            self._starts.append(now)

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, now: float) -> None:
        """Failures are forgotten once there has been none for as long as the breaker would stay open."""
        breaker = self.limits.circuit_breaker
        if breaker is None:
            return
        open_s = breaker.open_ms / 1000
        self._failures = 1 + (self._failures if now - self._last_failure_at < open_s else 0)
        self._last_failure_at = now
        if self._failures >= breaker.failures:
            self._failures = 0
            self._open_until = now + open_s
