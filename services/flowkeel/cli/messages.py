"""The API's messages as the JSON that `--json` prints.

Keys are camelCase, enums are the words that events use, times are RFC 3339, and a `*_json` field is the
value that it holds, digit for digit. Every key is always there: null when it has no value.
"""

from functools import cache
from typing import Any

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from msgspec import Raw

from flowkeel.wire import enums


def as_json(message: Message) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        key = _key(field)
        value = getattr(message, field.name)
        if field.is_repeated:
            document[key] = [_value(field, item) for item in value]
        elif field.has_presence and not message.HasField(field.name):
            document[key] = None
        else:
            document[key] = _value(field, value)
    return document


def _key(field: Any) -> str:
    return str(field.json_name).removesuffix("Json")


def _value(field: Any, value: Any) -> Any:
    if isinstance(value, Timestamp):
        return value.ToJsonString()
    if isinstance(value, Message):
        return as_json(value)
    if field.enum_type is not None:
        return _words(field.enum_type).get(value)
    if value == "":
        return None
    if field.name.endswith("_json"):
        # JSON holds line breaks only between tokens, and a document must stay on one line.
        return Raw(value.replace("\n", " ").replace("\r", " "))
    return value


@cache
def _words(enum_type: Any) -> dict[int, str]:
    return enums.Words(EnumTypeWrapper(enum_type)).word
