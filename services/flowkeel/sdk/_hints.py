"""What a type hint holds: its markers, and any part that would not arrive as it was sent."""

import enum
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import date, time, timedelta
from decimal import Decimal
from importlib import import_module
from types import ModuleType, UnionType
from typing import Annotated, Any, Final, Literal, TypeVar, Union, get_args, get_origin, get_type_hints
from uuid import UUID

import msgspec

from flowkeel.expressions.schema_types import outputs_from
from flowkeel.model.values import Json

T = TypeVar("T")

_TEXT: Final = (str, bytes, bytearray, UUID, date, time, timedelta)
_KEYS: Final = (*_TEXT, int, float, Decimal, enum.Enum)
_ARRAYS: Final = (list, tuple, set, frozenset)


class Marker(enum.Enum):
    SKIP_IF_MISSING = enum.auto()
    SENSITIVE = enum.auto()


SkipIfMissing = Annotated[T, Marker.SKIP_IF_MISSING]
"""A required parameter whose absence skips the node in place of failing it."""

Sensitive = Annotated[T, Marker.SENSITIVE]
"""A parameter or an output that holds sensitive values, which are masked wherever the run is shown."""


def pydantic_support() -> ModuleType | None:
    """Pydantic is optional. A program that has not imported it has no models."""
    return import_module("flowkeel.sdk._pydantic") if "pydantic" in sys.modules else None


def parts_of(hint: Any, *, fields: bool = True) -> Iterator[Any]:
    """The hint and all that it holds at any depth, annotations included, and with `fields` those too."""
    pending, seen = [hint], set()
    while pending:
        yield (part := pending.pop())
        pending += get_args(part)
        owner = get_origin(part) or part
        if id(owner) in seen:
            continue
        seen.add(id(owner))
        if not isinstance(owner, type):
            pending += _aliased(owner)
        elif fields:
            pending += _fields_of(owner).values()


def _fields_of(cls: type) -> dict[str, Any]:
    """Each field's hint, by the name that it is written under."""
    if (support := pydantic_support()) and support.is_model(cls):
        return dict(support.field_hints(cls))
    hints = get_type_hints(cls, include_extras=True)
    if issubclass(cls, msgspec.Struct):
        return {field.encode_name: hints[field.name] for field in msgspec.structs.fields(cls)}
    return hints


def _aliased(hint: Any) -> list[Any]:
    """What a `NewType` or a `type` statement stands for."""
    return [getattr(hint, name) for name in ("__supertype__", "__value__") if hasattr(hint, name)]


def markers_of(hint: Any) -> set[Marker]:
    """A sensitive part, at any depth or in any field, makes the whole parameter sensitive."""
    markers = {part for part in parts_of(hint, fields=False) if isinstance(part, Marker)}
    support = pydantic_support()
    if any(part is Marker.SENSITIVE or (support and support.is_secret(part)) for part in parts_of(hint)):
        markers.add(Marker.SENSITIVE)
    return markers


def sensitive_ports(hint: Any, schema: Json) -> tuple[str, ...]:
    """The ports that a result's hint marks. Raises TypeError if a marked part has no name."""
    if Marker.SENSITIVE not in markers_of(hint):
        return ()
    ports, marked = outputs_from(schema).names(), []
    if Marker.SENSITIVE not in parts_of(hint, fields=False):
        fields = (field for cls in classes_of([hint]) for field in _fields_of(cls).items())
        marked = [name for name, field in fields if name in ports and Marker.SENSITIVE in markers_of(field)]
    if not ports:
        raise TypeError("only a named output can be Sensitive; return a dataclass or a TypedDict")
    return tuple(dict.fromkeys(marked or ports))


def bare(hint: Any) -> Any:
    """The hint without annotations that say nothing about its values."""
    if get_origin(hint) is Annotated and all(isinstance(note, str | Marker) for note in hint.__metadata__):
        hint = hint.__origin__
    return Any if hint is object else hint


def check_writable(hint: Any) -> None:
    """Raises TypeError for a mapping whose keys cannot be written as text."""
    for key in classes_of(elements_in(hint, Mapping)):
        if key is bool or not (issubclass(key, _KEYS) or key is object):
            raise TypeError(f"a {key.__name__} cannot be an object's key; use a list of pairs")


def check_round_trip(hint: Any) -> None:
    """Raises TypeError for a hint that has values which would arrive as others, or not at all."""
    check_writable(hint)
    for keys in elements_in(hint, Mapping):
        _check_distinct(classes_of([keys]), "keys")
    for item in classes_of(elements_in(hint, Set)):
        if item.__hash__ is None:
            raise TypeError(f"a set cannot hold a {item.__name__}, which has no hash; use a list")
    for members in unions_in(hint):
        classes = classes_of(members)
        _check_distinct([each for each in classes if _travels_as(each, _TEXT)], "text")
        _check_distinct([each for each in classes if issubclass(each, _ARRAYS)], "lists")
        if Decimal in classes:  # a whole one that arrives as a plain `int` still has its value
            others = classes_of(member for member in members if bare(member) not in (int, bool))
            _check_distinct([each for each in others if _travels_as(each, (int, float, Decimal))], "numbers")


def unions_in(hint: Any) -> Iterator[tuple[Any, ...]]:
    return (get_args(part) for part in parts_of(hint) if get_origin(part) in (Union, UnionType))


def _check_distinct(classes: list[type], written_as: str) -> None:
    if len(classes) > 1:
        names = " and ".join(each.__name__ for each in classes)
        raise TypeError(f"{names} both travel as {written_as} and could not be told apart; keep one")


def _travels_as(cls: type, bases: tuple[type, ...]) -> bool:
    if issubclass(cls, enum.Enum):
        return any(isinstance(member.value, bases) for member in cls)
    return issubclass(cls, bases)


def elements_in(hint: Any, container: type) -> Iterator[Any]:
    """The hint of each set's items, or of each mapping's keys, at any depth."""
    for part in parts_of(hint):
        if isinstance(origin := get_origin(part), type) and issubclass(origin, container):
            yield from get_args(part)[:1]


def classes_of(hints: Iterable[Any]) -> list[type]:
    """The classes that values of these hints have, as far as they are known."""
    found: list[type] = []
    for hint in hints:
        origin, arguments = get_origin(hint), get_args(hint)
        if origin is Literal:
            found += map(type, arguments)
        elif origin in (Union, UnionType, Annotated):
            found += classes_of(arguments[:1] if origin is Annotated else arguments)
        elif not isinstance(owner := origin or hint, type):
            found += classes_of(_aliased(owner))
        elif owner is not Any and owner is not msgspec.UnsetType:
            found.append(owner)
    return list(dict.fromkeys(found))
