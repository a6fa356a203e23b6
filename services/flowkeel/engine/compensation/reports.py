"""How an attempt at an undo ended, as a worker, a child run or another fork reports it."""

from typing import Final

from flowkeel.engine.commands import (
    Answered,
    ChildCompensated,
    TaskFailed,
    TaskInterrupted,
    TaskStreamed,
    TaskSucceeded,
)
from flowkeel.engine.compensation import inputs, resume_handover
from flowkeel.engine.compensation.attempts import effect_of, is_task
from flowkeel.engine.compensation.course import proceed
from flowkeel.engine.compensation.records import CLAIMED, NEVER_DELIVERED, REPORTED, SUCCEEDED_LATE, Report
from flowkeel.engine.step import Step
from flowkeel.model.compensation import FailureKind
from flowkeel.model.errors import Failure
from flowkeel.model.masking import Secrets

_MAX_CODE: Final = 128
_MAX_MESSAGE: Final = 1000
_WORKER_LOST: Final = Failure("flowkeel.worker_lost", "the worker that had the undo is gone")

# For each cause: what it means for the entry, the failure to show, and that the undo cannot have run.
_INTERRUPTIONS: Final[dict[str, tuple[FailureKind, Failure, bool]]] = {
    "timeout": ("failed", Failure("flowkeel.task_timeout", "the undo did not answer in time"), False),
    "lost": ("lost", _WORKER_LOST, False),
    "lost_together": ("orphaned", _WORKER_LOST, False),  # with other tasks, so it does not count
    "orphaned": ("orphaned", Failure("flowkeel.task_orphaned", "its scheduler stopped"), False),
    "withdrawn": ("orphaned", Failure("flowkeel.task_withdrawn", "no worker saw the undo"), True),
    "circuit_open": ("failed", Failure("flowkeel.circuit_open", "the undo was not called"), True),
}


def task_reported(step: Step, command: TaskSucceeded | TaskFailed | TaskStreamed | TaskInterrupted) -> None:
    """An undo's outputs, chunks and error details may be a provider's bodies, so none is kept."""
    compensation = step.state.compensation
    if compensation is None:
        return
    if (ordinal := compensation.tokens.get(command.token)) is None:
        if isinstance(command, TaskSucceeded) and command.token in compensation.unanswered:
            step.note(SUCCEEDED_LATE, compensation.unanswered[command.token])
            proceed(step)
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
    status = command.compensation_status
    if compensation.out[ordinal].awaits_cession or status in ("pending", "running"):
        return
    if status == "completed":
        _report(step, Report(ordinal))
        return
    message = f"the child run {command.child_id} was not wholly undone: its compensation status is {status}"
    failure_kind: FailureKind = "child-held" if status == "manual" else "child-incomplete"
    _report(step, Report(ordinal, failure_kind, Failure("flowkeel.child_not_undone", message)))


def answered(step: Step, command: Answered) -> None:
    """The run that held an inherited effect has ceded it, or refused."""
    if command.key == resume_handover.CLAIM_KEY:
        resume_handover.take_answer(step, command.refusal)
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
    proceed(step)
