"""Attempts that are out: the effect that starts each, and the commands that report on it."""

from typing import Final

from flowkeel.model.errors import Failure
from flowkeel.model.masking import Secrets
from flowkeel.model.unwind import Setback
from flowkeel.scheduler.core.commands import (
    Answered,
    CedeEffect,
    ChildUnwound,
    TaskFailed,
    TaskInterrupted,
    TaskStreamed,
    TaskSucceeded,
)
from flowkeel.scheduler.core.effects import Consult, Effect, RunTask, Send, StopTask, UnwindChild
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.step import Step
from flowkeel.scheduler.core.unwind import inputs, resuming
from flowkeel.scheduler.core.unwind.records import CLAIMED, REPORTED, SHELVED, SUCCEEDED_LATE, Report
from flowkeel.scheduler.core.unwind.state import Delivery, Unwind

_MAX_CODE: Final = 128
_MAX_MESSAGE: Final = 1000
_WORKER_LOST: Final = Failure("flowkeel.worker_lost", "the worker that had the inverse is gone")

# For each cause: what it means for the entry, the failure to show, and that the inverse cannot have run.
_INTERRUPTIONS: Final[dict[str, tuple[Setback, Failure, bool]]] = {
    "timeout": ("failed", Failure("flowkeel.task_timeout", "the inverse did not answer in time"), False),
    "lost": ("lost", _WORKER_LOST, False),
    "lost_together": ("orphaned", _WORKER_LOST, False),  # with other tasks, so it does not count
    "orphaned": ("orphaned", Failure("flowkeel.task_orphaned", "its scheduler stopped"), False),
    "withdrawn": ("orphaned", Failure("flowkeel.task_withdrawn", "no worker saw the inverse"), True),
    "circuit_open": ("failed", Failure("flowkeel.circuit_open", "the inverse was not called"), True),
}


def is_task(unwind: Unwind, delivery: Delivery) -> bool:
    return not delivery.awaits_cession and not unwind.undos[delivery.ordinal].child_id


def effect_of(state: RunState, unwind: Unwind, delivery: Delivery) -> Effect:
    undo = unwind.undos[delivery.ordinal]
    if delivery.awaits_cession:
        claim = CedeEffect(undo.forward_effect_id, state.run_id)
        return Send(unwind.holders[undo.forward_effect_id], claim, delivery.token)
    if undo.child_id:
        return UnwindChild(undo.child_id)
    return RunTask(
        delivery.token,
        undo.type_id,
        state.program.workflow_id,
        undo.node_id,
        undo.visit,
        undo.item,
        delivery.attempt,
        unwind.effect_ids[delivery.ordinal],
        inputs.task_inputs(state, undo),
        undo.timeout_ms,
        inputs.node_type_of(state, undo).throttle,
        undo.forward_effect_id,
        state.traceparent,
        state.tracestate,
        delivery.at_ms,
        unwind.entries[delivery.ordinal].losses,
    )


def stops(unwind: Unwind) -> list[Effect]:
    """What a terminated plan asks of attempts that are out. Their reports are still awaited."""
    return [StopTask(each.token) for each in unwind.out.values() if is_task(unwind, each)]


def task_reported(step: Step, command: TaskSucceeded | TaskFailed | TaskStreamed | TaskInterrupted) -> None:
    """An inverse's outputs, chunks and error details may be a provider's bodies, so none is kept."""
    unwind = step.state.unwind
    if unwind is None:
        return
    if (ordinal := unwind.tokens.get(command.token)) is None:
        if isinstance(command, TaskSucceeded) and command.token in unwind.unanswered:
            step.note(SUCCEEDED_LATE, unwind.unanswered[command.token])
            step.effects.append(Consult())
        return
    if not is_task(unwind, unwind.out[ordinal]):
        return
    if isinstance(command, TaskSucceeded):
        _report(step, Report(ordinal))
    elif isinstance(command, TaskFailed):
        secrets = Secrets(inputs.secret_values(step.state, unwind.undos[ordinal]))
        code, message = secrets.scrub_text(command.code), secrets.scrub_message(command.message)
        if echoes := step.state.echoes:
            code, message = echoes.scrub_text(code), echoes.scrub_message(message)
        error = Failure(code[:_MAX_CODE], message[:_MAX_MESSAGE], None, command.retryable)
        _report(step, Report(ordinal, "failed" if command.retryable else "fatal", error, command.declared))
    elif isinstance(command, TaskInterrupted):
        shelved = unwind.out[ordinal].shelved
        if command.cause != "shelved":
            cause = "withdrawn" if shelved and command.cause == "orphaned" else command.cause
            _report(step, Report(ordinal, *_INTERRUPTIONS[cause]))
        elif not shelved:
            step.note(SHELVED, ordinal)


def child_unwound(step: Step, command: ChildUnwound) -> None:
    unwind = step.state.unwind
    if unwind is None or (ordinal := unwind.children.get(command.child_id)) is None:
        return
    rollup = command.compensation_status
    if unwind.out[ordinal].awaits_cession or rollup in ("pending", "running"):
        return
    if rollup == "completed":
        _report(step, Report(ordinal))
        return
    message = f"expected the unwind of {command.child_id} to be completed, found it {rollup}"
    setback: Setback = "child-held" if rollup == "manual" else "child-incomplete"
    _report(step, Report(ordinal, setback, Failure("flowkeel.child_not_undone", message)))


def answered(step: Step, command: Answered) -> None:
    """The run that held an inherited effect has ceded it, or refused."""
    if command.key == resuming.CLAIM_KEY:
        resuming.take_answer(step, command.refusal)
        return
    unwind = step.state.unwind
    if unwind is None or (ordinal := unwind.tokens.get(command.key)) is None:
        return
    delivery = unwind.out[ordinal]
    if not delivery.awaits_cession:
        return
    if unwind.terminated:
        _report(step, Report(ordinal, *_INTERRUPTIONS["withdrawn"]))
    elif command.refusal is None:
        step.note(CLAIMED, ordinal)
        step.effects.append(effect_of(step.state, unwind, delivery))
    else:
        _report(step, Report(ordinal, "claimed", command.refusal, had_no_effect=True))


def _report(step: Step, report: Report) -> None:
    step.note(REPORTED, report)
    step.effects.append(Consult())
