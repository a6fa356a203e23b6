"""Works out what the edges into one node mean together.

A tested edge is a guard: the node does not run unless it holds. The exception is an edge on another arm
of the same decision, as when a review that was needed leads back to the node that could have skipped it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import permutations
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from flowkeel.model import core_types
from flowkeel.model.bindings import Condition, paths_of
from flowkeel.model.plan import Edge, Node
from flowkeel.model.values import encode
from flowkeel.planner.drafting.edges import Wiring
from flowkeel.planner.drafting.exclusive_conditions import claims_of, contradict
from flowkeel.planner.report import Report

_MAX_COMPARISONS: Final = 1_000_000  # of two edges into one node, or of two conditions out of one


class _Way(Struct, frozen=True):
    """The decisions that lie above an edge or a node, as bit sets of their arms."""

    arms: int = 0  # those that lead here
    rivals: int = 0  # the other arms of the same decisions
    excluded: int = 0  # the rivals that are certain not to be taken together with `arms`

    def __or__(self, other: "_Way") -> "_Way":
        if not self.arms or not other.arms:
            return self if self.arms else other
        return _Way(self.arms | other.arms, self.rivals | other.rivals, self.excluded | other.excluded)

    def parts_from(self, other: "_Way", *, for_certain: bool) -> bool:
        """Each lies below an arm of one decision, and the other does not."""
        ours, theirs = (self.excluded, other.excluded) if for_certain else (self.rivals, other.rivals)
        return bool(self.arms & ~other.arms & theirs and other.arms & ~self.arms & ours)


class _Decisions:
    """Every arm of every decision: a conditional's branches, tests of one value, and failing or not."""

    def __init__(self, edges: Sequence[Edge], into: dict[str, list[int]], order: Sequence[str]) -> None:
        routed = {edge.source for edge in edges if edge.rule == "any_failed"}
        bits: dict[Hashable, int] = {}
        decisions: dict[Hashable, int] = defaultdict(int)
        self.tests: dict[str, int] = defaultdict(int)  # the arms of each node's tested edges
        conditions: dict[str, dict[int, Condition]] = defaultdict(dict)  # by source and arm
        own = [list(_arms(edge, edge.source in routed)) for edge in edges]
        for edge, arms in zip(edges, own, strict=True):
            for decision, arm in arms:
                bit = bits.setdefault((edge.source, arm), 1 << len(bits))
                decisions[edge.source, decision] |= bit
                self.tests[edge.source] |= 0 if decision == "outcome" else bit
                if edge.condition and decision not in ("outcome", "branch"):
                    conditions[edge.source][bit] = edge.condition
        excluded = _excluded_arms(conditions.values())
        self.succeeded = {source: bits.get((source, False), 0) for source in routed}
        self.ways = [_Way()] * len(edges)
        above: dict[str, _Way] = {}
        for node_id in order:
            above[node_id] = _Way()
            for number in into.get(node_id, ()):
                source = edges[number].source
                way = above[source]
                for decision, arm in own[number]:
                    bit = bits[source, arm]
                    rivals = decisions[source, decision] & ~bit
                    way |= _Way(bit, rivals, excluded.get(bit, rivals))
                self.ways[number] = way
                above[node_id] |= way


def _excluded_arms(groups: Iterable[dict[int, Condition]]) -> dict[int, int]:
    """For each condition, the others on the same node that cannot hold together with it."""
    excluded, comparisons = {}, 0
    for conditions in groups:
        claims = [(bit, claim) for bit, condition in conditions.items() for claim in claims_of(condition)]
        excluded.update(dict.fromkeys(conditions, 0))
        comparisons += len(claims) ** 2
        for (bit, one), (other_bit, other) in permutations(
            claims if comparisons <= _MAX_COMPARISONS else (), 2
        ):
            if contradict(one, other):
                excluded[bit] |= other_bit
    return excluded


def _arms(edge: Edge, has_error_route: bool) -> Iterator[tuple[Hashable, Hashable]]:
    """The decisions of its source that an edge is an arm of, each with the arm's name."""
    if has_error_route:
        yield "outcome", edge.rule == "any_failed"
    if edge.rule != "any_failed" and edge.branches is not None:
        yield "branch", edge.branches
    if edge.rule != "any_failed" and edge.condition is not None:
        test = encode(edge.condition)
        yield from (((path.root, path.steps), test) for path in paths_of(edge.condition.left))


def _is_tested(edge: Edge) -> bool:
    return edge.rule != "any_failed" and (edge.condition is not None or edge.branches is not None)


def mark_joins(nodes: Sequence[Node], wiring: Wiring, order: Sequence[str], report: Report) -> None:
    """Set `guard` and `rejoins` on the edges."""
    edges = wiring.edges
    into: dict[str, list[int]] = defaultdict(list)
    for number, edge in enumerate(edges):
        if not edge.loopback:
            into[edge.target].append(number)
    joins = [node for node in nodes if _needs_marks([edges[number] for number in into.get(node.id, ())])]
    if not joins:
        return
    decisions = _Decisions(edges, into, order)
    comparisons = 0
    for node in joins:
        _mark_rejoins(edges, into[node.id], decisions)
        members = [n for n in into[node.id] if edges[n].rule != "any_failed" or edges[n].rejoins]
        guards = [n for n in members if _is_tested(edges[n]) and edges[n].rule != "any_success"]
        if not guards or core_types.kind_of(node.type_id).collects:  # a test only chooses what it takes
            continue
        comparisons += len(guards) * len(members)
        if comparisons > _MAX_COMPARISONS:
            message = f"expected fewer tested edges into {node.id} than {len(guards)}"
            hint = "give them triggerRule: any_success, or lead them to a core.merge"
            report.refuse_new("payload_too_large", wiring.places[guards[0]], message, hint)
            return
        unclear = [(guard, _mark_guard(wiring, guard, members, decisions)) for guard in guards]
        for guard, other in [(guard, other) for guard, other in unclear if other is not None][:1]:
            message = (
                f"{node.id} has a test on its edge from {edges[guard].source}, and another on the way "
                f"from {edges[other].source}: expected a triggerRule that says whether both must hold"
            )
            hint = (
                "declare this edge with triggerRule all_success for both, or all with any_success for either"
            )
            report.refuse_new("mixed_trigger_rules", wiring.places[guard], message, hint)


def _needs_marks(incoming: list[Edge]) -> bool:
    if len(incoming) == 1:  # these two rules would let the node in over a dead edge
        return _is_tested(incoming[0]) and incoming[0].rule in ("none_failed", "all_complete")
    return any(edge.rule == "any_failed" or _is_tested(edge) for edge in incoming)


def _mark_rejoins(edges: list[Edge], incoming: list[int], decisions: _Decisions) -> None:
    main_path = 0
    for number in incoming:
        if edges[number].rule != "any_failed" and not _is_tested(edges[number]):
            main_path |= decisions.ways[number].arms
    for number in incoming:
        edge = edges[number]
        if edge.rule == "any_failed" and main_path & decisions.succeeded[edge.source]:
            edges[number] = replace(edge, rejoins=True)


def _mark_guard(wiring: Wiring, guard: int, members: list[int], decisions: _Decisions) -> int | None:
    """Returns an edge of which the author may have meant "and" or "or". In a stored version it is "or"."""
    edges, way = wiring.edges, decisions.ways[guard]
    other_tests = decisions.tests[edges[guard].source] & ~way.arms
    alternatives, unclear = [], None
    for number in members:
        other = decisions.ways[number]
        if way.parts_from(other, for_certain=True):
            alternatives.append(number)
        elif number == guard or guard in wiring.ruled:
            continue
        elif (
            _is_tested(edges[number]) or other.arms & other_tests or way.parts_from(other, for_certain=False)
        ):
            alternatives.append(number)
            unclear = number
    if len(alternatives) < len(members) - 1 or edges[guard].rule != "all_success":
        edges[guard] = replace(edges[guard], guard=tuple(alternatives))
    return unclear
