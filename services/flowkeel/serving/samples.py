"""Builds Prometheus samples. Counts are kept as plain numbers, which is cheap, until they are scraped."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Final, Generic, TypeVar

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

Tally = TypeVar("Tally")
Value = TypeVar("Value")
Labels = tuple[str, ...]

OTHER: Final = "(other)"  # no tenant can have this name
_MAX_ID_LENGTH: Final = 256
_PREFIX: Final = "flowkeel_"

QUICK_S: Final = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
SLOW_S: Final = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300, 3600, 86400)


class Distribution:
    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class ByUsersIds(Generic[Tally]):
    """A tally for each of the first `most` pairs of a tenant and an id. All later pairs share one."""

    def __init__(self, most: int, new: Callable[[], Tally]) -> None:
        self._most = most
        self._new = new
        self.tallies: dict[Labels, Tally] = {(OTHER, OTHER): new()}

    def labels(self, tenant: str, name: str) -> Labels:
        key = (tenant, name)
        if key not in self.tallies:
            if len(self.tallies) > self._most or len(name) > _MAX_ID_LENGTH:
                return OTHER, OTHER
            self.tallies[key] = self._new()
        return key

    def of(self, tenant: str, name: str) -> Tally:
        return self.tallies.get((tenant, name)) or self.tallies[self.labels(tenant, name)]

    def each(self, read: Callable[[Tally], Value]) -> dict[Labels, Value]:
        return {labels: read(tally) for labels, tally in self.tallies.items()}

    def each_by_word(self, read: Callable[[Tally], Mapping[str, int]]) -> dict[Labels, int]:
        """For counts that have one more label."""
        return {
            (*labels, word): count
            for labels, tally in self.tallies.items()
            for word, count in read(tally).items()
        }


def reading(name: str, help: str, value: float) -> Metric:
    return GaugeMetricFamily(_PREFIX + name, help, value)


def gauge(name: str, help: str, labels: Labels, values: Mapping[Labels, float]) -> Metric:
    return _filled(GaugeMetricFamily(_PREFIX + name, help, labels=labels), values)


def counter(name: str, help: str, labels: Labels, values: Mapping[Labels, float]) -> Metric:
    return _filled(CounterMetricFamily(_PREFIX + name, help, labels=labels), values)


def histogram(name: str, help: str, labels: Labels, values: Mapping[Labels, Distribution]) -> Metric:
    family = HistogramMetricFamily(_PREFIX + name, help, labels=labels)
    for key, distribution in values.items():
        bounds = (*(str(float(bound)) for bound in distribution.bounds), "+Inf")
        family.add_metric(
            key, list(zip(bounds, accumulate(distribution.counts), strict=True)), distribution.total
        )
    return family


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[Labels, float]) -> Metric:
    for key, value in values.items():
        family.add_metric(key, value)
    return family
