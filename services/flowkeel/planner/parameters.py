"""Checks what a node is given against its type's parameters, as far as that is known before it runs."""

from msgspec import UNSET

from flowkeel.model import core_types
from flowkeel.model.bindings import Constant
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.parameters import Resolver
from flowkeel.model.schemas import compile_schema
from flowkeel.model.values import Json
from flowkeel.planner.report import Place, Report, quoted
from flowkeel.planner.uses import Argument, Call


def check_schema(schema: Json, place: Place, report: Report) -> None:
    try:
        compile_schema(schema)
    except FlowkeelError as error:
        report.add("invalid_field", place, error.message)


class ParameterChecker:
    def __init__(self, node_type: NodeType) -> None:
        self._type = node_type
        self._needed = {name: each for name, each in node_type.parameters.items() if _is_needed(each)}
        self._resolvers: dict[str, Resolver] = {}

    def check(self, call: Call, report: Report) -> None:
        meant = [self._check_config(name, argument, report) for name, argument in call.config.items()]
        meant += [self._check_input(name, argument, report) for name, argument in call.inputs.items()]
        if self._needed and not call.disabled:
            self._check_missing(call, meant, report)

    def _check_config(self, name: str, argument: Argument, report: Report) -> str | None:
        parameter = self._type.parameters.get(name)
        if parameter is None:
            if self._type.accepts_any and self._type.type_id not in core_types.CORE_TYPES:
                return None
            return self._unknown(name, argument, report)
        if parameter.configurable and not name.startswith("__"):
            self._check_value(name, parameter, argument, report)
        else:
            hint = "give it under inputs" if _takes_input(name, parameter) else None
            message = f"expected a configurable parameter of {self._type.type_id}, found {quoted(name)}"
            report.add("unknown_parameter", argument.place, message, hint, at_key=True)
        return None

    def _check_input(self, name: str, argument: Argument, report: Report) -> str | None:
        parameter = self._type.parameters.get(name)
        if parameter is None:
            return None if self._type.accepts_any else self._unknown(name, argument, report)
        if _takes_input(name, parameter):
            self._check_value(name, parameter, argument, report)
        else:
            hint = "give it under config" if parameter.configurable else None
            message = f"expected a parameter of {self._type.type_id} that takes input, found {quoted(name)}"
            report.add("unknown_parameter", argument.place, message, hint, at_key=True)
        return None

    def _unknown(self, name: str, argument: Argument, report: Report) -> str | None:
        hint = report.suggest(name, self._type.parameters)
        message = f"expected a parameter of {self._type.type_id}, found {quoted(name)}"
        advice = "give it under inputs" if self._type.accepts_any else hint
        report.add("unknown_parameter", argument.place, message, advice, at_key=True)
        return hint

    def _check_value(self, name: str, parameter: Parameter, argument: Argument, report: Report) -> None:
        if not isinstance(argument.binding, Constant) or parameter.schema is True:
            return
        if name not in self._resolvers:
            alone = Parameter(parameter.schema, connectable=True, exposed=True, sensitive=parameter.sensitive)
            self._resolvers[name] = Resolver(NodeType(self._type.type_id, parameters={name: alone}), {})
        try:
            self._resolvers[name].resolve({name: argument.binding.value})
        except FlowkeelError as error:
            report.add("invalid_field", argument.place, error.message)

    def _check_missing(self, call: Call, hints: list[str | None], report: Report) -> None:
        unset = {name: each for name, each in self._needed.items() if name not in call.config}
        for name, parameter in unset.items():
            argument = call.inputs.get(name)
            is_certain = argument is not None and isinstance(argument.binding, Constant)
            if parameter.when_missing == "skip" and not is_certain and not call.undoes:
                return  # the node may skip, and a node that skips does not fail
        for name in unset:
            if name not in call.inputs and not any(quoted(name) in hint for hint in hints if hint):
                message = f"expected a value for {quoted(name)}, which {self._type.type_id} requires"
                report.add("missing_parameter", call.inputs_place, message, at_key=True)


def _takes_input(name: str, parameter: Parameter) -> bool:
    return name.startswith("__") or (parameter.connectable and parameter.exposed)


def _is_needed(parameter: Parameter) -> bool:
    has_default = parameter.default is not UNSET or (
        isinstance(parameter.schema, dict) and "default" in parameter.schema
    )
    return parameter.required and not has_default
