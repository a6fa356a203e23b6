"""Checks and refusals that several commands share."""

from typing import Final

from flowkeel.engine.lifecycle.status import status_of
from flowkeel.engine.state import RunState
from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.model.plan import Variable
from flowkeel.model.schemas import Schema, compile_schema, type_of
from flowkeel.model.values import Json

_ISSUES_IN_A_MESSAGE: Final = 5


def json_type(value: Json) -> str:
    """As a variable's `type` names it: an integer is a number."""
    name = type_of(value)
    return "number" if name == "integer" else name


def refusal(issues: list[Issue]) -> FlowkeelError:
    message = "; ".join(f"{issue.path}: {issue.message}" for issue in issues[:_ISSUES_IN_A_MESSAGE])
    return FlowkeelError("validation_error", message, issues=issues)


def check_schema(schema: Schema, value: Json, what: str) -> None:
    if violations := schema.violations(value):
        raise refusal([Issue("invalid_field", what + each.place, each.message) for each in violations])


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


def variable_fault(variable: Variable, value: Json) -> str | None:
    if variable.type not in (None, json_type(value)):
        return f"expected {variable.type}, found {json_type(value)}"
    if variable.format and not compile_schema({"format": variable.format}).is_valid(value):
        return f"expected text in the format {variable.format}"
    return None
