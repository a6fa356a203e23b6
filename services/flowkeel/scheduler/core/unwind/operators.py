"""What reaches an unwind from outside: operators' actions, a cancel, and the passing of time."""

from msgspec.structs import replace

from flowkeel.model.errors import FlowkeelError, conflict
from flowkeel.model.operator import OperatorAction
from flowkeel.scheduler.core import ending
from flowkeel.scheduler.core.commands import Operate
from flowkeel.scheduler.core.effects import Consult
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.step import Step
from flowkeel.scheduler.core.unwind import findings
from flowkeel.scheduler.core.unwind.audit import MAX_TEXT, audit_action, was_taken
from flowkeel.scheduler.core.unwind.gathering import effects_to_undo
from flowkeel.scheduler.core.unwind.records import CANCEL_ARRIVED, FELL_DUE, GATHERED, STOP_REQUESTED
from flowkeel.scheduler.core.unwind.state import PARENT_PREFIX, Unwind


def operate(step: Step, command: Operate) -> None:
    state, action = step.state, command.action
    unwind = state.unwind or Unwind()
    if was_taken(state, action):
        return
    try:
        _check(state, unwind, action)
        if action.kind == "request":
            _request(step, unwind, action)
        elif action.kind in findings.KINDS:
            _find(step, unwind, action)
        else:
            step.effects.append(Consult(_aimed(unwind, action)))
    except FlowkeelError as refusal:
        audit_action(step, action, refusal)


def _check(state: RunState, unwind: Unwind, action: OperatorAction) -> None:
    for name, text in (("justification", action.justification), ("request id", action.request_id)):
        if len(text) > MAX_TEXT:
            message = f"expected a {name} of at most {MAX_TEXT} characters, found {len(text)}"
            raise FlowkeelError("validation_error", message)
    if unwind.replayed_id:
        raise conflict(f"a replay has no effects of its own: act on {unwind.replayed_id}")
    if unwind.heir_id:
        raise conflict(f"this run was resumed, so its effects are the fork's: act on {unwind.heir_id}")
    if unwind.disowned:
        raise conflict(f"this resume was refused, so it has no effects of its own: act on {state.source_id}")
    if not state.program.trusted:
        raise conflict("this run's plan failed its checks, so it cannot be unwound")
    if action.kind not in ("request", *findings.KINDS) and not unwind.entries:
        raise conflict("expected a run with an unwind plan, found none")


def _aimed(unwind: Unwind, action: OperatorAction) -> OperatorAction:
    """The entry is fixed now, so that an action that waits its turn can never reach a later one."""
    if action.kind == "terminate":
        return replace(action, ordinal=None)
    releases_hold = action.kind == "retry" and unwind.hold
    if action.ordinal is None and not releases_hold and len(unwind.held) + len(unwind.failed) == 1:
        return replace(action, ordinal=next(iter(unwind.held or unwind.failed)))
    return action


def _find(step: Step, unwind: Unwind, action: OperatorAction) -> None:
    """A finding needs a decision only if its effect has an entry."""
    if unwind.unplanned:
        message = "the run's unwind is being planned, and the finding was not taken"
        raise FlowkeelError("service_unavailable", message, retry_after_ms=500)
    doubt = findings.meant(step.state, action)
    action = replace(action, ordinal=doubt.ordinal, effect_id=doubt.effect_id)
    if doubt.ordinal is None:
        _check_version(unwind, action)
        findings.take(step, action)
    else:
        step.effects.append(Consult(action))


def _check_version(unwind: Unwind, action: OperatorAction) -> None:
    if action.plan_version not in (None, unwind.plan_version):
        message = f"expected plan version {action.plan_version}, found {unwind.plan_version}"
        raise FlowkeelError("version_conflict", message)


def _request(step: Step, unwind: Unwind, action: OperatorAction) -> None:
    """A request is recorded at once, so that a busy run stops even while no decision can be had."""
    state = step.state
    by_parent = bool(state.parent_id) and action.principal.startswith(PARENT_PREFIX)
    if not by_parent and "operator-request" not in state.program.plan.unwind.triggers:
        raise conflict("expected operator-request among the workflow's compensation triggers")
    _check_version(unwind, action)
    if unwind.terminated:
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
    elif not unwind.has_plan:
        found = "only effects that were kept for good" if unwind.kept else "none"
        raise conflict(f"expected a run with an effect to undo, found {found}")
    elif by_parent:
        if not unwind.unplanned:
            return
    elif unwind.unplanned:
        audit_action(step, action)  # it repeats a request whose plan is still to be made
    else:
        raise conflict("every effect of this run is already in its unwind plan")
    # The second only holds the reply until there is a plan to show, and may be given up with its caller.
    step.effects += [Consult(), Consult(action)]


def cancel(step: Step) -> None:
    """A run takes one cancel: a repeat, also of the one that began the unwind, changes nothing."""
    unwind = step.state.unwind
    if unwind is not None and not unwind.cancel_taken and unwind.trigger != "run-cancel":
        step.note(CANCEL_ARRIVED)
        step.effects.append(Consult())


def due_at_ms(unwind: Unwind) -> int | None:
    return None if unwind.undecided or unwind.hold else unwind.due_at_ms


def tick(step: Step) -> None:
    unwind = step.state.unwind
    if unwind is None or unwind.replayed_id:
        return
    due = due_at_ms(unwind)
    if due is not None and due <= step.now_ms:
        step.note(FELL_DUE)
        step.effects.append(Consult())
