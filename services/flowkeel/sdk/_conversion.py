"""A type hint as a JSON Schema, and a JSON value as a value of that hint."""

import enum
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from decimal import Decimal
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Final, Union, get_args, get_origin
from uuid import UUID

import msgspec

from flowkeel.expressions.schema_types import DROPS_OTHERS, type_from
from flowkeel.expressions.value_types import Type
from flowkeel.model.numbers import exact_number, native_number
from flowkeel.model.values import Json, JsonObject, encode
from flowkeel.sdk._hints import bare, check_round_trip, check_writable, parts_of, pydantic_support

_AMOUNT: Final = r"[0-9]+(\.[0-9]+)?"
# JSON Schema's own `duration` format has no sign and no fraction.
_DURATION: Final = f"(?i)^[-+]?P({_AMOUNT}D)?(T({_AMOUNT}H)?({_AMOUNT}M)?({_AMOUNT}S)?)?$"
_PLAIN: Final = frozenset({str, int, bool, NoneType})
_HOLD_VALUES: Final = ("default", "const", "enum", "examples")
_HOLD_NAMES: Final = ("properties", "$defs")
_FOR_READING: Final = ("default", "pattern")  # of no use in a result, where they need not even be valid
_ALWAYS_WRITTEN: Final = (dict, list, tuple, set, frozenset, enum.Enum, UUID)


class Converter:
    """For one parameter. Raises TypeError for a hint that another node's result could not fill."""

    def __init__(self, hint: Any, *, decimals: bool = False) -> None:
        plain = bare(hint)
        self.unchanged = (
            _PLAIN if plain is Any else _PLAIN & {plain} if isinstance(plain, type) else frozenset()
        )
        self._convert: Callable[[Json], Any]
        check_round_trip(plain)
        if (support := pydantic_support()) and support.has_models(plain):
            schema, self._convert = support.reader(plain)
        else:
            schema = msgspec.json.schema(plain)
            decoder = msgspec.json.Decoder(plain, float_hook=exact_number if decimals else native_number)
            self._convert = lambda value: decoder.decode(encode(value))
        self.schema = _finished(schema, hint, is_result=False)

    def convert(self, value: Json) -> Any:
        """Raises msgspec.ValidationError."""
        try:
            return self._convert(value)
        except msgspec.ValidationError:
            return self._convert(_with_whole_numbers(value, type_from(self.schema)))


def result_schema(hint: Any) -> JsonObject | bool:
    """True where the hint says too little. Raises TypeError if no value of it could be returned."""
    if get_origin(hint) in (Awaitable, Coroutine) and get_args(hint):
        hint = get_args(hint)[-1]
    plain = bare(hint)
    check_writable(plain)
    support = pydantic_support()
    if support and support.has_models(plain):
        return _finished(support.result_schema(plain), hint, is_result=True)
    # A union that could not be read back can still be written, so each member is described by itself.
    members = get_args(plain) if get_origin(plain) in (Union, UnionType) else (plain,)
    unwritable: list[type] = []
    with suppress(TypeError):
        schemas, shared = msgspec.json.schema_components(members, schema_hook=partial(_opaque, unwritable))
        if not unwritable:
            schema = {"anyOf": list(schemas)} if len(schemas) > 1 else schemas[0]
            return _finished(schema | ({"$defs": shared} if shared else {}), hint, is_result=True)
    if unwritable:
        raise TypeError(f"a {unwritable[0].__name__} is none; return text, a dict or a dataclass")
    return True


def _opaque(unwritable: list[type], hint: type) -> JsonObject:
    cls = get_origin(hint) or hint
    is_open = cls is object or inspect.isabstract(cls) or getattr(cls, "_is_protocol", False)
    if not is_open and not issubclass(cls, _ALWAYS_WRITTEN):
        unwritable.append(cls)
    return {"title": cls.__name__}


def _finished(schema: JsonObject, hint: Any, is_result: bool) -> JsonObject | bool:
    flags = {
        part.__name__ for part in parts_of(hint) if isinstance(part, type) and issubclass(part, enum.Flag)
    }
    finished: JsonObject = _as_sent(schema, is_result, flags)
    notes = hint.__metadata__ if get_origin(hint) is Annotated else ()
    for description in (note for note in notes if isinstance(note, str)):
        finished.setdefault("description", description)
    return finished or True


def _as_sent(schema: Any, is_result: bool, flags: set[str]) -> Any:
    """Corrects a library's schema where it differs from what the SDK writes and reads."""
    correct = partial(_as_sent, is_result=is_result, flags=flags)
    if isinstance(schema, list):
        return list(map(correct, schema))
    if not isinstance(schema, dict):
        return schema
    schema = {key: rule for key, rule in schema.items() if not (is_result and key in _FOR_READING)}
    for keyword, rule in schema.items():
        if keyword in _HOLD_NAMES:
            schema[keyword] = {name: correct(member) for name, member in rule.items()}
        elif keyword not in _HOLD_VALUES:
            schema[keyword] = correct(rule)
    match schema:
        case {"format": "decimal"}:  # numbers travel exactly, so they need not be text
            return schema | {"type": "number" if is_result else ["number", "string"]}
        case {"format": "duration"}:
            del schema["format"]
            return schema if is_result else schema | {"pattern": _DURATION}
        case {"enum": _, "title": str(title)} if title in flags:  # its members combine
            del schema["enum"]
            return schema | {"type": "integer"}
        case {"properties": _} if not is_result and "additionalProperties" not in schema:
            return schema | {DROPS_OTHERS: True}
        # `T | None` as one schema, so that a wrong value is told what is wrong and not just "anyOf".
        case {"anyOf": [{"type": str(kind)} as only, {"type": "null"}]} if (
            not {"enum", "const"} & only.keys()
        ):
            del schema["anyOf"]
            return schema | only | {"type": [kind, "null"]}
    return schema


def _with_whole_numbers(value: Json, wanted: Type) -> Json:
    """JSON Schema counts 2.0 as an integer, so the engine lets it through to an `int`."""
    if isinstance(value, dict):
        return {name: _with_whole_numbers(member, wanted.child(name)) for name, member in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item, wanted.child(index)) for index, item in enumerate(value)]
    if isinstance(value, float | Decimal) and "integer" in wanted.kinds and "number" not in wanted.kinds:
        return int(value) if -1e308 < value < 1e308 and value == int(value) else value
    return value
