"""What one type hint means for a parameter: its schema, its markers, and how a value becomes that type."""

import enum
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import msgspec

from flowkeel.model.values import Json

T = TypeVar("T")


class Marker(enum.Enum):
    SKIP_IF_MISSING = enum.auto()
    SENSITIVE = enum.auto()


SkipIfMissing = Annotated[T, Marker.SKIP_IF_MISSING]
"""A required parameter whose absence skips the node in place of failing it."""

Sensitive = Annotated[T, Marker.SENSITIVE]
"""A parameter that may receive sensitive values, which are masked wherever the run is shown."""


def markers_of(hint: Any) -> set[Marker]:
    """A sensitive part, at any depth or in any field, makes the whole parameter sensitive."""
    return set(_markers(hint, set()))


def _markers(hint: Any, seen: set[type]) -> Iterator[Marker]:
    if isinstance(hint, Marker):
        yield hint
    for argument in get_args(hint):
        yield from _markers(argument, seen)
    owner = get_origin(hint) or hint
    if isinstance(owner, type) and owner not in seen:
        seen.add(owner)
        for field in get_type_hints(owner, include_extras=True).values():
            yield from (marker for marker in _markers(field, seen) if marker is Marker.SENSITIVE)


def bare(hint: Any) -> Any:
    """The hint without annotations that say nothing about its values."""
    if get_origin(hint) is Annotated and not any(
        isinstance(note, msgspec.Meta) for note in hint.__metadata__
    ):
        hint = hint.__origin__
    return Any if hint is object else hint


def schema_of(hint: Any) -> dict[str, Any] | bool:
    """Raises TypeError for a type that JSON cannot describe."""
    schema: dict[str, Any] = _loosened(msgspec.json.schema(bare(hint)))
    notes = hint.__metadata__ if get_origin(hint) is Annotated else ()
    for description in (note for note in notes if isinstance(note, str)):
        schema.setdefault("description", description)
    return schema or True


def _loosened(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_loosened(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {keyword: _loosened(value) for keyword, value in schema.items()}
    if schema.get("format") == "decimal":  # numbers travel exactly, so they need not be text
        schema["type"] = ["number", "string"]
    match schema.get("anyOf"):
        # `T | None` as one schema, so that a wrong value is told what is wrong and not just "anyOf".
        case [{"type": str(kind)} as only, {"type": "null"}] if "enum" not in only:
            del schema["anyOf"]
            return schema | only | {"type": [kind, "null"]}
    return schema


def convert(value: Json, hint: Any) -> Any:
    """Raises msgspec.ValidationError."""
    try:
        return msgspec.convert(value, hint)
    except msgspec.ValidationError:
        return msgspec.convert(_with_whole_numbers(value), hint)


def _with_whole_numbers(value: Json) -> Json:
    """JSON Schema counts 2.0 as an integer, so the engine lets it through to an `int`."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    if isinstance(value, float | Decimal) and -1e308 < value < 1e308 and value == int(value):
        return int(value)
    return value
