"""A workflow's variables, and whether the inputs that a parent or a schedule gives it would be accepted."""

from collections.abc import Mapping

from msgspec import UNSET

from flowkeel.model.bindings import Constant
from flowkeel.model.plan import Variable
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import Json
from flowkeel.planner import shapes
from flowkeel.planner.report import Place, Report, quoted
from flowkeel.planner.uses import Argument


def variables_of(written: list[shapes.Variable], report: Report) -> dict[str, Variable]:
    variables = {}
    for name, number in report.unique([each.name for each in written], "variables", "name").items():
        each = written[number]
        variables[name] = Variable(name, each.type, each.required, each.default_value, each.sensitive)
        if each.default_value is not UNSET:
            _check_type(variables[name], each.default_value, ("variables", number, "defaultValue"), report)
    return variables


def check_inputs(
    given: Mapping[str, Argument], variables: Mapping[str, Variable], whose: str, place: Place, report: Report
) -> None:
    """A workflow that declares no variables takes any input."""
    if not variables:
        return
    for name, argument in given.items():
        if name not in variables:
            message = f"expected a variable of {whose}, found {quoted(name)}"
            report.add(
                "unknown_parameter", argument.place, message, report.suggest(name, variables), at_key=True
            )
        elif isinstance(argument.binding, Constant):
            _check_type(variables[name], argument.binding.value, argument.place, report)
    for name, variable in variables.items():
        if variable.required and variable.default is UNSET and name not in given:
            report.add(
                "missing_parameter", place, f"expected the input {quoted(name)}, which {whose} requires"
            )


def _check_type(variable: Variable, value: Json, place: Place, report: Report) -> None:
    if variable.type:
        hint = "put it in quotes" if variable.type == "string" else None
        for violation in compile_schema({"type": variable.type}).violations(value):
            report.add("invalid_field", place, violation.message, hint)
