"""Which nodes and edges of a plan to draw, and what each says. The browser lays them out."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from flowkeel.gateway.console import badges
from flowkeel.model.graph import reachable
from flowkeel.model.plan import Node, Plan
from flowkeel.model.wording import edge_label, reads_without_edge
from flowkeel.sdk import CompensationEntry, NodeState

MOST_NODES: Final = 300
# Layout places an edge once in each rank that it crosses, so that is what its time depends on.
_MOST_CROSSED_RANKS: Final = 1500
_NEIGHBOURS: Final = 19
_MOST_NEIGHBOUR_EDGES: Final = 100
_ROOMY_NODES: Final = 30
_SHORT_ID: Final = 11
_URGENCY: Final = ("failed", "waiting", "running")


class DrawnEdge(NamedTuple):
    source: str
    target: str
    label: str
    kind: str  # `next`, `error`, `read` or `loop`


class NodeCompensation(NamedTuple):
    entry: CompensationEntry  # the most pressing of a node's entries
    entries: int
    undone: int


class Box(NamedTuple):
    node: Node
    state: NodeState | None
    undo: NodeCompensation | None
    hidden_neighbours: int


@dataclass(frozen=True)
class Drawing:
    boxes: list[Box]
    links: list[DrawnEdge]
    undo_path: set[DrawnEdge]  # the edges that the undo travels back along
    reached: set[str]
    focus: str
    node_count: int
    partial: bool

    @property
    def compact(self) -> bool:
        return self.partial or len(self.boxes) > _ROOMY_NODES

    @property
    def long_ids(self) -> bool:
        return self.partial or any(len(box.node.id) > _SHORT_ID for box in self.boxes)


def draw(
    plan: Plan, chosen: str, states: Mapping[str, NodeState], entries: Sequence[CompensationEntry] = ()
) -> Drawing:
    """Draw the whole plan if it is small enough to read, and otherwise the part around one node."""
    nodes = {node.id: node for node in plan.nodes}
    links = _links(plan, nodes)
    undos = _undos(entries)
    focus = chosen if chosen in nodes else _most_pressing(plan, states, undos)
    partial = len(nodes) > MOST_NODES or _crossed_ranks(plan, links) > _MOST_CROSSED_RANKS
    shown, drawn = _around(focus, links) if partial else (set(nodes), links)
    hidden: defaultdict[str, set[str]] = defaultdict(set)
    for link in set(links).difference(drawn):
        for end, other in ((link.source, link.target), (link.target, link.source)):
            if end in shown:
                hidden[end].add(other)
    return Drawing(
        [Box(nodes[id], states.get(id), undos.get(id), len(hidden[id])) for id in plan.order if id in shown],
        drawn,
        _undo_path(links, states, undos),
        {id for id in shown if id not in states or states[id].started_at},
        focus,
        len(nodes),
        partial,
    )


def _links(plan: Plan, nodes: Mapping[str, Node]) -> list[DrawnEdge]:
    """In a plan that is drawn whole, a read is left out where edges already lead the same way."""
    links = [
        DrawnEdge(
            edge.source,
            edge.target,
            edge_label(edge, nodes[edge.source]),
            "loop" if edge.loopback else "error" if edge.rule == "any_failed" else "next",
        )
        for edge in plan.edges
    ]
    after = _neighbours((link.source, link.target) for link in links if link.kind != "loop")
    small = len(nodes) <= MOST_NODES
    later = {id: reachable(after, [id]) for id in nodes} if small else {}
    reads = [pair for pair in reads_without_edge(plan) if pair[1] not in later.get(pair[0], ())]
    return links + [DrawnEdge(source, target, "", "read") for source, target in reads]


def _undos(entries: Sequence[CompensationEntry]) -> dict[str, NodeCompensation]:
    by_node: defaultdict[str, list[CompensationEntry]] = defaultdict(list)
    for entry in by_urgency(entries):
        by_node[entry.node_id].append(entry)
    return {
        id: NodeCompensation(own[0], len(own), sum(entry.state == "completed" for entry in own))
        for id, own in by_node.items()
    }


def by_urgency(entries: Iterable[CompensationEntry]) -> list[CompensationEntry]:
    rank = {state: at for at, state in enumerate(badges.ENTRIES)}
    return sorted(entries, key=lambda entry: rank.get(entry.state, 0))


def _most_pressing(plan: Plan, states: Mapping[str, NodeState], undos: Mapping[str, NodeCompensation]) -> str:
    stuck = (id for id, undo in undos.items() if badges.badge(undo.entry.state, "entry").tone == "wait")
    urgent = (id for status in _URGENCY for id, state in states.items() if state.status == status)
    return next(stuck, None) or next(urgent, plan.order[0])


def _crossed_ranks(plan: Plan, links: list[DrawnEdge]) -> int:
    before = _neighbours((link.target, link.source) for link in links if link.kind != "loop")
    rank: dict[str, int] = {}
    for id in plan.order:
        rank[id] = 1 + max((rank.get(source, 0) for source in before[id]), default=0)
    return sum(abs(rank[link.target] - rank[link.source]) for link in links)


def _around(focus: str, links: list[DrawnEdge]) -> tuple[set[str], list[DrawnEdge]]:
    """Nearest first. Each node takes its turn to add one neighbour, so that a wide fan leaves room."""
    beside = _neighbours(pair for link in links for pair in (link[:2], link[1::-1]))
    shown, turns = {focus}, deque([iter(beside[focus])])
    while turns and len(shown) < _NEIGHBOURS:
        neighbours = turns.popleft()
        if found := next((id for id in neighbours if id not in shown), None):
            shown.add(found)
            turns += (neighbours, iter(beside[found]))
    among = [link for link in links if link.source in shown and link.target in shown]
    among.sort(key=lambda link: focus not in link[:2])
    return shown, among[:_MOST_NEIGHBOUR_EDGES]


def _undo_path(
    links: list[DrawnEdge], states: Mapping[str, NodeState], undos: Mapping[str, NodeCompensation]
) -> set[DrawnEdge]:
    """The edges on a way from an effect to a later effect, or to a failure."""
    if not undos:
        return set()
    ran = {id for id, state in states.items() if state.started_at}
    taken = [link for link in links if link.kind != "loop" and link.source in ran and link.target in ran]
    failed = [id for id in ran if states[id].status == "failed"]
    below = reachable(_neighbours((link.source, link.target) for link in taken), undos)
    above = reachable(_neighbours((link.target, link.source) for link in taken), [*undos, *failed])
    return {link for link in taken if link.source in below and link.target in above}


def _neighbours(pairs: Iterable[tuple[str, str]]) -> defaultdict[str, list[str]]:
    found: defaultdict[str, list[str]] = defaultdict(list)
    for one, other in pairs:
        found[one].append(other)
    return found
