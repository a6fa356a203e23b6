"""Refuses a definition that leaves open whether an effect is undone: in a loop, or after an error route."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Final

from flowkeel.model import core_types
from flowkeel.model.graph import Paths, reachable
from flowkeel.model.integrity import child_of, children_of
from flowkeel.model.plan import Edge, Map, Node
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.report import Place

_CHOICE: Final = "then: fail to fail and undo afterwards, or then: continue to keep the effects and go on"


class UndoChoices:
    """Checks drafts that were compiled together. A child that is not among them counts as harmless."""

    def __init__(self, drafts: Mapping[str, Draft]) -> None:
        self._graphs = {name: _Graph(draft) for name, draft in drafts.items() if not draft.report.findings}
        self._callers: dict[str, list[str]] = {name: [] for name in self._graphs}
        for name, graph in self._graphs.items():
            for child in children_of(graph.plan):
                self._callers.get(child, []).append(name)
        own = (name for name, graph in self._graphs.items() if any(n.compensation for n in graph.nodes))
        self._undoable = reachable(self._callers, own)

    def check(self, draft: Draft) -> None:
        graph = self._graphs.get(draft.definition.id)
        if graph is None or graph.plan is not draft.plan or draft.definition.id not in self._undoable:
            return
        undoable = graph.bits(n.id for n in graph.nodes if n.compensation or child_of(n) in self._undoable)
        for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True):
            if edge.loopback and edge.loopback.effects is None:
                _check_loop(graph, edge, undoable, place, draft)
        if "node-failure" not in draft.plan.compensation.triggers:
            return
        for number in graph.open_routes:
            edge = draft.plan.edges[number]
            if effect := graph.at_stake(edge.source, undoable & ~graph.below(edge.target)):
                message = (
                    f"if {edge.source} fails, this route lets the run complete with {effect} not undone: "
                    "expected it to say whether that is meant"
                )
                place = draft.edge_places[number]
                form = (
                    "add" if place[0] == "edges" else f"write onError: {{run: {edge.target}, then: ...}} with"
                )
                draft.report.refuse_new("invalid_compensation", place, message, f"{form} {_CHOICE}")
        for node in graph.nodes:
            route = self._open_route_below.get(child_of(node) or "")
            if route and (effect := graph.at_stake(node.id, undoable)):
                message = (
                    f"if {route} fails, its error route lets the child complete, with {effect} not undone: "
                    "expected that route to say whether that is meant"
                )
                place = (*draft.steps[node.id].place, "config", "workflowId")
                draft.report.refuse_new("invalid_compensation", place, message, f"give it {_CHOICE}")

    @cached_property
    def _open_route_below(self) -> dict[str, str]:
        """For each workflow, a node in it or in its children whose error route does not say how it ends."""
        found = {
            name: f"{graph.plan.edges[graph.open_routes[0]].source} in {name}"
            for name, graph in self._graphs.items()
            if self._callers[name] and graph.open_routes
        }
        for name in (names := list(found)):
            for caller in self._callers[name]:
                if caller not in found:
                    found[caller] = found[name]
                    names.append(caller)
        return found


def _check_loop(graph: "_Graph", edge: Edge, undoable: int, place: Place, draft: Draft) -> None:
    assert edge.loopback is not None
    body = graph.bits(edge.loopback.body)
    if effect := graph.first(body & undoable & ~graph.committed_within(body)):
        message = f"{effect} can be undone and runs in this loop: expected the loopback to have effects"
        hint = "write effects: keep to keep the rounds that are over, or effects: undo to undo every round"
        at = (*place, "loopback") if place[0] == "edges" else (*place[:-1], "loopback")
        draft.report.refuse_new("invalid_compensation", at, message, hint, at_key=True)


class _Graph:
    """A plan's nodes by their place in its order. Sets of nodes are bit sets."""

    def __init__(self, draft: Draft) -> None:
        self.plan = draft.plan
        self._rank = {node_id: rank for rank, node_id in enumerate(self.plan.order)}
        self.nodes: list[Node] = sorted(self.plan.nodes, key=lambda node: self._rank[node.id])

    def bits(self, node_ids: Iterable[str]) -> int:
        return sum(1 << self._rank[node_id] for node_id in set(node_ids))

    def first(self, members: int) -> str | None:
        return self.nodes[(members & -members).bit_length() - 1].id if members else None

    def below(self, node_id: str) -> int:
        return self._paths.after[self._rank[node_id]]

    def committed_within(self, members: int) -> int:
        """The nodes that a `core.commit` among `members` keeps."""
        kept, commits = 0, members & self._commits
        while commits:
            kept |= self._paths.before[commits.bit_length() - 1]
            commits &= ~kept
        return kept

    def at_stake(self, failed: str, undoable: int) -> str | None:
        """An effect that may stand, and could still be undone, when `failed` fails."""
        rank = self._rank[failed]
        never_ran = self._main_paths.after[rank]
        if isinstance(self.nodes[rank].action, Map):  # its other items did
            never_ran &= ~(1 << rank)
        return self.first(undoable & ~never_ran & ~self.committed_within(self._paths.before[rank]))

    @cached_property
    def open_routes(self) -> list[int]:
        """Error routes that do not say how they end, nor fail, go round again or rejoin the main path."""
        edges = self.plan.edges
        routes = [n for n, edge in enumerate(edges) if edge.rule in ("any_failed", "all_complete")]
        routes = [n for n in routes if edges[n].then is None and not edges[n].loopback]
        failing = self.bits(node.id for node in self.nodes if node.type_id == core_types.FAIL)
        looping = self.bits(edge.source for edge in edges if edge.loopback) if routes else 0

        def is_open(edge: Edge) -> bool:
            source = self._rank[edge.source]
            ends = failing | (looping | self._main_paths.after[source] if edge.rule == "any_failed" else 0)
            return not self.below(edge.target) & ends

        return [number for number in routes if is_open(edges[number])]

    @cached_property
    def _commits(self) -> int:
        return self.bits(node.id for node in self.nodes if node.type_id == core_types.COMMIT)

    @cached_property
    def _paths(self) -> Paths:
        return self._along(self.plan.edges)

    @cached_property
    def _main_paths(self) -> Paths:
        return self._along(edge for edge in self.plan.edges if edge.rule != "any_failed")

    def _along(self, edges: Iterable[Edge]) -> Paths:
        successors: list[list[int]] = [[] for _ in self.nodes]
        for edge in edges:
            if not edge.loopback:
                successors[self._rank[edge.source]].append(self._rank[edge.target])
        for rank, node in enumerate(self.nodes):
            for read in node.reads:
                if read.required:
                    successors[self._rank[read.node]].append(rank)
        return Paths(successors, range(len(self.nodes)))
