"""Refusals that several commands share."""

from itertools import islice
from typing import Any, Final

from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.model.values import Json
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.status import status_of

_JSON_TYPES: Final = {str: "string", bool: "boolean", dict: "object", list: "array", type(None): "null"}
_ISSUES_IN_A_MESSAGE: Final = 5


def json_type(value: Json) -> str:
    return _JSON_TYPES.get(type(value), "number")


def refusal(issues: list[Issue]) -> FlowkeelError:
    message = "; ".join(f"{issue.path}: {issue.message}" for issue in issues[:_ISSUES_IN_A_MESSAGE])
    return FlowkeelError("validation_error", message, issues=issues)


def check_schema(validator: Any, value: Json, what: str) -> None:
    """The refusal names each broken keyword, and never the value."""
    issues = [
        Issue(
            "invalid_field",
            ".".join(map(str, (what, *error.instance_path))),
            f"expected a value that meets `{'/'.join(map(str, error.schema_path))}` in its schema",
        )
        for error in islice(validator.iter_errors(value), _ISSUES_IN_A_MESSAGE)
    ]
    if issues:
        raise refusal(issues)


def wrong_state(state: RunState, expected: str) -> FlowkeelError:
    status = status_of(state)
    code = "run_state_conflict" if state.ended_at_ms is None else "run_terminal"
    stopping = " and stopping" if state.ended_at_ms is None and (state.stop or state.ending) else ""
    return FlowkeelError(
        code, f"expected {expected}, found it {status}{stopping}", details={"runStatus": status}
    )


def require_unended(state: RunState) -> None:
    if state.ended_at_ms is not None:
        raise wrong_state(state, "a run that has not ended")
