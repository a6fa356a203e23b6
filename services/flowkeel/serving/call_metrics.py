"""A server's calls, by method and by how they ended."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client.core import Metric

from flowkeel.serving.samples import QUICK_S, Distribution, Labels, counter, histogram


class CallMetrics:
    def __init__(self) -> None:
        self._ended: Counter[Labels] = Counter()
        self._seconds: defaultdict[Labels, Distribution] = defaultdict(lambda: Distribution(QUICK_S))

    def ended(self, method: str, code: str, seconds: float | None) -> None:
        """A stream is not timed, since it lasts as long as its caller likes."""
        self._ended[method, code] += 1
        if seconds is not None:
            self._seconds[method,].observe(seconds)

    def collect(self) -> Iterator[Metric]:
        yield counter("calls", "gRPC calls that ended, by status.", ("method", "code"), self._ended)
        yield histogram("call_seconds", "The time that unary calls took.", ("method",), self._seconds)
