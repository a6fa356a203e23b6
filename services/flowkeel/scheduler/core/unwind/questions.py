"""The question for the compensation service. After planning, its size does not depend on the plan's."""

from flowkeel.model.operator import OperatorAction
from flowkeel.model.plan import Map
from flowkeel.model.turns import MAX_AT_ONCE
from flowkeel.model.unwind import Graph, Question, Request, Unplanned, encode_message
from flowkeel.scheduler.core.program import Program, Vertex
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.unwind.state import Unwind


def question(state: RunState, action: OperatorAction | None, now_ms: int) -> bytes:
    unwind = state.unwind or Unwind()
    entries = unwind.entries
    request = None if action is None else _request(unwind, action)
    carried = unwind.ready | unwind.reported_late
    for ordinal in unwind.active:
        if request or unwind.unplanned or entries[ordinal].setback or entries[ordinal].state == "waiting":
            carried[ordinal] = None
    first_held = next(iter(unwind.held), None)
    for named in (first_held, request.ordinal if request else None):
        if named is not None and 0 <= named < len(entries):
            carried[named] = None
    return encode_message(
        Question(
            state.record_count,
            now_ms,
            state.program.plan.unwind,
            unwind.status,
            unwind.plan_version,
            unwind.tally,
            [entries[ordinal] for ordinal in carried],
            list(unwind.ready),
            _unplanned(state.program, unwind) if unwind.unplanned else None,
            [asked.approval for asked in unwind.open_approvals.values()],
            len(unwind.asked),
            request,
            unwind.cancel_undecided,
            unwind.hold,
            first_held,
            unwind.terminated,
        )
    )


def _request(unwind: Unwind, action: OperatorAction) -> Request | None:
    if action.kind == "request":  # already taken; its caller only waits for the plan
        return None
    asked = unwind.asked.get(action.interrupt_id)
    justified = bool(action.justification.strip())
    approval = asked.approval.number if asked else None
    return Request(action.kind, action.ordinal, action.plan_version, justified, approval, action.hold)


def _unplanned(program: Program, unwind: Unwind) -> Unplanned:
    entries = [entry for entry, _ in unwind.unplanned]
    settled = [undo.fact for _, undo in unwind.unplanned]
    if program.plan.unwind.ordering_model == "reverse-completion":
        return Unplanned(entries, settled, [])
    graph = Graph(
        [[link.target for link in vertex.links if link.closes is None] for vertex in program.vertices],
        [_width(vertex) for vertex in program.vertices],
        [sorted(loop.body) for loop in program.loops],
    )
    nodes = [program.by_id[undo.node_id].index for _, undo in unwind.unplanned]
    return Unplanned(entries, settled, nodes, graph)


def _width(vertex: Vertex) -> int:
    """A map's items are undone no faster than they were done."""
    action = vertex.node.action
    return (action.max_parallel or MAX_AT_ONCE) if isinstance(action, Map) else 1
