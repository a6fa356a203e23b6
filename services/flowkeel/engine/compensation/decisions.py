"""Recording a decision of the compensation service, and setting off what it calls for."""

from flowkeel.engine.commands import CompensationDecided
from flowkeel.engine.compensation import approvals, attempts, inputs, unknown_outcomes
from flowkeel.engine.compensation.audit import audit_action, was_taken
from flowkeel.engine.compensation.course import proceed
from flowkeel.engine.compensation.events import announce
from flowkeel.engine.compensation.records import DECIDED, DECISION_DUE, MARK, SUBSTITUTED
from flowkeel.engine.compensation.refusals import check_version, refuse
from flowkeel.engine.compensation.state import CompensationState
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.step import Step
from flowkeel.model.compensation import Announcement, Decision, PlanChange
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction
from flowkeel.wire.compensation import from_message


def take_decision(step: Step, command: CompensationDecided) -> None:
    state, action = step.state, command.action
    compensation = state.compensation
    decision: Decision = from_message(command.decision)
    if decision.change is None:
        assert decision.refusal is not None
        raise FlowkeelError(decision.refusal.code, decision.refusal.message)
    if compensation is None or not compensation.has_plan or compensation.replayed_id:
        return
    if action is not None and action.kind == "request":
        action = None
    if decision.position != state.record_count:
        if action is not None and compensation.course is not None and not compensation.undecided:
            step.note(DECISION_DUE)  # stop starting undos, or they could outrun the action for ever
    elif compensation.undecided if action is None else _admit_action(step, compensation, action, decision):
        _carry_out(step, compensation, decision, decision.change, action)
    proceed(step)


def _admit_action(
    step: Step, compensation: CompensationState, action: OperatorAction, decision: Decision
) -> bool:
    """Audit the action. False if it is refused or a repeat, and then the whole decision is dropped."""
    refusal = decision.refusal
    substitute = None
    try:
        if was_taken(step.state, action):
            return False
        # Effects that join the plan in this decision raise its version first.
        check_version(action, compensation.plan_version + bool(compensation.unplanned))
        if refusal is not None:
            raise FlowkeelError(refusal.code, refusal.message)
        if action.kind in unknown_outcomes.KINDS:
            unknown_outcomes.take(step, action)
            return True
        if action.kind == "substitute" and action.ordinal is not None:
            # Values never travel to the compensation service, so they are checked here.
            substitute = inputs.substituted(step.state, compensation.undos[action.ordinal], action)
    except FlowkeelError as error:
        refuse(step, action, error)
        return False
    audit_action(step, action)
    if substitute is not None:
        step.note(SUBSTITUTED, (action.ordinal, substitute))
    return True


def _carry_out(
    step: Step,
    compensation: CompensationState,
    decision: Decision,
    change: PlanChange,
    action: OperatorAction | None,
) -> None:
    for number in change.closed:
        approvals.announce_closed(step, compensation, compensation.open_approvals[number], action)
    if change.terminated and not compensation.terminated:
        step.effects += attempts.stops(compensation)
    dead_letter = None if compensation.dead_lettered else change.dead_letter
    step.note(DECIDED, change)
    for event in decision.events:
        announce(step, compensation, event)
    if dead_letter is not None:
        _dead_letter(step, compensation, dead_letter)
    for approval in change.opened:
        approvals.announce_opened(step, compensation, compensation.open_approvals[approval.number])
    for entry in change.entries:
        if entry.state == "running":
            step.effects.append(attempts.effect_of(step.state, compensation, compensation.out[entry.ordinal]))
        elif entry.state == "dismissed":
            step.note(unknown_outcomes.FOUND, [compensation.undos[entry.ordinal].forward_effect_id, None])
    if change.resting:
        ending.finish(step)


def _dead_letter(step: Step, compensation: CompensationState, cause: Announcement) -> None:
    """Once for a run, at the first entry that gives up."""
    assert cause.ordinal is not None
    node_id = compensation.undos[cause.ordinal].node_id
    attempted = compensation.entries[cause.ordinal].attempts or 1
    payload = {"runId": step.state.run_id, "reason": cause.reason, "attempts": attempted, "nodeId": node_id}
    step.emit("run.dead-lettered", payload, node_id, MARK)
