"""Directed graphs whose vertices are numbered in authored order. Nothing here recurses."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import heappop, heappush
from typing import Final, Protocol, TypeVar

Key = TypeVar("Key")
Successors = Sequence[Sequence[int]]

_MAX_CYCLES: Final = 20


def order_and_cycles(successors: Successors) -> tuple[list[int], list[list[int]]]:
    """Kahn's order, always taking the lowest ready vertex. It means nothing if there are cycles."""
    waiting_for = [0] * len(successors)
    for targets in successors:
        for target in targets:
            waiting_for[target] += 1
    ready = [vertex for vertex, count in enumerate(waiting_for) if count == 0]
    order: list[int] = []
    cycles: list[list[int]] = []
    while True:
        while ready:
            vertex = heappop(ready)
            order.append(vertex)
            for target in successors[vertex]:
                waiting_for[target] -= 1
                if waiting_for[target] == 0:
                    heappush(ready, target)
        if len(order) == len(successors) or len(cycles) == _MAX_CYCLES:
            return order, cycles
        cycles.append(_cycle_among_waiting(successors, waiting_for))
        for vertex in cycles[-1]:  # let it through, to find any that lie beyond it
            waiting_for[vertex] = 0
            heappush(ready, vertex)


def _cycle_among_waiting(successors: Successors, waiting_for: list[int]) -> list[int]:
    """Each waiting vertex has a waiting predecessor, so walking backwards must come round."""
    waiting = [vertex for vertex, count in enumerate(waiting_for) if count > 0]
    predecessor = {target: vertex for vertex in reversed(waiting) for target in successors[vertex]}
    steps: dict[int, int] = {}
    vertex = waiting[0]
    while vertex not in steps:
        steps[vertex] = len(steps)
        vertex = predecessor[vertex]
    cycle = list(steps)[steps[vertex] :][::-1]
    first = cycle.index(min(cycle))
    return cycle[first:] + cycle[:first]


class _ByVertex(Protocol[Key]):
    """A list by number, or a mapping by name."""

    def __getitem__(self, vertex: Key, /) -> Iterable[Key]: ...


def reachable(successors: _ByVertex[Key], starts: Iterable[Key]) -> set[Key]:
    seen = set(starts)
    pending = list(seen)
    while pending:
        for target in successors[pending.pop()]:
            if target not in seen:
                seen.add(target)
                pending.append(target)
    return seen


class Paths:
    """Which vertices of an acyclic graph lie before and after each, itself included.

    The sets are bit sets over the vertices' places in `order`.
    """

    def __init__(self, successors: Successors, order: Sequence[int]) -> None:
        self._order = order
        self.before = [0] * len(order)
        self.after = [0] * len(order)
        for rank, vertex in enumerate(order):
            self.after[vertex] = 1 << rank
            self.before[vertex] |= 1 << rank
            for target in successors[vertex]:
                self.before[target] |= self.before[vertex]
        for vertex in reversed(order):
            for target in successors[vertex]:
                self.after[vertex] |= self.after[target]

    def between(self, first: int, last: int) -> Iterator[int]:
        """In order, both ends included; nothing if no path leads from `first` to `last`."""
        members = self.after[first] & self.before[last]
        while members:
            lowest = members & -members
            yield self._order[lowest.bit_length() - 1]
            members ^= lowest
