"""A workflow's variables, and whether the inputs that a parent or a schedule gives it would be accepted."""

from collections.abc import Mapping

from msgspec import UNSET

from flowkeel.model import shapes
from flowkeel.model.plan import Variable
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import ABSENT, Json
from flowkeel.planner.drafting.bindings import Argument
from flowkeel.planner.report import Place, Report, quoted


def variables_of(written: list[shapes.Variable], report: Report) -> dict[str, Variable]:
    variables = {}
    for name, number in report.unique([each.name for each in written], "variables", "name").items():
        each = written[number]
        variables[name] = Variable(
            name, each.type, each.required, each.default_value, each.sensitive, each.format
        )
        if each.default_value is not UNSET:
            check_type(variables[name], each.default_value, ("variables", number, "defaultValue"), report)
    return variables


class InputChecker:
    """A workflow that declares no variables takes any input."""

    def __init__(self, workflow_id: str, variables: Mapping[str, Variable]) -> None:
        self._workflow_id = workflow_id or "the workflow"
        self._variables = variables
        self._needed = [name for name, each in variables.items() if each.required and each.default is UNSET]

    def check(self, given: Mapping[str, Argument], place: Place, report: Report) -> None:
        if not self._variables or report.full:
            return
        for name, argument in given.items():
            if name not in self._variables:
                message = f"expected a variable of {self._workflow_id}, found {quoted(name)}"
                hint = report.suggest(name, self._variables)
                report.add("unknown_parameter", argument.place, message, hint, at_key=True)
            elif argument.constant is not ABSENT:
                check_type(self._variables[name], argument.constant, argument.place, report)
        for name in self._needed:
            if name not in given:
                message = f"expected the input {quoted(name)}, which {self._workflow_id} requires"
                report.add("missing_parameter", place, message)


def check_type(variable: Variable, value: Json, place: Place, report: Report) -> None:
    if variable.type:
        hint = "put it in quotes" if variable.type == "string" else None
        for violation in compile_schema({"type": variable.type}).violations(value):
            report.add("invalid_field", place, violation.message, hint)
    if variable.format:
        for violation in compile_schema({"format": variable.format}).violations(value):
            report.refuse_new("invalid_field", place, violation.message)
