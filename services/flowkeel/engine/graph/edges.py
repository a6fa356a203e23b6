"""What an edge says once its source has settled, and what the edges into a node say together."""

from typing import Final

from flowkeel.engine.program import FAILURE_ROUTES, READ, Link, ProgramNode
from flowkeel.engine.state import COMPLETED, FAILED, SETTLED, NodeRun, RunState

LIVE: Final = "live"
DEAD: Final = "dead"
_BLOCKED_BY_FAILURE: Final = ("all_success", "none_failed")


def outcome(link: Link, source: NodeRun) -> str:
    """LIVE, FAILED or DEAD, for an edge whose source has settled."""
    if source.status == COMPLETED:
        return DEAD if source.dead_links and link.number in source.dead_links else LIVE
    if source.status == FAILED:
        return FAILED
    return LIVE if link.survives_skip and link.closes is None else DEAD


def fires(link: Link, source: NodeRun) -> bool:
    """Whether a settled edge speaks for its target: it is live, or it is an error route that was taken."""
    if link.rule != "any_failed":
        return outcome(link, source) == LIVE
    if source.status != FAILED or source.streamed:
        return False
    return not (source.dead_links and link.number in source.dead_links)


def routes_failure(link: Link, source: NodeRun) -> bool:
    """Whether the source failed, and this edge lets its target run all the same."""
    if link.rule == "any_failed":
        return fires(link, source)
    return source.status == FAILED and link.rule in FAILURE_ROUTES and not source.streamed


def has_settled(state: RunState, link: Link) -> bool:
    if state.nodes[link.source].status not in SETTLED:
        return False
    return link.held_by is None or (state.loops is not None and state.loops[link.held_by].ended)


def allow(state: RunState, node: ProgramNode, run: NodeRun) -> bool | None:
    """The verdict of a node's ordinary edges, or None while it is open."""
    rule = node.rule
    if not rule:
        return not node.error_edge_count
    if rule == "any_success" and run.live_edges:
        return True
    is_format_1 = state.program.is_format_1
    # A failure that has an error route may yet be led here by it, so then the other edges are awaited.
    if run.failed_edges and rule in _BLOCKED_BY_FAILURE and (is_format_1 or state.unhandled is not None):
        return False
    if run.open_edges:
        return None
    if not run.live_edges and rule in ("all_success", "any_success"):
        return False
    if node.guards and failed_guard(state, node) is not None:
        return False
    return not (state.failed and not is_format_1 and blocking_failures(state, node))


def failed_guard(state: RunState, node: ProgramNode) -> Link | None:
    for links in node.guards:
        if not any(fires(link, state.nodes[link.source]) for link in links):
            return links[0]
    return None


def blocking_failures(state: RunState, node: ProgramNode) -> int:
    """The failures that keep a node from running, as a bit set of their nodes."""
    if node.rule not in _BLOCKED_BY_FAILURE:
        return 0
    return _unrouted(state, node, [link for link in node.incoming if link.rule == node.rule])


def failures_passed_on(state: RunState, node: ProgramNode) -> int:
    """Those that a skipped node passes on to every join below it."""
    return _unrouted(state, node, [link for link in node.incoming if link.rule != READ])


def _unrouted(state: RunState, node: ProgramNode, links: list[Link]) -> int:
    """The failures that `links` bring, less those whose own error route was followed to the node."""
    failures = 0
    for link in links:
        if has_settled(state, link):
            source = state.nodes[link.source]
            failures |= 1 << link.source if source.status == FAILED else source.blocked_by
    reached, seen = [node], set()
    for each in reached:
        if not failures:
            break
        for link in each.incoming:
            if link.edge is None or not has_settled(state, link):
                continue
            if routes_failure(link, state.nodes[link.source]):
                failures &= ~(1 << link.source)
            elif not fires(link, state.nodes[link.source]):
                continue
            if link.source not in seen:
                seen.add(link.source)
                reached.append(state.program.nodes[link.source])
    return failures
