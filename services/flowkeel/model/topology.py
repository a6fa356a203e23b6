"""What follows from a workflow's nodes and edges alone: order, terminals, loop bodies, and what is wrong.

The compiler derives a plan's from here, and `integrity` derives them again to check a stored plan.
"""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec import Struct, field

from flowkeel.model import core_types
from flowkeel.model.graph import Paths, order_and_cycles
from flowkeel.model.limits import Limits, exceeded
from flowkeel.model.plan import Edge, Node
from flowkeel.model.values import encode_canonical

_MAX_SPELT: Final = 24


class GraphFault(Struct, frozen=True):
    """A fault in `edges[edge]`, or in the read that `read[0]` makes of `read[1]`."""

    kind: str
    message: str
    edge: int | None = None
    read: tuple[str, str] | None = None
    other_edge: int | None = None
    hint: str | None = None


class Topology(Struct):
    successors: list[list[int]]  # by edges and reads, loopbacks left out
    order: tuple[str, ...] = ()
    terminals: tuple[str, ...] = ()
    bodies: dict[int, tuple[str, ...]] = field(default_factory=dict)  # by the index of each loopback edge
    faults: list[GraphFault] = field(default_factory=list)


def survey(nodes: Sequence[Node], edges: Sequence[Edge], limits: Limits) -> Topology:
    """Node ids must be unique, and every edge and read must name them."""
    index = {node.id: number for number, node in enumerate(nodes)}
    successors: list[list[int]] = [[] for _ in nodes]
    loopbacks = []
    for number, edge in enumerate(edges):
        if edge.loopback:
            loopbacks.append(number)
        else:
            successors[index[edge.source]].append(index[edge.target])
    for number, node in enumerate(nodes):
        for read in node.reads:
            successors[index[read.node]].append(number)
    order, cycles = order_and_cycles(successors)
    looping = {edges[number].source for number in loopbacks}
    topology = Topology(
        successors,
        tuple(nodes[number].id for number in order),
        tuple(
            node.id
            for node, after in zip(nodes, successors, strict=True)
            if not after and node.id not in looping
        ),
    )
    topology.faults += _edge_faults({node.id: node.type_id for node in nodes}, edges)
    if cycles:
        topology.faults += _cycle_faults([[nodes[number].id for number in cycle] for cycle in cycles], edges)
    elif loopbacks:
        _Loops(topology, index, edges).find(loopbacks, Paths(successors, order), limits)
    return topology


def _edge_faults(types: dict[str, str], edges: Sequence[Edge]) -> Iterator[GraphFault]:
    seen: dict[tuple[object, ...], int] = {}
    first_into: dict[str, int] = {}
    for number, edge in enumerate(edges):
        source_type = types[edge.source]
        shorthands = core_types.kind_of(source_type).shorthands
        if not shorthands:
            yield GraphFault("unread_edge", f"expected no edge out of a {source_type} node", number)
        elif edge.rule == "any_failed" and "onError" not in shorthands:
            yield GraphFault(
                "unread_edge", f"expected no error route from {source_type}, which cannot fail", number
            )
        condition = edge.condition and encode_canonical(edge.condition)
        key = (
            edge.source,
            edge.target,
            edge.rule,
            condition,
            edge.branches,
            edge.source_output,
            edge.target_input,
        )
        if (first := seen.setdefault(key, number)) != number:
            message = f"expected the edge {edge.source} → {edge.target} once, found it again"
            yield GraphFault("duplicate_edge", message, number, other_edge=first)
        if edge.rule != "any_failed" and not edge.loopback:
            first = first_into.setdefault(edge.target, number)
            if edges[first].rule != edge.rule:
                found = f"{edges[first].rule} and {edge.rule}"
                message = f"expected one rule for the edges into {edge.target}, found {found}"
                hint = "declare each of them under edges, with the same triggerRule"
                yield GraphFault("mixed_trigger_rules", message, number, other_edge=first, hint=hint)


def _cycle_faults(cycles: list[list[str]], edges: Sequence[Edge]) -> Iterator[GraphFault]:
    numbers = {(edge.source, edge.target): number for number, edge in enumerate(edges) if not edge.loopback}
    for cycle in cycles:
        message = f"expected no cycle, found {_spelt(cycle)}"
        steps = list(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
        reads = [(reader, read) for read, reader in steps if (read, reader) not in numbers]
        if reads:
            hint = f"{reads[-1][0]} reads {reads[-1][1]}, so it must come after it"
            yield GraphFault("cycle", message, read=reads[-1], hint=hint)
        else:
            hint = "to repeat these nodes, give the closing edge a loopback with maxIterations"
            yield GraphFault("cycle", message, numbers[steps[-1]], hint=hint)


def _spelt(cycle: list[str]) -> str:
    if len(cycle) > _MAX_SPELT:
        cycle = [*cycle[: _MAX_SPELT - 2], f"({len(cycle) - _MAX_SPELT + 1} more)", cycle[-1]]
    return " → ".join([*cycle, cycle[0]])


class _Loops:
    """Finds each loop's body, and checks that loops nest and never wait for one another."""

    def __init__(self, topology: Topology, index: dict[str, int], edges: Sequence[Edge]) -> None:
        self._topology = topology
        self._index = index
        self._ids = list(index)
        self._edges = edges
        self._bodies: dict[int, set[int]] = {}
        self._innermost: dict[int, int] = {}  # vertex to loop; a loop is its edge's index
        self._around: dict[int, int | None] = {}

    def find(self, loopbacks: list[int], paths: Paths, limits: Limits) -> None:
        faults = self._topology.faults
        total = 0
        for loop in loopbacks:
            edge = self._edges[loop]
            body = list(paths.between(self._index[edge.target], self._index[edge.source]))
            total += len(body)
            if total > limits.edges:
                error = exceeded("the nodes in all loop bodies together", "edges", limits.edges)
                faults.append(GraphFault(error.code, error.message, loop))
                return
            if body:
                self._bodies[loop] = set(body)
                self._topology.bodies[loop] = tuple(self._ids[vertex] for vertex in body)
            else:
                message = f"expected a loopback to go back, but {edge.target} is not before {edge.source}"
                faults.append(GraphFault("invalid_field", message, loop))
        overlaps = list(self._nest())
        faults += overlaps or self._deadlocks()

    def _nest(self) -> Iterator[GraphFault]:
        for loop in sorted(self._bodies, key=lambda loop: -len(self._bodies[loop])):
            body = self._bodies[loop]
            around = {self._innermost.get(vertex) for vertex in body}
            if len(around) > 1:
                other = min(
                    other for other in around if other is not None and not body <= self._bodies[other]
                )
                message = "expected loops to nest or to be apart, found two that overlap"
                yield GraphFault("cycle", message, loop, other_edge=other)
            else:
                self._around[loop] = around.pop()
                self._innermost.update(dict.fromkeys(body, loop))

    def _deadlocks(self) -> Iterator[GraphFault]:
        """What follows a loop's node from outside waits for the whole loop, so for its last node."""
        waits = [list(targets) for targets in self._topology.successors]
        ended_by: dict[int, int] = {}
        for vertex, innermost in self._innermost.items():
            for target in self._topology.successors[vertex]:
                left: int | None = None
                loop: int | None = innermost
                while loop is not None and target not in self._bodies[loop]:
                    left, loop = loop, self._around[loop]
                if left is not None:
                    last = self._index[self._edges[left].source]
                    waits[last].append(target)
                    ended_by[last] = left
        for cycle in order_and_cycles(waits)[1]:
            spelt = _spelt([self._ids[vertex] for vertex in cycle])
            loop = next(ended_by[vertex] for vertex in cycle if vertex in ended_by)
            yield GraphFault(
                "cycle", f"expected no cycle, found loops that wait for each other to end: {spelt}", loop
            )
