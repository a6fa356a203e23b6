"""The one error that crosses every interface, identified by a stable code."""

from typing import Any

from msgspec import Struct


class Issue(Struct, frozen=True, omit_defaults=True):
    """One fault in a definition or request. The message never echoes a user's value."""

    kind: str
    path: str
    message: str
    line: int | None = None
    column: int | None = None
    document: str | None = None
    hint: str | None = None


class Failure(Struct, frozen=True, omit_defaults=True):
    """Why a node or a run failed, in the shape that events carry."""

    code: str
    message: str
    details: Any = None
    retryable: bool | None = None


def error_payload(failure: Failure) -> dict[str, Any]:
    error: dict[str, Any] = {"code": failure.code, "message": failure.message}
    if failure.details is not None:
        error["details"] = failure.details
    if failure.retryable is not None:
        error["retryable"] = failure.retryable
    return error


class FlowkeelError(Exception):
    """A refusal. `code` is an OpenWOP error code or `flowkeel.<snake_name>`."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        details: dict[str, Any] | None = None,
        issues: list[Issue] | None = None,
        retry_after_ms: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details or {}
        self.issues = issues or []
        self.retry_after_ms = retry_after_ms

    def as_failure(self) -> Failure:
        return Failure(self.code, self.message, self.details or None, retryable=False)


def conflict(message: str, details: dict[str, Any] | None = None) -> FlowkeelError:
    """The request is sound, but not for a run that stands as this one does."""
    return FlowkeelError("run_state_conflict", message, details=details)
