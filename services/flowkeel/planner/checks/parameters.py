"""Checks what a node is given against its type's parameters, as far as that is known before it runs."""

from flowkeel.model import core_types
from flowkeel.model.bindings import Constant
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.gate_questions import question_of
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.parameters import (
    BUNDLE_PORT,
    DYNAMIC_KEY,
    default_of,
    parameters_of,
    takes_config,
    takes_input,
)
from flowkeel.model.schemas import Schema, compile_schema
from flowkeel.model.values import ABSENT, Json
from flowkeel.planner.drafting.bindings import Argument, NodeCall
from flowkeel.planner.report import Place, Report, quoted


def check_schema(schema: Json, place: Place, report: Report) -> Schema | None:
    try:
        return compile_schema(schema)
    except FlowkeelError as error:
        report.add("invalid_field", place, error.message)
        return None


class ParameterChecker:
    def __init__(self, node_type: NodeType) -> None:
        self._type = node_type
        self._parameters = node_type.parameters
        self._schemas: dict[str, Schema | None] = {}
        self._needed = {
            name: each
            for name, each in self._parameters.items()
            if each.required and default_of(each) is ABSENT
        }

    def check(self, call: NodeCall, report: Report) -> None:
        if DYNAMIC_KEY in call.config and DYNAMIC_KEY not in self._parameters:
            self._check_with_dynamic(call, report)
            return
        found_before = len(report.findings)
        self._check(call.config, call, report)
        is_sound = len(report.findings) == found_before and not report.full
        is_gate = core_types.kind_of(self._type.type_id).is_gate
        if is_sound and is_gate and not report.is_unreadable(call.inputs_place):
            self._check_question(call, report)

    def _check_question(self, call: NodeCall, report: Report) -> None:
        arguments = call.config | call.inputs
        known = {name: each.constant for name, each in arguments.items() if each.constant is not ABSENT}
        if self._needed.keys() <= known.keys():
            try:
                question_of(self._type.type_id, known)
            except FlowkeelError as error:
                report.add("invalid_field", arguments[error.details["parameter"]].place, error.message)

    def _check_with_dynamic(self, call: NodeCall, report: Report) -> None:
        config = dict(call.config)
        added = config.pop(DYNAMIC_KEY)
        try:
            parameters = parameters_of(self._type, {DYNAMIC_KEY: added.constant})
        except FlowkeelError as error:
            report.add("invalid_field", added.place, error.message)
            return
        schemas = [check_schema(each.schema, added.place, report) for each in parameters.values()]
        if all(schemas):
            extended = NodeType(self._type.type_id, parameters=parameters, accepts_any=self._type.accepts_any)
            ParameterChecker(extended)._check(config, call, report)

    def _check(self, config: dict[str, Argument], call: NodeCall, report: Report) -> None:
        hints = [self._check_config(name, argument, report) for name, argument in config.items()]
        hints += [self._check_input(name, argument, call, report) for name, argument in call.inputs.items()]
        if self._needed and not call.disabled and not self._may_be_bundled(call):
            self._check_missing(call, [hint for hint in hints if hint], report)

    def _check_config(self, name: str, argument: Argument, report: Report) -> str | None:
        parameter = self._parameters.get(name)
        if parameter is None:
            if self._type.accepts_any and self._type.type_id not in core_types.CORE_TYPES:
                return None
            return self._unknown(name, argument, report)
        if takes_config(name, parameter):
            self._check_value(name, parameter, argument, report)
        else:
            hint = "give it under inputs" if takes_input(name, parameter) else None
            message = f"expected a configurable parameter of {self._type.type_id}, found {quoted(name)}"
            report.add("unknown_parameter", argument.place, message, hint, at_key=True)
        return None

    def _check_input(self, name: str, argument: Argument, call: NodeCall, report: Report) -> str | None:
        parameter = self._parameters.get(name)
        if parameter is None:
            if self._type.accepts_any:
                return None
            if name == BUNDLE_PORT and _may_be_object(argument):
                self._check_bundled(argument, report)
                return None
            return self._unknown(name, argument, report)
        stands_for_config = (call.undoes or call.per_item) and takes_config(name, parameter)
        if takes_input(name, parameter) or (stands_for_config and argument.constant is not ABSENT):
            self._check_value(name, parameter, argument, report)
        else:
            hint = "give it under config" if parameter.configurable else None
            if stands_for_config:
                hint = "it is config, so write a constant here"
            message = f"expected a parameter of {self._type.type_id} that takes input, found {quoted(name)}"
            report.add("unknown_parameter", argument.place, message, hint, at_key=True)
        return None

    def _check_bundled(self, bundle: Argument, report: Report) -> None:
        """A member that the author wrote out is meant to arrive."""
        taken = [name for name, parameter in self._parameters.items() if takes_input(name, parameter)]
        for name, member in bundle.members().items():
            if name not in taken:
                reason = f"{self._type.type_id} takes no input {quoted(name)}"
                report.ignored(member.place, reason, report.suggest(name, taken))

    def _unknown(self, name: str, argument: Argument, report: Report) -> str | None:
        hint = "give it under inputs" if self._type.accepts_any else report.suggest(name, self._parameters)
        message = f"expected a parameter of {self._type.type_id}, found {quoted(name)}"
        report.add("unknown_parameter", argument.place, message, hint, at_key=True)
        return hint

    def _check_value(self, name: str, parameter: Parameter, argument: Argument, report: Report) -> None:
        if argument.constant is ABSENT:
            return
        if name not in self._schemas:
            self._schemas[name] = check_schema(parameter.schema, argument.place, report)
        schema = self._schemas[name]
        for violation in schema.violations(argument.constant) if schema else ():
            report.add("invalid_field", argument.place, violation.message)

    @staticmethod
    def _may_be_bundled(call: NodeCall) -> bool:
        """An object on the port `input` is spread over the parameters, so it may supply any of them."""
        return BUNDLE_PORT in call.inputs and _may_be_object(call.inputs[BUNDLE_PORT])

    def _check_missing(self, call: NodeCall, hints: list[str], report: Report) -> None:
        unset = {name: each for name, each in self._needed.items() if name not in call.config}
        for name, parameter in unset.items():
            is_certain = name in call.inputs and isinstance(call.inputs[name].binding, Constant)
            if parameter.when_missing == "skip" and not is_certain and not call.undoes:
                return  # the node may skip, and a node that skips does not fail
        for name in unset:
            if name not in call.inputs and not any(quoted(name) in hint for hint in hints):
                message = f"expected a value for {quoted(name)}, which {self._type.type_id} requires"
                report.add("missing_parameter", call.inputs_place, message, at_key=True)


def _may_be_object(argument: Argument) -> bool:
    return argument.constant is ABSENT or isinstance(argument.constant, dict)
