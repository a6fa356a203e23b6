"""What CEL's operators do to values of any type. Each pays for work that grows with its operands."""

import operator
from collections.abc import Callable
from typing import Any, Final

from flowkeel.expressions.cel import arithmetic, times
from flowkeel.expressions.cel.arithmetic import Operation, to_decimal, whole_if_equal
from flowkeel.expressions.cel.budget import CHARS_PER_STEP, Fault, Meter
from flowkeel.expressions.cel.kinds import NUMBERS, TYPE_NAMES, BoolKey, Duration, Timestamp, mismatch
from flowkeel.expressions.lookups import child_of
from flowkeel.model.values import ABSENT

_ORDERED: Final = frozenset({int, bool, Timestamp, Duration})
_ELEMENTS_COPIED_PER_STEP: Final = 4


def equal(meter: Meter, left: Any, right: Any) -> bool:
    kind = type(left)
    if kind is type(right):
        if kind is str:
            if len(left) > CHARS_PER_STEP:
                meter.spend_chars(min(len(left), len(right)))
            return left == right  # type: ignore[no-any-return]
        if kind is int:
            return left == right  # type: ignore[no-any-return]
        if kind is list or kind is dict:
            return len(left) == len(right) and _equal_members(meter, left, right)
    meter.spend(2)
    if kind in NUMBERS and type(right) in NUMBERS:
        return to_decimal(meter, left) == to_decimal(meter, right)
    return kind is type(right) and left == right


def _equal_members(meter: Meter, left: Any, right: Any) -> bool:
    meter.spend(6)
    if type(left) is dict:
        _spend_on_keys(meter, left)
        pairs: Any = ((member, right.get(key, ABSENT)) for key, member in left.items())
    else:
        pairs = zip(left, right, strict=True)
    for ours, theirs in pairs:
        meter.spend(3)
        if not equal(meter, ours, theirs):
            return False
    return True


def _ordering(symbol: str, holds: Callable[[Any, Any], bool]) -> Operation:
    def compare(meter: Meter, left: Any, right: Any) -> bool:
        kind = type(left)
        if kind is type(right) and kind in _ORDERED:
            return holds(left, right)
        if kind in NUMBERS and type(right) in NUMBERS:
            meter.spend(2)
            return holds(to_decimal(meter, left), to_decimal(meter, right))
        if kind is str and type(right) is str:
            meter.spend(1 + min(len(left), len(right)) // 16)
            return holds(*times.as_times(meter, left, right))
        raise mismatch(symbol, left, right)

    return compare


def _add(meter: Meter, left: Any, right: Any) -> Any:
    kind = type(left)
    if kind in NUMBERS:
        return arithmetic.add(meter, left, right)
    if kind is str and type(right) is str:
        meter.spend(5)
        meter.spend_on_copy(len(left) + len(right), left, right)
    elif kind is list and type(right) is list:
        meter.spend(1 + (len(left) + len(right)) // _ELEMENTS_COPIED_PER_STEP)
    else:
        return _time_sum(meter, "+", left, right)
    return left + right


def _subtract(meter: Meter, left: Any, right: Any) -> Any:
    if type(left) in NUMBERS:
        return arithmetic.subtract(meter, left, right)
    return _time_sum(meter, "-", left, right)


def _time_sum(meter: Meter, symbol: str, left: Any, right: Any) -> Any:
    if (result := times.SUMS.get((symbol, type(left), type(right)))) is None:
        raise mismatch(symbol, left, right)
    meter.spend(6)
    return result(left.nanos + right.nanos if symbol == "+" else left.nanos - right.nanos)


def _is_in(meter: Meter, wanted: Any, container: Any) -> bool:
    if type(container) is dict:
        return _key_to_find(meter, wanted) in container
    if type(container) is not list:
        raise Fault(f"expected a list or an object for `in`, found {TYPE_NAMES[type(container)]}")
    if type(wanted) is str:  # text equals nothing but text, so Python's own search will do
        meter.spend(1 + len(container) * (len(wanted) + 12) // CHARS_PER_STEP)
        return wanted in container
    for element in container:
        meter.spend(2)
        if equal(meter, wanted, element):
            return True
    return False


BINARY: Final[dict[str, Operation]] = {
    "==": equal,
    "!=": lambda meter, left, right: not equal(meter, left, right),
    "<": _ordering("<", operator.lt),
    "<=": _ordering("<=", operator.le),
    ">": _ordering(">", operator.gt),
    ">=": _ordering(">=", operator.ge),
    "in": _is_in,
    "+": _add,
    "-": _subtract,
    "*": arithmetic.multiply,
    "/": arithmetic.divide,
    "%": arithmetic.remainder,
}


def not_boolean(value: Any, operation: str) -> bool:
    """Raises. It is an expression so that generated code can use it as one."""
    raise Fault(f"expected true or false for `{operation}`, found {TYPE_NAMES[type(value)]}")


def _key(meter: Meter, key: Any) -> Any:
    if type(key) is str:
        meter.spend_chars(len(key))
    elif type(key) is bool:
        return BoolKey(key)
    elif type(key) is int:
        meter.spend(key.__sizeof__() // 16)
    else:
        raise Fault(f"expected a string as an object's key, found {TYPE_NAMES[type(key)]}")
    return key


def _key_to_find(meter: Meter, key: Any) -> Any:
    key = whole_if_equal(meter, key)
    return ABSENT if type(key) in NUMBERS and type(key) is not int else _key(meter, key)


def _spend_on_keys(meter: Meter, members: dict[Any, Any]) -> None:
    meter.spend(len(members) + sum(len(key) for key in members if type(key) is str) // CHARS_PER_STEP)


def object_of(meter: Meter, keys_and_members: list[Any]) -> dict[Any, Any]:
    meter.spend(16 + 2 * len(keys_and_members))
    keys = [_key(meter, key) for key in keys_and_members[::2]]
    members = dict(zip(keys, keys_and_members[1::2], strict=True))
    if len(members) < len(keys):
        raise Fault("expected distinct keys in an object, found one twice")
    return members


def index(meter: Meter, container: Any, key: Any, is_literal: bool) -> Any:
    """A key is named in a failure only if the author wrote it out."""
    meter.spend(3)
    if type(container) is dict:
        if (member := container.get(_key_to_find(meter, key), ABSENT)) is not ABSENT:
            return member
        if is_literal:
            raise Fault(f"expected an object with the key {key!r}, found one without it")
        raise Fault("expected a key that the object has, found another")
    if type(container) is not list:
        raise Fault(f"expected an object or a list to look into, found {TYPE_NAMES[type(container)]}")
    if type(position := whole_if_equal(meter, key)) is not int:
        raise Fault("expected a whole number as a list's index, found something else")
    if not 0 <= position < len(container):
        raise Fault("expected an index inside the list, found one outside it")
    return container[position]


def has(meter: Meter, value: Any, keys: list[Any]) -> bool:
    """False whichever step is missing."""
    for key in keys:
        meter.spend(4)
        if type(value) is dict and type(key) in (str, bool, *NUMBERS):
            value = value.get(_key_to_find(meter, key), ABSENT)
        elif type(value) is list and type(step := whole_if_equal(meter, key)) in (str, int):
            value = child_of(value, step)
        else:
            return False
    return value is not ABSENT


def sorted_keys(meter: Meter, members: dict[Any, Any]) -> list[Any]:
    meter.spend(5 + len(members) * len(members).bit_length() // 6)
    _spend_on_keys(meter, members)
    try:
        return sorted(members, key=str.__str__)
    except TypeError:
        meter.spend(10 + 10 * len(members))
        keys = (key.value if type(key) is BoolKey else key for key in members)
        return sorted(keys, key=lambda key: (type(key).__name__, key))


def visited(meter: Meter, values: Any) -> list[Any]:
    """What a macro goes through."""
    if type(values) is list:
        return values
    if type(values) is dict:
        return sorted_keys(meter, values)
    raise Fault(f"expected a list or an object for a macro, found {TYPE_NAMES[type(values)]}")
