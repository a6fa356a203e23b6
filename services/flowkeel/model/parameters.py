"""Decides what a node receives: each parameter from its input, else its config, else its default."""

import enum
from typing import Any, Final, Literal, NamedTuple

import msgspec
from msgspec import UNSET, Struct

from flowkeel.model.bindings import Binding, Constant
from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.model.node_types import NodeType, Parameter
from flowkeel.model.schemas import Schema, Violation, compile_schema
from flowkeel.model.values import ABSENT, Json, JsonObject

BUNDLE_PORT: Final = "input"
DYNAMIC_KEY: Final = "dynamicParameters"


class Skip(enum.Enum):
    SKIP = enum.auto()


SKIP: Final = Skip.SKIP


class DynamicParameter(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A parameter that one node adds to its type's, in `config.dynamicParameters`."""

    name: str
    exposed_by_default: bool
    label: str = ""
    connectable: bool = False
    configurable: bool = False
    required: bool = False
    schema: dict[str, Any] | bool | None = None
    data_type: Literal["string", "number", "boolean", "array", "json", "mixed"] = "mixed"

    def as_parameter(self) -> Parameter:
        schema = self.schema
        if schema is None:
            kind = "object" if self.data_type == "json" else self.data_type
            schema = True if kind == "mixed" else {"type": kind}
        return Parameter(
            schema,
            connectable=self.connectable,
            exposed=self.exposed_by_default,
            configurable=self.configurable,
            required=self.required,
        )


def parameters_of(node_type: NodeType, config: JsonObject) -> dict[str, Parameter]:
    """A node's declared and dynamic parameters. Raises FlowkeelError for a malformed dynamic one."""
    if DYNAMIC_KEY not in config or DYNAMIC_KEY in node_type.parameters:
        return node_type.parameters
    try:
        added = msgspec.convert(config[DYNAMIC_KEY], list[DynamicParameter])
    except msgspec.ValidationError as error:
        raise FlowkeelError("validation_error", f"{DYNAMIC_KEY}: {error}") from None
    dynamic = {definition.name: definition.as_parameter() for definition in added}
    if len(dynamic) != len(added):
        raise FlowkeelError("validation_error", f"{DYNAMIC_KEY}: expected distinct names, found one twice")
    return dynamic | node_type.parameters


def takes_input(name: str, parameter: Parameter) -> bool:
    return _is_internal(name) or (parameter.connectable and parameter.exposed)


def takes_config(name: str, parameter: Parameter) -> bool:
    return parameter.configurable and not _is_internal(name)


def config_among(node_type: NodeType, inputs: dict[str, Binding]) -> JsonObject:
    """An undo and a map's items have no config, so a constant among their inputs stands for it."""
    return {
        name: binding.value
        for name, parameter in node_type.parameters.items()
        if isinstance(binding := inputs.get(name), Constant)
        and takes_config(name, parameter)
        and not takes_input(name, parameter)
    }


def default_of(parameter: Parameter) -> Json:
    """The node type's default, else the schema's, else ABSENT."""
    if parameter.default is not UNSET:
        return parameter.default
    return parameter.schema.get("default", ABSENT) if isinstance(parameter.schema, dict) else ABSENT


def check_node_type(node_type: NodeType) -> list[Issue]:
    """The faults of a declaration, whatever values it may be given."""
    issues = []
    if not node_type.type_id:
        issues.append(Issue("invalid_field", "typeId", "expected a name, found empty text"))
    for name, parameter in node_type.parameters.items():
        try:
            compile_schema(parameter.schema)
        except FlowkeelError as error:
            issues.append(Issue("invalid_field", f"parameters.{name}.schema", error.message))
    throttle = msgspec.to_builtins(node_type.throttle) or {}
    for name, setting in throttle.items():
        numbers = {f".{key}": n for key, n in setting.items()} if isinstance(setting, dict) else {"": setting}
        issues += [
            Issue("invalid_field", f"throttle.{name}{key}", f"expected at least 1, found {number}")
            for key, number in numbers.items()
            if number < 1
        ]
    return issues


def _is_internal(name: str) -> bool:
    return name.startswith("__")


class _Slot(NamedTuple):
    name: str
    wired: bool
    fallback: Json  # from config or a default, or ABSENT
    sure_classes: frozenset[type]
    schema: Schema
    when_missing: str | None  # None when it is not required


class Resolver:
    """Built once per node. Raises FlowkeelError if a schema or a dynamic parameter is malformed."""

    __slots__ = ("_declared", "_open_config", "_slots")

    def __init__(self, node_type: NodeType, config: JsonObject) -> None:
        self._declared = parameters_of(node_type, config)
        self._slots = [_slot(name, parameter, config) for name, parameter in self._declared.items()]
        self._open_config = None
        if node_type.accepts_any:
            self._open_config = self._undeclared(config)
            self._open_config.pop(DYNAMIC_KEY, None)

    def resolve(self, inputs: JsonObject, *, check: bool = True) -> JsonObject | Skip:
        """With `check`, raises FlowkeelError `flowkeel.missing_parameter` or `flowkeel.invalid_parameter`."""
        if BUNDLE_PORT in inputs:
            inputs = self._unbundled(inputs)
        resolved = {}
        faulty = False
        for name, wired, fallback, sure_classes, schema, when_missing in self._slots:
            value = inputs.get(name, fallback) if wired else fallback
            if value is not ABSENT:
                resolved[name] = value
                if type(value) not in sure_classes and check and not schema.is_valid(value):
                    faulty = True
            elif when_missing == "skip":
                return SKIP
            elif when_missing:
                faulty = True
        if faulty and check:
            raise self._missing(inputs) or self._invalid(resolved)
        if self._open_config is None:
            return resolved
        return self._open_config | self._undeclared(inputs) | resolved

    def missing(self, inputs: JsonObject) -> list[str]:
        """The required parameters that neither these inputs, nor config, nor a default supply."""
        given = self._unbundled(inputs) if BUNDLE_PORT in inputs else inputs
        unset = (slot for slot in self._slots if slot.when_missing and slot.fallback is ABSENT)
        return [slot.name for slot in unset if not (slot.wired and slot.name in given)]

    def _undeclared(self, values: JsonObject) -> JsonObject:
        return {name: value for name, value in values.items() if name not in self._declared}

    def _unbundled(self, inputs: JsonObject) -> JsonObject:
        bundle = inputs[BUNDLE_PORT]
        if not isinstance(bundle, dict):
            return inputs
        return {name: value for name, value in bundle.items() if name in self._declared} | inputs

    def _missing(self, inputs: JsonObject) -> FlowkeelError | None:
        names = self.missing(inputs)
        if not names:
            return None
        return FlowkeelError(
            "flowkeel.missing_parameter",
            f"expected a value for {', '.join(map(repr, names))}, found no input, config or default",
            details={"parameters": names},
        )

    def _invalid(self, resolved: JsonObject) -> FlowkeelError:
        faults: dict[str, list[Violation]] = {
            slot.name: violations
            for slot in self._slots
            if slot.name in resolved and (violations := slot.schema.violations(resolved[slot.name]))
        }
        message = "; ".join(
            f"parameter {name!r}: {violation}" for name in faults for violation in faults[name]
        )
        keywords = {name: list(dict.fromkeys(found.keyword for found in faults[name])) for name in faults}
        return FlowkeelError("flowkeel.invalid_parameter", message, details={"constraints": keywords})


def _slot(name: str, parameter: Parameter, config: JsonObject) -> _Slot:
    configured = name in config and takes_config(name, parameter)
    schema = compile_schema(parameter.schema)
    return _Slot(
        name,
        takes_input(name, parameter),
        config[name] if configured else default_of(parameter),
        schema.sure_classes,
        schema,
        parameter.when_missing if parameter.required else None,
    )
