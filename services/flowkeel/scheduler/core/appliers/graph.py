"""Readiness. Settling a node costs its out-degree: each link moves one counter on its target.

A target whose counters decide it goes on the `ready` or the `doomed` heap, and nothing recurses: the
record that then starts or skips it takes it off again.
"""

from collections.abc import Collection
from heapq import heappop, heappush
from typing import Final

from flowkeel.scheduler.core.program import FAILURE_ROUTES, READ, REQUIRED_READ, Link, Loop, Vertex
from flowkeel.scheduler.core.state import (
    COMPLETED,
    DOOMED,
    FAILED,
    PENDING,
    READY,
    RUNNING,
    SETTLED,
    SKIPPED,
    UNSTARTED,
    LoopRun,
    NodeRun,
    RunState,
)

LIVE: Final = "live"
DEAD: Final = "dead"


def open_graph(state: RunState) -> None:
    program = state.program
    state.nodes = [NodeRun(v.edge_count, v.error_edge_count, v.read_count) for v in program.vertices]
    state.unsettled = len(state.nodes)
    if program.loops:
        state.loops = [fresh_loop(loop) for loop in program.loops]
        state.loops_due = []
    for vertex in program.roots:
        _review(state, vertex, state.nodes[vertex.index])


def fresh_loop(loop: Loop) -> LoopRun:
    return LoopRun(len(loop.nodes) + len(loop.inner))


def outcome(link: Link, source: NodeRun) -> str:
    """LIVE, FAILED or DEAD, for an edge whose source has settled."""
    if source.status == COMPLETED:
        return DEAD if source.dead_links and link.number in source.dead_links else LIVE
    if source.status == FAILED:
        return FAILED
    return LIVE if link.survives_skip and link.closes is None else DEAD


def fires(link: Link, source: NodeRun) -> bool:
    """Whether a settled edge speaks for its target: it is live, or it routes a failure."""
    if link.rule != "any_failed":
        return outcome(link, source) == LIVE
    if source.status != FAILED or source.streamed:
        return False
    return not (source.dead_links and link.number in source.dead_links)


def has_settled(state: RunState, link: Link) -> bool:
    if state.nodes[link.source].status not in SETTLED:
        return False
    return link.held_by is None or (state.loops is not None and state.loops[link.held_by].ended)


def start(state: RunState, run: NodeRun) -> None:
    run.status = RUNNING
    state.running += 1
    _tidy(state, state.ready, READY)
    if run.handles:
        for index in run.handles:
            state.nodes[index].handled = True


def skip(state: RunState, vertex: Vertex, run: NodeRun) -> None:
    if run.status == READY:
        state.charged -= 1
    run.status = SKIPPED
    _tidy(state, state.ready, READY)
    _tidy(state, state.doomed, DOOMED)
    for index in sorted(run.handles or ()):
        lose_route(state, index)
    settle(state, vertex, run)


def settle(state: RunState, vertex: Vertex, run: NodeRun) -> None:
    """Pass on the outcome that `run.status` now holds."""
    state.unsettled -= 1
    for link in vertex.links:
        if link.held_by is None and link.closes is None:
            deliver(state, link)
    if vertex.loop is not None:
        leave_loop(state, vertex.loop)


def leave_loop(state: RunState, index: int) -> None:
    assert state.loops is not None and state.loops_due is not None
    loop = state.loops[index]
    loop.open -= 1
    if not loop.open:
        state.loops_due.append(index)


def deliver(state: RunState, link: Link) -> None:
    target = state.nodes[link.target]
    if target.status == PENDING:
        _count(link, state.nodes[link.source], target)
        _review(state, state.program.vertices[link.target], target)


def _count(link: Link, source: NodeRun, target: NodeRun) -> None:
    rule = link.rule
    if rule in (REQUIRED_READ, READ):
        target.open_reads -= 1
        if rule == REQUIRED_READ and source.status != COMPLETED:
            target.lost_read = link.source
    elif rule == "any_failed":
        target.open_error_edges -= 1
        target.error_routed |= fires(link, source)
    else:
        target.open_edges -= 1
        settled_as = outcome(link, source)
        if settled_as == LIVE:
            target.live_edges += 1
        elif settled_as == FAILED:
            target.failed_edges += 1


def _review(state: RunState, vertex: Vertex, run: NodeRun) -> None:
    allowed = run.error_routed or _rule_allows(vertex, run)
    if run.lost_read is not None or (allowed is False and not run.open_error_edges):
        _doom(state, vertex, run)
    elif allowed and not run.open_reads:
        if vertex.node.disabled:
            _doom(state, vertex, run)
        else:
            run.status = READY
            state.charged += 1
            heappush(state.ready, vertex.index)


def _rule_allows(vertex: Vertex, run: NodeRun) -> bool | None:
    """The verdict of a node's ordinary edges, or None while it is open."""
    rule = vertex.rule
    if not rule:
        return not vertex.error_edge_count
    if rule == "any_success":
        if run.live_edges:
            return True
    elif run.failed_edges and rule != "all_complete":
        return False
    if run.open_edges:
        return None
    return run.live_edges > 0 or rule in ("none_failed", "all_complete")


def _doom(state: RunState, vertex: Vertex, run: NodeRun) -> None:
    run.status = DOOMED
    heappush(state.doomed, vertex.index)


def _tidy(state: RunState, heap: list[int], status: str) -> None:
    while heap and state.nodes[heap[0]].status != status:
        heappop(heap)


def find_routes(state: RunState, vertex: Vertex, run: NodeRun) -> None:
    """Count the nodes that may still handle a node's failure."""
    run.open_routes = 0
    for link in () if run.streamed else vertex.links:
        if link.rule not in FAILURE_ROUTES or (link.rule == "any_failed" and not fires(link, run)):
            continue
        target = state.nodes[link.target]
        if link.closes is not None:
            run.open_routes += link.rule == "any_failed"
        elif target.status not in UNSTARTED:
            run.handled |= target.status != SKIPPED
        elif not state.program.vertices[link.target].node.disabled:
            target.handles = target.handles or set()
            run.open_routes += vertex.index not in target.handles
            target.handles.add(vertex.index)
    _judge(state, vertex.index, run)


def lose_route(state: RunState, index: int) -> None:
    run = state.nodes[index]
    run.open_routes -= 1
    _judge(state, index, run)


def _judge(state: RunState, index: int, run: NodeRun) -> None:
    if not run.open_routes and not run.handled and state.unhandled is None:
        state.unhandled = index


def reopen(state: RunState, indexes: Collection[int], next_visit: bool) -> None:
    """Make nodes undecided again, and count once more the links into them that stay settled."""
    vertices = state.program.vertices
    for index in indexes:
        vertex, old = vertices[index], state.nodes[index]
        state.unsettled += old.status not in UNSTARTED and old.status != RUNNING
        state.outputs.pop(vertex.id, None)
        if old.status == FAILED and state.failed is not None:
            del state.failed[index]
            for link in vertex.links:
                (state.nodes[link.target].handles or set()).discard(index)
        counts = vertex.edge_count, vertex.error_edge_count, vertex.read_count
        state.nodes[index] = NodeRun(*counts, visit=old.visit + next_visit)
    for index in indexes:
        vertex, run = vertices[index], state.nodes[index]
        for link in vertex.incoming:
            if has_settled(state, link):
                _count(link, state.nodes[link.source], run)
        _review(state, vertex, run)
