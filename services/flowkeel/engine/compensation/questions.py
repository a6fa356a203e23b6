"""The question for the compensation service. After planning, its size does not depend on the plan's."""

from flowkeel.engine.compensation.state import CompensationState
from flowkeel.engine.program import Program, Vertex
from flowkeel.engine.state import RunState
from flowkeel.model.compensation import Graph, Question, Request, Unplanned, encode_message
from flowkeel.model.operator import OperatorAction
from flowkeel.model.plan import Map
from flowkeel.model.turns import MAX_AT_ONCE


def question(state: RunState, action: OperatorAction | None, now_ms: int) -> bytes:
    compensation = state.compensation or CompensationState()
    entries = compensation.entries
    request = None if action is None else _request(compensation, action)
    carried = compensation.ready | compensation.reported_late
    for ordinal in compensation.active:
        if (
            request
            or compensation.unplanned
            or entries[ordinal].failure_kind
            or entries[ordinal].state == "waiting"
        ):
            carried[ordinal] = None
    first_held = next(iter(compensation.held), None)
    for named in (first_held, request.ordinal if request else None):
        if named is not None and 0 <= named < len(entries):
            carried[named] = None
    return encode_message(
        Question(
            state.record_count,
            now_ms,
            state.program.plan.compensation,
            compensation.status,
            compensation.plan_version,
            compensation.tally,
            [entries[ordinal] for ordinal in carried],
            list(compensation.ready),
            _unplanned(state.program, compensation) if compensation.unplanned else None,
            [asked.approval for asked in compensation.open_approvals.values()],
            len(compensation.asked),
            request,
            compensation.cancel_undecided,
            compensation.hold,
            first_held,
            compensation.terminated,
        )
    )


def _request(compensation: CompensationState, action: OperatorAction) -> Request | None:
    if action.kind == "request":  # already taken; its caller only waits for the plan
        return None
    asked = compensation.asked.get(action.interrupt_id)
    justified = bool(action.justification.strip())
    approval = asked.approval.number if asked else None
    return Request(action.kind, action.ordinal, action.plan_version, justified, approval, action.hold)


def _unplanned(program: Program, compensation: CompensationState) -> Unplanned:
    entries = [entry for entry, _ in compensation.unplanned]
    settled = [undo.fact for _, undo in compensation.unplanned]
    if program.plan.compensation.ordering_model == "reverse-completion":
        return Unplanned(entries, settled, [])
    graph = Graph(
        [[link.target for link in vertex.links if link.closes is None] for vertex in program.vertices],
        [_width(vertex) for vertex in program.vertices],
        [sorted(loop.body) for loop in program.loops],
    )
    nodes = [program.by_id[undo.node_id].index for _, undo in compensation.unplanned]
    return Unplanned(entries, settled, nodes, graph)


def _width(vertex: Vertex) -> int:
    """A map's items are undone no faster than they were done."""
    action = vertex.node.action
    return (action.max_parallel or MAX_AT_ONCE) if isinstance(action, Map) else 1
