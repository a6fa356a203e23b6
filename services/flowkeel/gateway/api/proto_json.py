"""Protobuf messages as plain JSON. Unlike ProtoJSON, it has words for enums and values for `*_json` fields.

Each message gets a Struct, made from its descriptor, which checks requests and gives OpenAPI its schema.
"""

from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Annotated, Any, Final, Literal, NamedTuple

import msgspec
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.timestamp_pb2 import Timestamp
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from flowkeel.model.envelope import iso_time
from flowkeel.wire.enums import Words

Uint32 = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Uint64 = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Value = Raw | UnsetType  # any JSON value, still encoded, that may be left out

_INLINED: Final = "flowkeel.v1.ActionContext"  # its fields stand beside those of the request that holds it
_SCALARS: Final[dict[int, Any]] = {
    FieldDescriptor.TYPE_STRING: str,
    FieldDescriptor.TYPE_BOOL: bool,
    FieldDescriptor.TYPE_UINT32: Uint32,
    FieldDescriptor.TYPE_UINT64: Uint64,
    FieldDescriptor.TYPE_INT64: int,
}


class _Kind(NamedTuple):
    """How one value of a field is typed, read from a message, and written to one."""

    hint: Any
    read: Callable[[Any], Any]
    write: Callable[[Any], Any]


def moment(stamp: Timestamp) -> str:
    return iso_time(stamp.ToMilliseconds())


def raw(text: str) -> Value:
    return Raw(text) if text else UNSET


def text_of(value: Raw) -> str:
    return str(value, "utf-8")


@cache
def shape_of(descriptor: Any, without: frozenset[str] = frozenset()) -> type[Struct]:
    """`without` names fields that the path gives."""
    members: list[Any] = []
    for name, field, kind in _members(descriptor):
        if name in without:
            continue
        if field.is_repeated:
            members.append((name, list[kind.hint], msgspec.field(default_factory=list)))  # type: ignore[name-defined]
        else:
            members.append((name, kind.hint | UnsetType, UNSET))
    name = descriptor.full_name.removeprefix("flowkeel.").replace(".", "_")
    return msgspec.defstruct(name, members, rename="camel", forbid_unknown_fields=True)


def member_names(descriptor: Any) -> set[str]:
    return {name for name, _, _ in _members(descriptor)}


def to_json(message: Message) -> dict[str, Any]:
    """Numbers, flags and lists are always there. Empty text and what is unset are left out."""
    members = {}
    for key, name, repeated, optional, read in _readers(message.DESCRIPTOR):
        value = getattr(message, name)
        if repeated:
            members[key] = [read(item) for item in value]
        elif (message.HasField(name) if optional else value != "") and (shown := read(value)) is not None:
            members[key] = shown
    return members


def to_message(descriptor: Any, members: dict[str, Any]) -> Any:
    """`members` is a Struct of `shape_of(descriptor)`, as a dict."""
    values: dict[str, Any] = {}
    for name, field, kind in _members(descriptor):
        value = members.get(name, UNSET)
        if value is not UNSET:
            inlined = field.containing_type is not descriptor
            holder = values.setdefault("context", {}) if inlined else values
            holder[field.name] = list(map(kind.write, value)) if field.is_repeated else kind.write(value)
    return GetMessageClass(descriptor)(**values)


@cache
def _members(descriptor: Any) -> list[tuple[str, Any, _Kind]]:
    members = []
    for field in descriptor.fields:
        if field.message_type and field.message_type.full_name == _INLINED:
            members += _members(field.message_type)
        else:
            members.append((field.name.removesuffix("_json"), field, _kind(field)))
    return members


@cache
def _readers(descriptor: Any) -> list[tuple[str, str, bool, bool, Callable[[Any], Any]]]:
    keys = shape_of(descriptor).__struct_encode_fields__
    return [
        (key, field.name, field.is_repeated, field.has_presence, kind.read)
        for key, (_, field, kind) in zip(keys, _members(descriptor), strict=True)
    ]


def _kind(field: Any) -> _Kind:
    inner = field.message_type
    if field.name.endswith("_json"):
        return _Kind(Raw, Raw, text_of)
    if field.enum_type:
        words = Words(EnumTypeWrapper(field.enum_type))
        return _Kind(Literal[tuple(words.number)], words.word.get, words.number.get)
    if inner is Timestamp.DESCRIPTOR:
        return _Kind(Annotated[datetime, Meta(tz=True)], moment, _stamp)
    if inner:
        return _Kind(shape_of(inner), to_json, lambda given: to_message(inner, msgspec.structs.asdict(given)))
    return _Kind(_SCALARS[field.type], _same, _same)


def _stamp(time: datetime) -> Timestamp:
    return Timestamp(seconds=int(time.replace(microsecond=0).timestamp()), nanos=time.microsecond * 1000)


def _same(value: Any) -> Any:
    return value
