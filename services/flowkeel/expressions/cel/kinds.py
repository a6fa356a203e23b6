"""The types of value that an expression can hold beyond JSON's, and the names of all of them."""

import enum
from decimal import Decimal
from typing import Any, Final

from msgspec import Struct

from flowkeel.expressions.cel.budget import Fault


class Timestamp(Struct, frozen=True, order=True):
    nanos: int  # since 1970


class Duration(Struct, frozen=True, order=True):
    nanos: int


class Type(Struct, frozen=True):
    name: str


class BoolKey(enum.Enum):
    """A boolean as an object's key. Python's own would be the same key as 0 or 1."""

    FALSE = False
    TRUE = True


NUMBERS: Final = frozenset({int, Decimal, float})
TYPE_NAMES: Final[dict[type, str]] = {
    type(None): "null_type",
    bool: "bool",
    int: "int",
    Decimal: "double",
    float: "double",
    str: "string",
    list: "list",
    dict: "map",
    Timestamp: "timestamp",
    Duration: "duration",
    Type: "type",
}


def mismatch(operation: str, *operands: Any) -> Fault:
    names = [TYPE_NAMES[type(operand)].removesuffix("_type") for operand in operands]
    advice = "; convert with string(), int() or decimal()" if len({*names} - {"null"}) > 1 else ""
    return Fault(f"expected types that `{operation}` takes, found {' and '.join(names)}{advice}")
