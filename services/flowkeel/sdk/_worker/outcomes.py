"""What a function returned or raised, as the report of its attempt."""

import inspect
import traceback
from contextlib import suppress
from typing import Final, TypeVar

from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.sdk._connection import MAX_VALUE_BYTES, too_large
from flowkeel.sdk._json import json_text
from flowkeel.sdk._task import NodeError, UndeclaredFailure
from flowkeel.sdk._worker.log import log
from flowkeel.v1.worker_pb2 import Task, TaskFailure

Kind = TypeVar("Kind")

STOPPED: Final = TaskFailure(
    code="flowkeel.task_stopped", message="the attempt was asked to stop before it finished", retryable=True
)

_MESSAGE_CHARACTERS: Final = 4000


def sendable(value: object, what: str) -> str:
    """What cannot be carried would be no different on another attempt, so the failure is final."""
    try:
        text = json_text(value, what)
    except FlowkeelError as refusal:
        if inspect.isgenerator(value) or inspect.isasyncgen(value):
            message = f"{what}: expected a value, found a generator; use task.stream in place of yield"
            raise UndeclaredFailure(Failure("flowkeel.invalid_output", message)) from None
        raise UndeclaredFailure(Failure("flowkeel.invalid_output", refusal.message)) from None
    if len(text) > MAX_VALUE_BYTES // 4 and (size_bytes := len(text.encode())) > MAX_VALUE_BYTES:
        raise UndeclaredFailure(too_large(what, size_bytes).as_failure())
    return text


def failure_of(error: BaseException, task: Task, sensitive: bool) -> TaskFailure:
    causes = _causes(error)
    if declared := _only(NodeError, causes):
        first, retryable = declared[0], all(each.retryable for each in declared)
        message = "; ".join([str(first.message), *map(str, declared[1:])])
        return _report(Failure(first.code, message, first.details, retryable), declared=True)
    if undeclared := _only(UndeclaredFailure, causes):
        return _report(undeclared[0].failure, declared=False)
    # An exception can quote a value in part, or escaped, where no masking would find it. So the text of
    # one from a node with a sensitive parameter goes nowhere, and neither do those chained to it.
    if sensitive:
        name = ", ".join(dict.fromkeys(type(cause).__name__ for cause in causes))
        message = f"{name} (its message is withheld, since the node has sensitive parameters)"
        trace = "".join(
            ["Traceback (most recent call last):\n", *traceback.format_tb(error.__traceback__), message]
        )
    else:
        message = "; ".join(dict.fromkeys(map(_summary, causes)))
        trace = "".join(traceback.format_exception(error)).rstrip()
    with suppress(OSError):  # a closed or full log must not leave the attempt unreported
        log().error(
            "node raised",
            run_id=task.run_id,
            node_id=task.node_id,
            type_id=task.type_id,
            attempt=task.attempt,
            exception=_carriable(trace, None),  # as text: a renderer given the exception may print its locals
        )
    return TaskFailure(code="flowkeel.node_exception", message=_carriable(message), retryable=True)


def _causes(error: BaseException) -> list[BaseException]:
    """A group, as from a `TaskGroup`, says nothing but that its members were raised."""
    if isinstance(error, BaseExceptionGroup):
        return [cause for member in error.exceptions for cause in _causes(member)]
    return [error]


def _only(kind: type[Kind], causes: list[BaseException]) -> list[Kind]:
    """All of them, or none if any is of another kind."""
    found: list[Kind] = [cause for cause in causes if isinstance(cause, kind)]
    return found if len(found) == len(causes) else []


def _summary(error: BaseException) -> str:
    """Its type and message. A syntax error's place comes first, and is indented."""
    return next(line for line in traceback.format_exception_only(error) if not line.startswith(" ")).strip()


def _report(error: Failure, *, declared: bool) -> TaskFailure:
    message, details = str(error.message), ""
    try:
        if error.details is not None:
            details = sendable(error.details, "its details")
    except UndeclaredFailure as dropped:  # the node's word that it had no effect still holds
        message = f"{message} ({dropped})"
    return TaskFailure(
        code=_carriable(str(error.code)),
        message=_carriable(message),
        details_json=details,
        retryable=bool(error.retryable),
        declared=declared,
    )


def _carriable(text: str, characters: int | None = _MESSAGE_CHARACTERS) -> str:
    if characters is not None and len(text) > characters:
        text = f"{text[:characters]}…"
    return text.encode(errors="backslashreplace").decode()
