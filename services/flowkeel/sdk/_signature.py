"""A function's signature as a node type's parameters and outputs, and a task's inputs as its arguments."""

import functools
import inspect
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, get_args, get_type_hints

import msgspec
from msgspec import UNSET

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.node_types import Parameter
from flowkeel.model.values import JsonObject, decode
from flowkeel.sdk._conversion import Converter, result_schema
from flowkeel.sdk._hints import Marker, markers_of, sensitive_ports
from flowkeel.sdk._json import json_text
from flowkeel.sdk._task import NodeError, TaskContext

INVALID_PARAMETER = "flowkeel.invalid_parameter"

ExplicitParameters = Mapping[str, Mapping[str, Any] | Parameter]


class SignatureError(Exception):
    """The function cannot be a node. The caller says which node."""


class Signature:
    """With `decimals`, an untyped number with a fraction arrives as a Decimal in place of a float."""

    def __init__(
        self, function: Callable[..., Any], explicit: ExplicitParameters | None, *, decimals: bool = False
    ) -> None:
        self.context_name: str | None = None
        self.takes_any = False
        self.parameters: dict[str, Parameter] = {}
        self._other: Converter | None = None
        self._converters: dict[str, Converter] = {}
        for name, formal in inspect.signature(function).parameters.items():
            try:
                hint = _resolved_hint(function, formal.annotation)
            except NameError as error:
                raise SignatureError(f"parameter {name}: {error}; define it above the function") from None
            if formal.kind in (formal.POSITIONAL_ONLY, formal.VAR_POSITIONAL):
                raise SignatureError(f"parameter {name}: expected one that can be passed by name")
            if TaskContext in (hint, *get_args(hint)):
                self.context_name = name
                continue
            try:
                converter, markers = Converter(hint, decimals=decimals), markers_of(hint)
            except (TypeError, NameError) as error:
                raise _unfit(f"parameter {name}", error) from None
            if formal.kind is formal.VAR_KEYWORD:
                if markers:
                    raise SignatureError(
                        f"**{name} cannot be Sensitive or SkipIfMissing: name each such parameter"
                    )
                self.takes_any, self._other = True, converter
            else:
                self._converters[name] = converter
                self.parameters[name] = _derived(name, converter, markers, formal.default)
        self._needed = {name for name, parameter in self.parameters.items() if parameter.required}
        if explicit is not None:
            self.parameters = self._stated(explicit)

    def _stated(self, explicit: ExplicitParameters) -> dict[str, Parameter]:
        stated = {}
        for name, members in explicit.items():
            if name == self.context_name or not (self.takes_any or name in self._converters):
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
        for name, value in inputs.items():
            converter = self._converters.get(name, self._other)
            if converter is None or name == self.context_name:
                raise _mismatch(f"does not take the parameter {name}")
            if type(value) not in converter.unchanged:
                inputs[name] = self._converted(name, value, converter)
        if not self._needed <= inputs.keys():
            raise _mismatch(f"needs {', '.join(sorted(self._needed - inputs.keys()))}")
        return inputs

    def _converted(self, name: str, value: Any, converter: Converter) -> Any:
        try:
            return converter.convert(value)
        except msgspec.ValidationError as error:
            sensitive = name in self.parameters and self.parameters[name].sensitive
            cause = "its value does not fit its type" if sensitive else str(error)
        raise NodeError(INVALID_PARAMETER, f"parameter {name}: {cause}")


def _mismatch(what: str) -> NodeError:
    """A run pins its node types, so during a deployment a worker of the other version may serve a retry."""
    return NodeError(INVALID_PARAMETER, f"this worker's function {what}", retryable=True)


def body_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that a call runs, behind any partial or callable object."""
    while isinstance(function, functools.partial):
        function = function.func
    is_function = inspect.isroutine(function) or inspect.iscoroutinefunction(function)
    return function if is_function or inspect.isclass(function) else type(function).__call__


def outputs_of(function: Callable[..., Any]) -> tuple[dict[str, Any] | bool, tuple[str, ...]]:
    """The schema of the function's result, and the ports that it marks as sensitive."""
    try:
        hint = _resolved_hint(function, inspect.signature(function).return_annotation)
    except Exception:  # it is only for type checkers, or names something that is defined further down
        return True, ()
    try:
        schema = result_schema(hint)
        return schema, sensitive_ports(hint, schema)
    except NameError:  # the same, in one of its fields
        return True, ()
    except TypeError as error:
        raise _unfit("its result", error) from None


def _resolved_hint(function: Callable[..., Any], annotation: Any) -> Any:
    """One at a time, so that a hint which cannot be resolved does not hide the others."""
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    wrapped = inspect.unwrap(getattr(function, "func", function))
    names = getattr(inspect.unwrap(body_of(wrapped)), "__globals__", {})
    return get_type_hints(holder, names, include_extras=True)["hint"]


def _unfit(what: str, error: Exception) -> SignatureError:
    cause = str(error).strip().rpartition("\n")[2]
    return SignatureError(f"{what}: expected a type that JSON can hold, but {cause}")


def _derived(name: str, converter: Converter, markers: set[Marker], default: Any) -> Parameter:
    required, sensitive = default is inspect.Parameter.empty, Marker.SENSITIVE in markers
    if Marker.SKIP_IF_MISSING in markers and not required:
        raise SignatureError(
            f"parameter {name} has a default, so it is never missing: drop that or SkipIfMissing"
        )
    return Parameter(
        schema=converter.schema,
        # Anyone who reads the catalogue sees a default. Python supplies those that are left out.
        default=UNSET if required or sensitive else _default_as_json(default, converter),
        connectable=True,
        exposed=True,
        configurable=True,
        required=required,
        when_missing="skip" if Marker.SKIP_IF_MISSING in markers else "fail",
        sensitive=sensitive,
    )


def _default_as_json(default: Any, converter: Converter) -> Any:
    """UNSET unless the function would get the same value back."""
    try:
        value = decode(json_text(default, "default"))
        return value if converter.convert(value) == default else UNSET
    except (FlowkeelError, msgspec.ValidationError):
        return UNSET
