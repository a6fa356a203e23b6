"""What reaches an unwind from outside: operators' actions, a cancel, and the passing of time."""

from msgspec.structs import replace

from flowkeel.engine import ending
from flowkeel.engine.commands import Operate
from flowkeel.engine.compensation import findings
from flowkeel.engine.compensation.audit import MAX_TEXT, audit_action, was_taken
from flowkeel.engine.compensation.gathering import effects_to_undo
from flowkeel.engine.compensation.records import CANCEL_ARRIVED, FELL_DUE, GATHERED, STOP_REQUESTED
from flowkeel.engine.compensation.state import PARENT_PREFIX, CompensationState
from flowkeel.engine.effects import AskCompensationService
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model.errors import FlowkeelError, conflict
from flowkeel.model.operator import OperatorAction


def operate(step: Step, command: Operate) -> None:
    state, action = step.state, command.action
    compensation = state.compensation or CompensationState()
    if was_taken(state, action):
        return
    try:
        _check(state, compensation, action)
        if action.kind == "request":
            _request(step, compensation, action)
        elif action.kind in findings.KINDS:
            _find(step, compensation, action)
        else:
            step.effects.append(AskCompensationService(_aimed(compensation, action)))
    except FlowkeelError as refusal:
        audit_action(step, action, refusal)


def _check(state: RunState, compensation: CompensationState, action: OperatorAction) -> None:
    for name, text in (("justification", action.justification), ("request id", action.request_id)):
        if len(text) > MAX_TEXT:
            message = f"expected a {name} of at most {MAX_TEXT} characters, found {len(text)}"
            raise FlowkeelError("validation_error", message)
    if compensation.replayed_id:
        raise conflict(f"a replay has no effects of its own: act on {compensation.replayed_id}")
    if compensation.successor_id:
        raise conflict(
            f"this run was resumed, so its effects are the fork's: act on {compensation.successor_id}"
        )
    if compensation.disowned:
        raise conflict(f"this resume was refused, so it has no effects of its own: act on {state.source_id}")
    if not state.program.trusted:
        raise conflict("this run's plan failed its checks, so it cannot be unwound")
    if action.kind not in ("request", *findings.KINDS) and not compensation.entries:
        raise conflict("expected a run with an unwind plan, found none")


def _aimed(compensation: CompensationState, action: OperatorAction) -> OperatorAction:
    """The entry is fixed now, so that an action that waits its turn can never reach a later one."""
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
        message = "the run's unwind is being planned, and the finding was not taken"
        raise FlowkeelError("service_unavailable", message, retry_after_ms=500)
    doubt = findings.meant(step.state, action)
    action = replace(action, ordinal=doubt.ordinal, effect_id=doubt.effect_id)
    if doubt.ordinal is None:
        _check_version(compensation, action)
        findings.take(step, action)
    else:
        step.effects.append(AskCompensationService(action))


def _check_version(compensation: CompensationState, action: OperatorAction) -> None:
    if action.plan_version not in (None, compensation.plan_version):
        message = f"expected plan version {action.plan_version}, found {compensation.plan_version}"
        raise FlowkeelError("version_conflict", message)


def _request(step: Step, compensation: CompensationState, action: OperatorAction) -> None:
    """A request is recorded at once, so that a busy run stops even while no decision can be had."""
    state = step.state
    by_parent = bool(state.parent_id) and action.principal.startswith(PARENT_PREFIX)
    if not by_parent and "operator-request" not in state.program.plan.compensation.triggers:
        raise conflict("expected operator-request among the workflow's compensation triggers")
    _check_version(compensation, action)
    if compensation.terminated:
        raise conflict("expected an open plan, found one that an operator terminated")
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
        found = "only effects that were kept for good" if compensation.kept else "none"
        raise conflict(f"expected a run with an effect to undo, found {found}")
    elif by_parent:
        if not compensation.unplanned:
            return
    elif compensation.unplanned:
        audit_action(step, action)  # it repeats a request whose plan is still to be made
    else:
        raise conflict("every effect of this run is already in its unwind plan")
    # The second only holds the reply until there is a plan to show, and may be given up with its caller.
    step.effects += [AskCompensationService(), AskCompensationService(action)]


def cancel(step: Step) -> None:
    """A run takes one cancel: a repeat, also of the one that began the unwind, changes nothing."""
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
        step.note(FELL_DUE)
        step.effects.append(AskCompensationService())
