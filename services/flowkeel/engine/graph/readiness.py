"""Which nodes may start, and which failures are handled. Each link moves one counter on its target.

A target whose counters decide it goes on the `ready` or the `to_skip` heap, and nothing recurses: the
record that then starts or skips it takes it off again.
"""

from collections.abc import Collection
from heapq import heappop, heappush

from flowkeel.engine.graph import edges
from flowkeel.engine.graph.edges import LIVE, fires, has_settled, outcome
from flowkeel.engine.program import READ, REQUIRED_READ, Link, Loop, ProgramNode
from flowkeel.engine.state import (
    COMPLETED,
    FAILED,
    PENDING,
    READY,
    RUNNING,
    SETTLED,
    SKIPPED,
    TO_SKIP,
    UNSTARTED,
    Failing,
    LoopRun,
    NodeRun,
    RunState,
)


def open_graph(state: RunState) -> None:
    program = state.program
    state.nodes = [NodeRun(v.edge_count, v.error_edge_count, v.read_count) for v in program.nodes]
    state.unsettled = len(state.nodes)
    if program.loops:
        state.loops = [fresh_loop(loop) for loop in program.loops]
        state.loops_due = []
    for node in program.roots:
        _review(state, node, state.nodes[node.index])


def fresh_loop(loop: Loop) -> LoopRun:
    return LoopRun(len(loop.nodes) + len(loop.inner))


def start(state: RunState, run: NodeRun) -> None:
    run.status = RUNNING
    state.running += 1
    _tidy(state, state.ready, READY)
    if run.handles:
        for index in run.handles:
            state.nodes[index].handled = True


def skip(state: RunState, node: ProgramNode, run: NodeRun) -> None:
    if run.status == READY:
        state.charged -= 1
    if state.failed and run.status != PENDING:
        run.blocked_by = edges.failures_passed_on(state, node)
    run.status = SKIPPED
    _tidy(state, state.ready, READY)
    _tidy(state, state.to_skip, TO_SKIP)
    for index in sorted(run.handles or ()):
        lose_route(state, index)
    settle(state, node, run)


def settle(state: RunState, node: ProgramNode, run: NodeRun) -> None:
    """Pass on the outcome that `run.status` now holds."""
    state.unsettled -= 1
    if state.failing is not None:
        state.failing.awaited.discard(node.index)
        _fail_if_routed(state, state.failing)
    for link in node.links:
        if link.held_by is None and link.closes is None:
            deliver(state, link)
    if node.loop is not None:
        leave_loop(state, node.loop)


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
        _review(state, state.program.nodes[link.target], target)


def _count(link: Link, source: NodeRun, target: NodeRun) -> None:
    rule = link.rule
    if rule in (REQUIRED_READ, READ):
        target.open_reads -= 1
        if rule == REQUIRED_READ and source.status != COMPLETED:
            target.lost_read = link.source
    elif link.rejoins:
        target.open_edges -= 1
        target.live_edges += fires(link, source)
    elif rule == "any_failed":
        target.open_error_edges -= 1
        target.let_in |= fires(link, source)
    else:
        target.open_edges -= 1
        settled_as = outcome(link, source)
        if settled_as == LIVE:
            target.live_edges += 1
        elif settled_as == FAILED:
            target.failed_edges += 1


def _review(state: RunState, node: ProgramNode, run: NodeRun) -> None:
    allowed = run.let_in or edges.allow(state, node, run)
    run.let_in = allowed is True
    if allowed is False and not run.open_error_edges:
        _mark_to_skip(state, node, run)
    elif run.lost_read is not None:
        # Until its edges settle it holds back the joins below it, which a failure may yet block.
        if allowed or state.program.is_format_1:
            _mark_to_skip(state, node, run)
    elif allowed and not run.open_reads:
        if node.spec.disabled:
            _mark_to_skip(state, node, run)
        else:
            run.status = READY
            state.charged += 1
            heappush(state.ready, node.index)


def _mark_to_skip(state: RunState, node: ProgramNode, run: NodeRun) -> None:
    run.status = TO_SKIP
    heappush(state.to_skip, node.index)


def _tidy(state: RunState, heap: list[int], status: str) -> None:
    while heap and state.nodes[heap[0]].status != status:
        heappop(heap)


def find_routes(state: RunState, node: ProgramNode, run: NodeRun) -> None:
    """Count the nodes that may still handle a node's failure."""
    run.open_routes = 0
    routes = [link for link in node.links if edges.routes_failure(link, run)]
    if last := [link.target for link in routes if link.edge and link.edge.then == "fail"]:
        _fail_after(state, node.index, last)
        return
    for link in routes:
        target = state.nodes[link.target]
        if link.closes is not None:
            run.open_routes += link.rule == "any_failed"
        elif target.status not in UNSTARTED:
            run.handled |= target.status != SKIPPED
        elif not state.program.nodes[link.target].spec.disabled:
            target.handles = target.handles or set()
            run.open_routes += node.index not in target.handles
            target.handles.add(node.index)
    _judge(state, node.index, run)


def _fail_after(state: RunState, index: int, route: list[int]) -> None:
    failing = state.failing = state.failing or Failing([], set())
    failing.failures.append(index)
    seen = set(route)
    for at in route:
        if state.nodes[at].status not in SETTLED:
            failing.awaited.add(at)
        for link in state.program.nodes[at].links:
            if link.edge is not None and link.closes is None and link.target not in seen:
                seen.add(link.target)
                route.append(link.target)
    _fail_if_routed(state, failing)


def _fail_if_routed(state: RunState, failing: Failing) -> None:
    if not failing.awaited and state.unhandled is None:
        state.unhandled = failing.failures[0]


def lose_route(state: RunState, index: int) -> None:
    run = state.nodes[index]
    run.open_routes -= 1
    _judge(state, index, run)


def _judge(state: RunState, index: int, run: NodeRun) -> None:
    if not run.open_routes and not run.handled and state.unhandled is None:
        # If an alert fails too, the run still fails for what it was an alert about.
        state.unhandled = state.failing.failures[0] if state.failing else index


def reopen(state: RunState, indexes: Collection[int], next_visit: bool) -> None:
    """Make nodes undecided again, and count once more the links into them that stay settled."""
    nodes = state.program.nodes
    if state.failing is not None:
        reopened = set(indexes)
        failures = [index for index in state.failing.failures if index not in reopened]
        state.failing = Failing(failures, state.failing.awaited) if failures else None
    for index in indexes:
        node, old = nodes[index], state.nodes[index]
        state.unsettled += old.status not in UNSTARTED and old.status != RUNNING
        state.outputs.pop(node.id, None)
        if old.status == FAILED and state.failed is not None:
            del state.failed[index]
            for link in node.links:
                (state.nodes[link.target].handles or set()).discard(index)
        counts = node.edge_count, node.error_edge_count, node.read_count
        state.nodes[index] = NodeRun(*counts, visit=old.visit + next_visit)
    for index in indexes:
        node, run = nodes[index], state.nodes[index]
        for link in node.incoming:
            if has_settled(state, link):
                _count(link, state.nodes[link.source], run)
        _review(state, node, run)
