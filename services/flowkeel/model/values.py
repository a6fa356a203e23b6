"""Users' JSON values: exact decoding, encoding, equality, and the difference between absent and null."""

import enum
from decimal import Decimal
from typing import Any, Final

import msgspec

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import Limits, exceeded
from flowkeel.model.numbers import as_decimal, native_number, number_json
from flowkeel.model.numbers import exact_number as exact_number

Json = Any
JsonObject = dict[str, Any]


class Absent(enum.Enum):
    ABSENT = enum.auto()


ABSENT: Final = Absent.ABSENT

_MOST_GROWTH: Final = 24  # of JSON text, when numbers such as 1e-99 are written in full
_ONE_KIND_OF_BRACKET: Final = bytes.maketrans(b"{}", b"[]")
_NO_BRACKET_OR_QUOTE: Final = bytes(byte for byte in range(256) if byte not in b'[]{}"')


def _written(number: Decimal) -> msgspec.Raw | None:
    return msgspec.Raw(number_json(number)) if number.is_finite() else None  # as msgspec writes such a float


def _by_value(number: Decimal) -> float | msgspec.Raw:
    shortest = native_number(str(number))
    return shortest if isinstance(shortest, float) else msgspec.Raw(str(number))


def _by_value_and_scale(number: Decimal) -> float | msgspec.Raw:
    shortest = _by_value(number)
    is_same = isinstance(shortest, float) and decode(encode(shortest)).same_quantum(number)
    return shortest if is_same else msgspec.Raw(str(number))


encode: Final = msgspec.json.Encoder(decimal_format=_written).encode
# These two are hashed, and the hashes are stored, so their bytes must never change.
# The first gives 19.90 as 19.9. The second tells them apart.
encode_canonical: Final = msgspec.json.Encoder(decimal_format=_by_value, order="sorted").encode
encode_canonical_scaled: Final = msgspec.json.Encoder(
    decimal_format=_by_value_and_scale, order="sorted"
).encode
decode: Final = msgspec.json.Decoder(float_hook=exact_number).decode
# For users' Python, which expects a float wherever one keeps the number's value.
decode_native: Final = msgspec.json.Decoder(float_hook=native_number).decode


def native(value: Json) -> Json:
    """A decoded value as `decode_native` gives it."""
    return decode_native(encode(value))


def by_value(value: Json) -> Json:
    """One spelling for all values that are equal, as 1, 1.0 and 1.00 are, so that it can be hashed."""
    return _whole(native(value))


def _whole(value: Json) -> Json:
    if isinstance(value, list):
        return list(map(_whole, value))
    if isinstance(value, dict):
        return {name: _whole(member) for name, member in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def value_of(outputs: JsonObject) -> Json:
    """A node's value: its `output` when that is its only output, and otherwise all its outputs."""
    return outputs["output"] if len(outputs) == 1 and "output" in outputs else outputs


def to_text(value: Json) -> str:
    return encode(value).decode()


def admit(text: str, what: str, limits: Limits) -> Json:
    """Decode JSON text from outside, or refuse it naming `what` and the cause."""
    data = text.encode()
    size = len(data)
    if size > limits.value_bytes:
        raise exceeded(what, "value_bytes", limits.value_bytes, size)
    try:
        value = decode(data)
    except RecursionError:
        raise exceeded(what, "value_depth", limits.value_depth) from None
    except (msgspec.DecodeError, ArithmeticError) as error:
        raise FlowkeelError("validation_error", f"{what}: expected JSON, but {error}") from None
    if size * _MOST_GROWTH > limits.value_bytes and (b"e-" in data or b"E-" in data):
        encode_within(value, what, limits)
    elif size > 2 * limits.value_depth:
        _check_depth(data, what, limits)
    return value


def encode_within(value: Json, what: str, limits: Limits) -> str:
    """Encode a value that the engine computed, or refuse it for its size or depth."""
    data = encode(value)
    if len(data) > limits.value_bytes:
        raise exceeded(what, "value_bytes", limits.value_bytes, len(data))
    if len(data) > 2 * limits.value_depth:
        _check_depth(data, what, limits)
    return data.decode()


def _check_depth(data: bytes, what: str, limits: Limits) -> None:
    """On the text's brackets alone, since walking the value would cost more than decoding it."""
    brackets = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    brackets = brackets.translate(_ONE_KIND_OF_BRACKET, _NO_BRACKET_OR_QUOTE).replace(b'""', b"")
    brackets = b"".join(brackets.split(b'"')[::2])
    for _ in range(limits.value_depth):
        if not (brackets := brackets.replace(b"[]", b"")):  # each pass takes off the innermost level
            return
    raise exceeded(what, "value_depth", limits.value_depth)


def json_equal(left: Json, right: Json) -> bool:
    """Equality as JSON has it: 1 equals 1.0, member order is irrelevant, and true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(left[key], right[key]) for key in left)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    if isinstance(left, float | Decimal) and isinstance(right, float | Decimal):
        return as_decimal(left) == as_decimal(right)
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)
