"""Converts the compensation service's messages to and from the model's classes of the same names."""

from collections.abc import Callable
from functools import cache
from typing import Any, Final

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper

from flowkeel.model import compensation
from flowkeel.v1 import compensation_decisions_pb2
from flowkeel.wire.enums import Words

_Convert = Callable[[Any], Any]
_MESSAGES: Final = vars(compensation_decisions_pb2)
_CLASSES: Final = vars(compensation)


def to_message(value: Any) -> Any:
    message_class = _MESSAGES[type(value).__name__]
    return message_class(
        **{
            name: write(member)
            for name, _, write, _ in _fields(message_class.DESCRIPTOR)
            if (member := getattr(value, name)) is not None
        }
    )


def from_message(message: Any) -> Any:
    members = {
        name: None if is_optional and not message.HasField(name) else read(getattr(message, name))
        for name, is_optional, _, read in _fields(message.DESCRIPTOR)
    }
    return _CLASSES[type(message).__name__](**members)


@cache
def _fields(descriptor: Any) -> list[tuple[str, bool, _Convert, _Convert]]:
    """Each field's name, whether it may be absent, and how it is written and read."""
    return [(each.name, each.has_presence, *_converters(each)) for each in descriptor.fields]


def _converters(field: Any) -> tuple[_Convert, _Convert]:
    if field.enum_type:  # the model's empty word is the unspecified value
        words = Words(EnumTypeWrapper(field.enum_type))
        return (words.number | {"": 0}).__getitem__, (words.word | {0: ""}).__getitem__
    if not field.message_type:
        return (list, list) if field.is_repeated else (lambda same: same, lambda same: same)
    if field.is_repeated:
        return lambda each: map(to_message, each), lambda each: list(map(from_message, each))
    return to_message, from_message
