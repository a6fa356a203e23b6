"""Recording a decision of the compensation service, and setting off what it calls for."""

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.operator import OperatorAction
from flowkeel.model.unwind import Announcement, Change, Decision, decode_decision
from flowkeel.scheduler.core import ending
from flowkeel.scheduler.core.commands import UnwindDecided
from flowkeel.scheduler.core.effects import Consult
from flowkeel.scheduler.core.step import Step
from flowkeel.scheduler.core.unwind import approvals, attempts, findings, inputs
from flowkeel.scheduler.core.unwind.audit import audit_action, was_taken
from flowkeel.scheduler.core.unwind.records import DECIDED, MARK, SUBSTITUTED
from flowkeel.scheduler.core.unwind.state import Unwind


def take_decision(step: Step, command: UnwindDecided) -> None:
    state, action = step.state, command.action
    unwind = state.unwind
    decision = decode_decision(command.decision)
    if decision.change is None:
        assert decision.refusal is not None
        raise FlowkeelError(decision.refusal.code, decision.refusal.message)
    if unwind is None or not unwind.has_plan or unwind.replayed_id:
        return
    if action is not None and action.kind == "request":
        action = None
    if action is not None and was_taken(state, action):
        pass  # its twin got there first
    elif decision.position != state.record_count:
        if command.action is not None:
            step.effects.append(Consult(command.action))
            return
    elif unwind.undecided if action is None else _admit_action(step, unwind, action, decision):
        _carry_out(step, unwind, decision, decision.change, action)
    if unwind.undecided:
        step.effects.append(Consult())


def _admit_action(step: Step, unwind: Unwind, action: OperatorAction, decision: Decision) -> bool:
    """Audit the action. False if it is refused, and then the decision is dropped as a whole."""
    refusal = decision.refusal
    substitute = None
    try:
        if refusal is not None:
            raise FlowkeelError(refusal.code, refusal.message, details=refusal.details)
        if action.kind in findings.KINDS:
            findings.take(step, action)
            return True
        if action.kind == "substitute" and action.ordinal is not None:
            # Values never travel to the compensation service, so they are checked here.
            substitute = inputs.substituted(step.state, unwind.undos[action.ordinal], action)
    except FlowkeelError as error:
        audit_action(step, action, error)
        return False
    audit_action(step, action)
    if substitute is not None:
        step.note(SUBSTITUTED, (action.ordinal, substitute))
    return True


def _carry_out(
    step: Step, unwind: Unwind, decision: Decision, change: Change, action: OperatorAction | None
) -> None:
    for number in change.closed:
        approvals.announce_closed(step, unwind, unwind.open_approvals[number], action)
    if change.terminated and not unwind.terminated:
        step.effects += attempts.stops(unwind)
    dead_letter = None if unwind.dead_lettered else change.dead_letter
    step.note(DECIDED, change)
    for event in decision.events:
        _announce(step, unwind, event)
    if dead_letter is not None:
        _dead_letter(step, unwind, dead_letter)
    for approval in change.opened:
        approvals.announce_opened(step, unwind, unwind.open_approvals[approval.number])
    for entry in change.entries:
        if entry.state == "running":
            step.effects.append(attempts.effect_of(step.state, unwind, unwind.out[entry.ordinal]))
        elif entry.state == "dismissed":
            step.note(findings.FOUND, [unwind.undos[entry.ordinal].forward_effect_id, None])
    if change.resting and step.state.ended_at_ms is None:
        ending.finish(step)


def _announce(step: Step, unwind: Unwind, event: Announcement) -> None:
    state = step.state
    payload: dict[str, object] = {
        "compensationId": f"{state.run_id}.unwind",
        "orderingModel": state.program.plan.unwind.ordering_model,
    }
    node_id = None
    if event.ordinal is not None:
        payload["nodeId"] = node_id = unwind.undos[event.ordinal].node_id
        payload["effectId"] = unwind.effect_ids[event.ordinal]
        if attempt := unwind.entries[event.ordinal].attempts:
            payload["attempt"] = attempt
    if event.reason:
        payload["reason"] = event.reason
    step.emit(event.type, payload, node_id)


def _dead_letter(step: Step, unwind: Unwind, cause: Announcement) -> None:
    """Once for an unwind, at the first entry that gives up."""
    assert cause.ordinal is not None
    node_id = unwind.undos[cause.ordinal].node_id
    attempted = unwind.entries[cause.ordinal].attempts or 1
    payload = {"runId": step.state.run_id, "reason": cause.reason, "attempts": attempted, "nodeId": node_id}
    step.emit("run.dead-lettered", payload, node_id, MARK)
