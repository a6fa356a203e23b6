"""Refuses an error route or a loop that leaves open what is undone, or whether a caller goes on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, reduce
from operator import and_
from typing import Final

from flowkeel.model import core_types
from flowkeel.model.graph import reachable
from flowkeel.model.integrity import child_of, children_of
from flowkeel.model.plan import Conditional, Edge, Map, Node
from flowkeel.planner.checks.plan_graph import PlanGraph
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.report import Place

_CHOICE: Final = "then: fail to fail and undo afterwards, or then: continue to keep the effects and go on"
_FAILS: Final = -1  # every bit: a way that ends in a `core.fail` is plain whichever node failed


class ErrorRoutesAndLoops:
    """Checks drafts that were compiled together. A child that is not among them counts as harmless."""

    def __init__(self, drafts: Mapping[str, Draft]) -> None:
        sound = {name: draft.plan for name, draft in drafts.items() if not draft.report.findings}
        self._graphs = {name: _Routes(plan) for name, plan in sound.items()}
        self._callers: dict[str, list[str]] = {name: [] for name in sound}
        for name, plan in sound.items():
            for child in children_of(plan):
                self._callers.get(child, []).append(name)
        with_undos = (name for name, plan in sound.items() if any(node.compensation for node in plan.nodes))
        self._undoable = reachable(self._callers, with_undos)

    def graph_of(self, draft: Draft) -> "_Routes | None":
        """None if the draft has faults, which may have left its graph incomplete."""
        graph = self._graphs.get(draft.definition.id)
        return graph if graph and graph.plan is draft.plan else None

    def check(self, draft: Draft) -> None:
        if (graph := self.graph_of(draft)) is None:
            return
        undoable = 0
        if draft.definition.id in self._undoable:
            undoable = graph.bits(
                n.id for n in graph.nodes if n.compensation or child_of(n) in self._undoable
            )
            for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True):
                _check_loop(graph, edge, undoable, place, draft)
        if "node-failure" not in draft.plan.compensation.triggers:
            undoable = 0
        for number in graph.open_routes if undoable else ():
            _check_route(graph, draft.plan.edges[number], undoable, draft.edge_places[number], draft)
        for node in draft.plan.nodes if self._open_route_below else ():
            if route := self._open_route_below.get(child_of(node) or ""):
                _check_caller(graph, node, route, undoable, draft)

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


def _check_loop(graph: "_Routes", edge: Edge, undoable: int, place: Place, draft: Draft) -> None:
    if edge.loopback is None:
        return
    body = graph.bits(edge.loopback.body)
    repeated = body & undoable & ~graph.committed_within(body)
    at = (*place, "loopback") if place[0] == "edges" else (*place[:-1], "loopback")
    if edge.rule == "any_failed" and (effect := graph.at_stake(edge.source, repeated)):
        message = f"each time that {edge.source} fails, this loop repeats {effect} without undoing it"
        hint = f"give {edge.source} settings.retry, or loop round a child workflow, which undoes itself"
        draft.report.refuse_new("invalid_compensation", at, message, hint, at_key=True)
    elif edge.loopback.effects is None and (effect := graph.first(repeated)):
        message = f"{effect} can be undone and runs in this loop: expected the loopback to have effects"
        hint = "write effects: keep to keep the rounds that are over, or effects: undo to undo every round"
        draft.report.refuse_new("invalid_compensation", at, message, hint, at_key=True)


def _check_route(graph: "_Routes", edge: Edge, undoable: int, place: Place, draft: Draft) -> None:
    if effect := graph.at_stake(edge.source, undoable & ~graph.paths.after[graph.rank[edge.target]]):
        message = (
            f"if {edge.source} fails, this route lets the run complete with {effect} not undone: "
            "expected it to say whether that is meant"
        )
        form = "add" if place[0] == "edges" else f"write onError: {{run: {edge.target}, then: ...}} with"
        draft.report.refuse_new("invalid_compensation", place, message, f"{form} {_CHOICE}")


def _check_caller(graph: "_Routes", caller: Node, route: str, undoable: int, draft: Draft) -> None:
    rank = graph.rank[caller.id]
    if effect := graph.at_stake(caller.id, undoable):
        outcome = f"with {effect} not undone"
    elif following := graph.first(graph.main_paths.after[rank] & ~(1 << rank) & ~graph.last_nodes):
        outcome = f"and {following} runs as if all were well"
    else:
        return
    message = (
        f"if {route} fails, its error route lets the child complete, {outcome}: "
        "expected that route to say whether that is meant"
    )
    place = (*draft.nodes[caller.id].place, "config", "workflowId")
    draft.report.refuse_new("invalid_compensation", place, message, f"give it {_CHOICE}")


class _Routes(PlanGraph):
    def committed_within(self, members: int) -> int:
        """The nodes that a `core.commit` among `members` keeps."""
        kept, commits = 0, members & self._commits
        while commits:
            kept |= self.paths.before[commits.bit_length() - 1]
            commits &= ~kept
        return kept

    def at_stake(self, failed: str, undoable: int) -> str | None:
        """An effect that may stand, and could still be undone, when `failed` fails."""
        rank = self.rank[failed]
        never_ran = self.main_paths.after[rank]
        if isinstance(self.nodes[rank].action, Map):  # its other items did
            never_ran &= ~(1 << rank)
        return self.first(undoable & ~never_ran & ~self.committed_within(self.paths.before[rank]))

    @cached_property
    def open_routes(self) -> list[int]:
        """Error routes without a `then`, on which some way does not fail, loop or rejoin the main path."""
        return [number for number, edge in enumerate(self.plan.edges) if self._is_open(edge)]

    def _is_open(self, edge: Edge) -> bool:
        if edge.rule not in ("any_failed", "all_complete") or edge.then or edge.loopback:
            return False
        plain_for = self._plain_for[edge.target]
        return (
            plain_for != _FAILS
            if edge.rule == "all_complete"
            else not plain_for >> self.rank[edge.source] & 1
        )

    @cached_property
    def _plain_for(self) -> dict[str, int]:
        """For each node, the failed nodes for which every way on from it has a plain end."""
        plain: dict[str, int] = defaultdict(int)
        every_node = (1 << len(self.nodes)) - 1
        for rank, node in reversed(list(enumerate(self.nodes))):
            if node.type_id == core_types.FAIL:
                plain[node.id] = _FAILS
            elif not self.last_nodes >> rank & 1:  # sharing only its end is not going back to a path
                plain[node.id] |= self.main_paths.before[rank]
            by_branch: dict[int | None, int] = defaultdict(int)
            for edge in self.edges_from[node.id]:
                if edge.rule != "any_failed" and edge.condition is None:  # a tested edge may not be taken
                    for branch in edge.branches or (None,):
                        by_branch[branch] |= every_node if edge.loopback else plain[edge.target]
            plain[node.id] |= reduce(and_, (by_branch[branch] for branch in _ways_on(node)))
            for read in node.reads:
                plain[read.node] |= plain[node.id] if read.required and node.type_id == core_types.FAIL else 0
        return plain

    @cached_property
    def last_nodes(self) -> int:
        return self.bits(node.id for node in self.nodes if not core_types.kind_of(node.type_id).shorthands)

    @cached_property
    def _commits(self) -> int:
        return self.bits(node.id for node in self.nodes if node.type_id == core_types.COMMIT)


def _ways_on(node: Node) -> Iterable[int | None]:
    """A conditional's branches. It may match none of them (-1), unless they are just true and false."""
    if not isinstance(node.action, Conditional):
        return (None,)
    whens = node.action.whens
    is_exhaustive = len(whens) == 2 and all(isinstance(when, bool) for when in whens)
    return range(0 if is_exhaustive else -1, len(whens))
