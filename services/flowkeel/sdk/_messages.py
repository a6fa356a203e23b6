"""Between protobuf messages and the SDK's types, whose fields have the same names less any `_json`."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.values import decode, decode_native
from flowkeel.sdk._results import Page, RunResult
from flowkeel.v1 import common_pb2, run_pb2
from flowkeel.wire import enums

Shape = TypeVar("Shape")
_Decode = Callable[[str], Any]


class Reader:
    """With `decimals`, a JSON number with a fraction is a Decimal even where a float would hold it."""

    def __init__(self, decimals: bool) -> None:
        self.decode = decode if decimals else decode_native

    def one(self, shape: type[Shape], message: Message) -> Shape:
        return _read(self.decode, shape, message)

    def all(self, shape: type[Shape], messages: Iterable[Message]) -> list[Shape]:
        return [self.one(shape, message) for message in messages]

    def page(self, shape: type[Shape], messages: Iterable[Message], next_page_token: str) -> Page[Shape]:
        return Page(self.all(shape, messages), next_page_token or None)

    def result(self, result: run_pb2.RunResult) -> RunResult:
        """The same as `one(RunResult, result)`, spelled out for speed since every run ends here."""
        return RunResult(
            result.run_id,
            enums.RUN_STATUS.word[result.status],
            self.decode(result.outputs_json or "{}"),
            _read_failure(self.decode, result.error) if result.HasField("error") else None,
            result.failed_node_id or None,
            enums.COMPENSATION_STATUS.word.get(result.compensation_status, "none"),
            result.skipped_terminals[:],
        )


def enum_number(words: enums.Words, word: str | None, what: str) -> Any:
    if word is not None and word not in words.number:
        expected = ", ".join(words.number)
        raise FlowkeelError("validation_error", f"{what}: expected one of {expected}, found {word!r}")
    return None if word is None else words.number[word]


def timestamp_of(moment: datetime | None) -> Timestamp | None:
    """A naive datetime is local time, as it is throughout Python."""
    if moment is None:
        return None
    stamp = Timestamp()
    stamp.FromDatetime(moment.astimezone(UTC))
    return stamp


def _read(decode: _Decode, shape: type[Shape], message: Message) -> Shape:
    key: type = shape
    return shape(*[field(message) for field in _field_readers(decode, key, message.DESCRIPTOR)])


def _read_failure(decode: _Decode, error: common_pb2.Error) -> Failure:
    details = decode(error.details_json) if error.details_json else None
    return Failure(error.code, error.message, details, error.retryable)


@cache
def _field_readers(decode: _Decode, shape: type, descriptor: Any) -> list[Callable[[Message], Any]]:
    fields = descriptor.fields_by_name
    return [
        _field_reader(decode, fields.get(name) or fields[f"{name}_json"], hint)
        for name, hint in get_type_hints(shape).items()
    ]


def _field_reader(decode: _Decode, field: Any, hint: Any) -> Callable[[Message], Any]:
    name = field.name
    optional = get_origin(hint) is UnionType and NoneType in get_args(hint)
    convert = _converter(decode, field, get_args(hint)[0] if optional or field.is_repeated else hint)
    if field.is_repeated:
        return lambda message: [convert(item) for item in getattr(message, name)]
    if optional and field.has_presence:
        return lambda message: convert(getattr(message, name)) if message.HasField(name) else None
    if optional:
        return lambda message: convert(value) if (value := getattr(message, name)) else None
    return lambda message: convert(getattr(message, name))


def _converter(decode: _Decode, field: Any, hint: Any) -> Callable[[Any], Any]:
    if field.enum_type is not None:
        words = enums.Words(EnumTypeWrapper(field.enum_type)).word
        return lambda number: words.get(number, "unknown")
    if field.name.endswith("_json"):
        return lambda text: decode(text or "{}")
    if hint is datetime:
        return lambda stamp: stamp.ToDatetime(UTC)
    if hint is Failure:
        return partial(_read_failure, decode)
    if field.message_type is not None:
        return partial(_read, decode, hint)
    return lambda value: value
