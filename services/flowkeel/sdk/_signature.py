"""A function's signature as a node type's parameters, and a task's inputs as its arguments."""

import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

import msgspec
from msgspec import UNSET

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import Parameter
from flowkeel.model.values import JsonObject, decode
from flowkeel.sdk._hints import Marker, bare, convert, markers_of, schema_of
from flowkeel.sdk._json import json_text
from flowkeel.sdk._task import NodeError, TaskContext

INVALID_PARAMETER = "flowkeel.invalid_parameter"

ExplicitParameters = Mapping[str, Mapping[str, Any] | Parameter]


class SignatureError(Exception):
    """The function cannot be a node. The caller says which node."""


class Signature:
    def __init__(self, function: Callable[..., Any], explicit: ExplicitParameters | None) -> None:
        self.context_name: str | None = None
        self.takes_any = False
        self._other_hint: Any = Any
        self._hints: dict[str, Any] = {}
        named: dict[str, tuple[Any, Any]] = {}
        for name, formal in inspect.signature(function).parameters.items():
            hint = _resolved_hint(function, formal)
            if formal.kind in (formal.POSITIONAL_ONLY, formal.VAR_POSITIONAL):
                raise SignatureError(f"parameter {name}: expected one that can be passed by name")
            if formal.kind is formal.VAR_KEYWORD:
                if markers_of(hint):
                    raise SignatureError(
                        f"**{name} cannot be Sensitive or SkipIfMissing: name each such parameter"
                    )
                self.takes_any, self._other_hint = True, bare(hint)
            elif TaskContext in (hint, *get_args(hint)):
                self.context_name = name
            else:
                named[name] = hint, formal.default
                self._hints[name] = bare(hint)
        self._needed = {name for name, (_, default) in named.items() if default is inspect.Parameter.empty}
        self.parameters = {name: _derived(name, hint, default) for name, (hint, default) in named.items()}
        if explicit is not None:
            self.parameters = self._stated(explicit)

    def _stated(self, explicit: ExplicitParameters) -> dict[str, Parameter]:
        stated = {}
        for name, members in explicit.items():
            if name == self.context_name or not (self.takes_any or name in self._hints):
                raise SignatureError(f"parameters= declares {name}, which the function does not take")
            try:
                stated[name] = msgspec.convert(members, Parameter)
            except msgspec.ValidationError as error:
                raise SignatureError(f"parameters[{name!r}]: {error}") from None
            if name in self.parameters and self.parameters[name].sensitive:
                stated[name] = msgspec.structs.replace(stated[name], sensitive=True)
        if undeclared := sorted(self._needed - stated.keys()):
            raise SignatureError(f"the function needs {', '.join(undeclared)}, which parameters= leaves out")
        return stated

    def arguments(self, inputs: JsonObject) -> dict[str, Any]:
        """Converts `inputs` in place. A NodeError here is truthful: the function has not been called."""
        hints = self._hints
        for name, value in inputs.items():
            hint = hints.get(name)
            if hint is None:
                if not self.takes_any or name == self.context_name:
                    raise _mismatch(f"does not take the parameter {name}")
                hint = self._other_hint
            if hint is not type(value) and hint is not Any:
                inputs[name] = self._converted(name, value, hint)
        if not self._needed <= inputs.keys():
            raise _mismatch(f"needs {', '.join(sorted(self._needed - inputs.keys()))}")
        return inputs

    def _converted(self, name: str, value: Any, hint: Any) -> Any:
        try:
            return convert(value, hint)
        except msgspec.ValidationError as error:
            sensitive = name in self.parameters and self.parameters[name].sensitive
            cause = "its value does not fit its type" if sensitive else str(error)
        raise NodeError(INVALID_PARAMETER, f"parameter {name}: {cause}")


def _mismatch(what: str) -> NodeError:
    """A run pins its node types, so during a deployment a worker of the other version may serve a retry."""
    return NodeError(INVALID_PARAMETER, f"this worker's function {what}", retryable=True)


def _resolved_hint(function: Callable[..., Any], formal: inspect.Parameter) -> Any:
    """One at a time, so that a return type imported only for type checking does no harm."""
    if formal.annotation is formal.empty:
        return Any
    holder = SimpleNamespace(__annotations__={formal.name: formal.annotation})
    names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    try:
        return get_type_hints(holder, names, include_extras=True)[formal.name]
    except NameError as error:
        raise SignatureError(f"parameter {formal.name}: {error}; define it above the function") from None


def _derived(name: str, hint: Any, default: Any) -> Parameter:
    try:
        schema, markers = schema_of(hint), markers_of(hint)
    except (TypeError, NameError) as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise SignatureError(f"parameter {name}: expected a type that JSON can hold, but {cause}") from None
    required, sensitive = default is inspect.Parameter.empty, Marker.SENSITIVE in markers
    if Marker.SKIP_IF_MISSING in markers and not required:
        raise SignatureError(
            f"parameter {name} has a default, so it is never missing: drop that or SkipIfMissing"
        )
    return Parameter(
        schema=schema,
        # Anyone who reads the catalogue sees a default. Python supplies those that are left out.
        default=UNSET if required or sensitive else _default_as_json(default, bare(hint)),
        connectable=True,
        exposed=True,
        configurable=True,
        required=required,
        when_missing="skip" if Marker.SKIP_IF_MISSING in markers else "fail",
        sensitive=sensitive,
    )


def _default_as_json(default: Any, hint: Any) -> Any:
    """UNSET unless the function would get the same value back."""
    try:
        value = decode(json_text(default, "default"))
        return value if convert(value, hint) == default else UNSET
    except (FlowkeelError, msgspec.ValidationError):
        return UNSET
