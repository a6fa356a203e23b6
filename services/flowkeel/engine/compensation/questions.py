"""The question for the compensation service. After planning, its size does not depend on the plan's."""

from copy import copy

from flowkeel.engine.compensation.state import NO_COMPENSATION, CompensationState
from flowkeel.engine.program import Program, ProgramNode
from flowkeel.engine.state import RunState
from flowkeel.model.compensation import Action, GraphLoop, GraphNode, Question, Unplanned
from flowkeel.model.operator import OperatorAction
from flowkeel.model.plan import Map
from flowkeel.model.turns import MAX_AT_ONCE
from flowkeel.v1 import compensation_decisions_pb2 as pb
from flowkeel.wire.compensation import to_message


def needs_decision(state: RunState, action: OperatorAction | None) -> bool:
    """A request needs none of its own: it is already recorded, and its caller only waits for the plan."""
    return (state.compensation or NO_COMPENSATION).undecided or (
        action is not None and action.kind != "request"
    )


def question(state: RunState, action: OperatorAction | None, now_ms: int) -> pb.Question:
    compensation = state.compensation or NO_COMPENSATION
    entries, tally = compensation.entries, copy(compensation.tally)
    for entry, _ in compensation.unplanned:
        tally.count(entry, 1)
    asked = _action(compensation, action)
    carried = compensation.ready | compensation.reported_late
    for ordinal in compensation.active:
        entry = entries[ordinal]
        is_due = entry.state == "waiting" and entry.due_at_ms <= now_ms
        if asked or compensation.unplanned or entry.failure_kind or is_due:
            carried[ordinal] = None
    first_held = next(iter(compensation.held), None)
    for named in (first_held, asked.ordinal if asked else None):
        if named is not None and 0 <= named < len(entries):
            carried[named] = None
    message: pb.Question = to_message(
        Question(
            state.record_count,
            now_ms,
            state.program.plan.compensation,
            compensation.status,
            compensation.plan_version,
            tally,
            [entries[ordinal] for ordinal in carried],
            list(compensation.ready),
            _unplanned(state.program, compensation) if compensation.unplanned else None,
            [each.approval for each in compensation.open_approvals.values()],
            len(compensation.asked),
            asked,
            compensation.cancel_undecided,
            compensation.hold,
            first_held,
            compensation.terminated,
        )
    )
    return message


def _action(compensation: CompensationState, action: OperatorAction | None) -> Action | None:
    if action is None or action.kind == "request":
        return None
    asked = compensation.asked.get(action.interrupt_id)
    approval = asked.approval.number if asked else None
    return Action(action.kind, action.ordinal, bool(action.justification.strip()), approval, action.hold)


def _unplanned(program: Program, compensation: CompensationState) -> Unplanned:
    settled = [undo.fact for _, undo in compensation.unplanned]
    if program.plan.compensation.ordering_model == "reverse-completion":
        return Unplanned(settled)
    nodes = [program.by_id[undo.node_id].index for _, undo in compensation.unplanned]
    graph = [
        GraphNode([link.target for link in node.links if link.closes is None], _width(node))
        for node in program.nodes
    ]
    return Unplanned(settled, nodes, graph, [GraphLoop(sorted(loop.body)) for loop in program.loops])


def _width(node: ProgramNode) -> int:
    """A map's items are undone no faster than they were done."""
    action = node.spec.action
    return (action.max_parallel or MAX_AT_ONCE) if isinstance(action, Map) else 1
