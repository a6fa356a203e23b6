"""What reaches a compensation from outside: operators' actions, a cancel, and the passing of time.

Most actions are only checked here and passed on. `flowkeel.compensation.actions` decides what a skip or a
retry does to the undo plan.
"""

from msgspec.structs import replace

from flowkeel.engine.commands import Operate
from flowkeel.engine.compensation import unknown_outcomes
from flowkeel.engine.compensation.audit import MAX_TEXT, audit_action, fingerprinted, was_taken
from flowkeel.engine.compensation.records import CANCEL_ARRIVED, DECISION_DUE, GATHERED, STOP_REQUESTED
from flowkeel.engine.compensation.refusals import check_version, refuse
from flowkeel.engine.compensation.state import NO_COMPENSATION, PARENT_PREFIX, CompensationState
from flowkeel.engine.compensation.triggers import effects_to_undo
from flowkeel.engine.effects import AskCompensationService
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model.errors import FlowkeelError, conflict
from flowkeel.model.operator import OperatorAction


def operate(step: Step, command: Operate) -> None:
    state, action = step.state, fingerprinted(command.action)
    compensation = state.compensation or NO_COMPENSATION
    try:
        if was_taken(state, action):
            return
        _check(state, compensation, action)
        if action.kind == "request":
            _request(step, compensation, action)
        elif action.kind in unknown_outcomes.KINDS:
            _find(step, compensation, action)
        else:
            step.effects.append(AskCompensationService(_aimed(compensation, action)))
    except FlowkeelError as refusal:
        refuse(step, action, refusal)


def _check(state: RunState, compensation: CompensationState, action: OperatorAction) -> None:
    for name, text in (("justification", action.justification), ("request id", action.request_id)):
        if len(text) > MAX_TEXT:
            message = f"the {name} has {len(text)} characters, and the limit is {MAX_TEXT}"
            raise FlowkeelError("validation_error", message)
    if compensation.replayed_id:
        raise conflict(f"a replay has no effects of its own; act on {compensation.replayed_id}")
    if compensation.successor_id:
        raise conflict(
            f"this run was resumed, and its effects went with it; act on {compensation.successor_id}"
        )
    if compensation.disowned:
        raise conflict(f"this resume was refused, so it has no effects of its own; act on {state.source_id}")
    if not state.program.trusted:
        raise conflict("the run's stored workflow is damaged, so its undos are not known")
    if action.kind not in ("request", *unknown_outcomes.KINDS) and not compensation.entries:
        raise conflict("the run has no compensation plan")


def _aimed(compensation: CompensationState, action: OperatorAction) -> OperatorAction:
    """Choose the entry now, so that an action that has to wait cannot hit one that fails later."""
    if action.kind == "terminate":
        return replace(action, ordinal=None)
    releases_hold = action.kind == "retry" and compensation.hold
    if (
        action.ordinal is None
        and not releases_hold
        and len(compensation.held) + len(compensation.failed) == 1
    ):
        return replace(action, ordinal=next(iter(compensation.held or compensation.failed)))
    return action


def _find(step: Step, compensation: CompensationState, action: OperatorAction) -> None:
    """A finding needs a decision only if its effect has an entry."""
    if compensation.unplanned:
        message = "the run's compensation is being planned; try again in a moment"
        raise FlowkeelError("service_unavailable", message, retry_after_ms=500)
    doubt = unknown_outcomes.meant(step.state, action)
    action = replace(action, ordinal=doubt.ordinal, effect_id=doubt.effect_id)
    if doubt.ordinal is None:
        check_version(action, compensation.plan_version)
        unknown_outcomes.take(step, action)
    else:
        step.effects.append(AskCompensationService(action))


def _request(step: Step, compensation: CompensationState, action: OperatorAction) -> None:
    """A request is recorded at once, so that a busy run stops even while no decision can be had."""
    state = step.state
    by_parent = bool(state.parent_id) and action.principal.startswith(PARENT_PREFIX)
    if not by_parent and "operator-request" not in state.program.plan.compensation.triggers:
        raise conflict("the workflow's settings.compensation.triggers does not list operator-request")
    check_version(action, compensation.plan_version)
    if compensation.terminated:
        raise conflict("the plan was terminated, which is final")
    if not state.ending and state.ended_at_ms is None:
        audit_action(step, action)
        step.note(STOP_REQUESTED)
        ending.stop_for_operator(step, action.principal)
        return
    gathered = effects_to_undo(state, "operator-request", even_if_irreversible=True)
    if gathered is not None:
        audit_action(step, action)
        step.note(GATHERED, gathered)
    elif not compensation.has_plan:
        raise conflict(
            "the run's effects were kept for good" if compensation.kept else "the run has no effects"
        )
    elif by_parent:
        if not compensation.unplanned:
            return
    elif compensation.unplanned:
        audit_action(step, action)  # it repeats a request whose plan is still to be made
    else:
        raise conflict("every effect of this run is already in its plan; retry or skip its entries")
    # The second only delays the reply until there is a plan to show. It is dropped if the service is down.
    step.effects += [AskCompensationService(), AskCompensationService(action)]


def cancel(step: Step) -> None:
    """A run takes one cancel: a repeat, also of the one that began the compensation, changes nothing."""
    compensation = step.state.compensation
    if compensation is not None and not compensation.cancel_taken and compensation.trigger != "run-cancel":
        step.note(CANCEL_ARRIVED)
        step.effects.append(AskCompensationService())


def due_at_ms(compensation: CompensationState) -> int | None:
    return None if compensation.undecided or compensation.hold else compensation.due_at_ms


def tick(step: Step) -> None:
    compensation = step.state.compensation
    if compensation is None or compensation.replayed_id:
        return
    due = due_at_ms(compensation)
    if due is not None and due <= step.now_ms:
        step.note(DECISION_DUE)
        step.effects.append(AskCompensationService())
