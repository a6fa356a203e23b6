"""Attempts that are out: the effect that starts each, and the commands that report on it."""

from typing import Final

from flowkeel.engine.commands import (
    Answered,
    CedeEffect,
    ChildCompensated,
    TaskFailed,
    TaskInterrupted,
    TaskStreamed,
    TaskSucceeded,
)
from flowkeel.engine.compensation import inputs, resuming
from flowkeel.engine.compensation.records import CLAIMED, NEVER_DELIVERED, REPORTED, SUCCEEDED_LATE, Report
from flowkeel.engine.compensation.state import CompensationDelivery, CompensationState
from flowkeel.engine.effects import AskCompensationService, CompensateChild, Effect, RunTask, Send, StopTask
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model.compensation import FailureKind
from flowkeel.model.errors import Failure
from flowkeel.model.masking import Secrets

_MAX_CODE: Final = 128
_MAX_MESSAGE: Final = 1000
_WORKER_LOST: Final = Failure("flowkeel.worker_lost", "the worker that had the inverse is gone")

# For each cause: what it means for the entry, the failure to show, and that the inverse cannot have run.
_INTERRUPTIONS: Final[dict[str, tuple[FailureKind, Failure, bool]]] = {
    "timeout": ("failed", Failure("flowkeel.task_timeout", "the inverse did not answer in time"), False),
    "lost": ("lost", _WORKER_LOST, False),
    "lost_together": ("orphaned", _WORKER_LOST, False),  # with other tasks, so it does not count
    "orphaned": ("orphaned", Failure("flowkeel.task_orphaned", "its scheduler stopped"), False),
    "withdrawn": ("orphaned", Failure("flowkeel.task_withdrawn", "no worker saw the inverse"), True),
    "circuit_open": ("failed", Failure("flowkeel.circuit_open", "the inverse was not called"), True),
}


def is_task(compensation: CompensationState, delivery: CompensationDelivery) -> bool:
    return not delivery.awaits_cession and not compensation.undos[delivery.ordinal].child_id


def effect_of(state: RunState, compensation: CompensationState, delivery: CompensationDelivery) -> Effect:
    undo = compensation.undos[delivery.ordinal]
    if delivery.awaits_cession:
        claim = CedeEffect(undo.forward_effect_id, state.run_id)
        return Send(compensation.holders[undo.forward_effect_id], claim, delivery.token)
    if undo.child_id:
        return CompensateChild(undo.child_id)
    return RunTask(
        delivery.token,
        undo.type_id,
        state.program.workflow_id,
        undo.node_id,
        undo.visit,
        undo.item,
        delivery.attempt,
        compensation.effect_ids[delivery.ordinal],
        inputs.task_inputs(state, undo),
        undo.timeout_ms,
        inputs.node_type_of(state, undo).throttle,
        undo.forward_effect_id,
        state.traceparent,
        state.tracestate,
        delivery.at_ms,
        compensation.entries[delivery.ordinal].losses,
    )


def stops(compensation: CompensationState) -> list[Effect]:
    """What a terminated plan asks of attempts that are out. Their reports are still awaited."""
    return [StopTask(each.token) for each in compensation.out.values() if is_task(compensation, each)]


def task_reported(step: Step, command: TaskSucceeded | TaskFailed | TaskStreamed | TaskInterrupted) -> None:
    """An inverse's outputs, chunks and error details may be a provider's bodies, so none is kept."""
    compensation = step.state.compensation
    if compensation is None:
        return
    if (ordinal := compensation.tokens.get(command.token)) is None:
        if isinstance(command, TaskSucceeded) and command.token in compensation.unanswered:
            step.note(SUCCEEDED_LATE, compensation.unanswered[command.token])
            step.effects.append(AskCompensationService())
        return
    if not is_task(compensation, compensation.out[ordinal]):
        return
    if isinstance(command, TaskSucceeded):
        _report(step, Report(ordinal))
    elif isinstance(command, TaskFailed):
        secrets = Secrets(inputs.secret_values(step.state, compensation.undos[ordinal]))
        code, message = secrets.scrub_text(command.code), secrets.scrub_message(command.message)
        if echoes := step.state.echoes:
            code, message = echoes.scrub_text(code), echoes.scrub_message(message)
        error = Failure(code[:_MAX_CODE], message[:_MAX_MESSAGE], None, command.retryable)
        _report(step, Report(ordinal, "failed" if command.retryable else "fatal", error, command.declared))
    elif isinstance(command, TaskInterrupted):
        never_delivered = compensation.out[ordinal].never_delivered
        if command.cause != "shelved":
            cause = "withdrawn" if never_delivered and command.cause == "orphaned" else command.cause
            _report(step, Report(ordinal, *_INTERRUPTIONS[cause]))
        elif not never_delivered:
            step.note(NEVER_DELIVERED, ordinal)


def child_compensated(step: Step, command: ChildCompensated) -> None:
    compensation = step.state.compensation
    if compensation is None or (ordinal := compensation.children.get(command.child_id)) is None:
        return
    rollup = command.compensation_status
    if compensation.out[ordinal].awaits_cession or rollup in ("pending", "running"):
        return
    if rollup == "completed":
        _report(step, Report(ordinal))
        return
    message = f"expected the unwind of {command.child_id} to be completed, found it {rollup}"
    failure_kind: FailureKind = "child-held" if rollup == "manual" else "child-incomplete"
    _report(step, Report(ordinal, failure_kind, Failure("flowkeel.child_not_undone", message)))


def answered(step: Step, command: Answered) -> None:
    """The run that held an inherited effect has ceded it, or refused."""
    if command.key == resuming.CLAIM_KEY:
        resuming.take_answer(step, command.refusal)
        return
    compensation = step.state.compensation
    if compensation is None or (ordinal := compensation.tokens.get(command.key)) is None:
        return
    delivery = compensation.out[ordinal]
    if not delivery.awaits_cession:
        return
    if compensation.terminated:
        _report(step, Report(ordinal, *_INTERRUPTIONS["withdrawn"]))
    elif command.refusal is None:
        step.note(CLAIMED, ordinal)
        step.effects.append(effect_of(step.state, compensation, delivery))
    else:
        _report(step, Report(ordinal, "claimed", command.refusal, had_no_effect=True))


def _report(step: Step, report: Report) -> None:
    step.note(REPORTED, report)
    step.effects.append(AskCompensationService())
