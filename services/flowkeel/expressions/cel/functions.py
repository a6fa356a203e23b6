"""CEL's functions and methods, by name and by the types of their arguments."""

import re
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, Final

from flowkeel.expressions.cel import arithmetic, times
from flowkeel.expressions.cel.arithmetic import parse_decimal, to_decimal, truncate, unreadable, with_point
from flowkeel.expressions.cel.budget import Fault, Meter
from flowkeel.expressions.cel.kinds import NUMBERS, TYPE_NAMES, Duration, Timestamp, Type, mismatch
from flowkeel.expressions.cel.tokens import ExpressionError
from flowkeel.expressions.patterns import matches
from flowkeel.model.numbers import number_text

Function = Callable[..., Any]

_BOOLEANS: Final = {
    **dict.fromkeys(("1", "t", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "false", "False", "FALSE"), False),
}
_INTEGER: Final = re.compile(r"\s*+[+-]?\d++\s*+", re.ASCII)
_LINEAR_SEARCH_CHARS: Final = 30_000  # in shorter text Python's search can be quadratic

_OVERLOADS: Final[dict[str, dict[tuple[type, ...], Function]]] = {}


def function_named(name: str) -> Function:
    """It takes the meter, then the arguments. A method's target is the first of those."""
    overloads = _OVERLOADS[name]

    def call(meter: Meter, *arguments: Any) -> Any:
        if (function := overloads.get(tuple(map(type, arguments)))) is None:
            raise mismatch(name, *arguments)
        return function(meter, *arguments)

    return call


def _define(name: str, function: Function, *parameters: type | frozenset[type]) -> None:
    choices = [[kinds] if isinstance(kinds, type) else kinds for kinds in parameters]
    _OVERLOADS.setdefault(name, {}).update(dict.fromkeys(product(*choices), function))


def _same(meter: Meter, value: Any) -> Any:
    return value


def _parse_bool(meter: Meter, text: str) -> bool:
    if text not in _BOOLEANS:
        raise unreadable()
    return _BOOLEANS[text]


def _parse_int(meter: Meter, text: str) -> int:
    number = parse_decimal(meter, text)
    if not _INTEGER.fullmatch(text):
        raise unreadable()
    return truncate(meter, number)


def _number_text(meter: Meter, number: Any) -> str:
    text = number_text(to_decimal(meter, number))
    meter.spend(3 + len(text) // 8)
    return text


def _matches(meter: Meter, text: str, pattern: str) -> bool:
    try:
        return matches(meter, text, pattern)
    except ExpressionError as error:
        raise Fault(error.message) from None


def _spend_on_search(meter: Meter, text: str, wanted: str) -> None:
    passes = 2 + (min(len(wanted), len(text)) // 2 if len(text) < _LINEAR_SEARCH_CHARS else 0)
    meter.spend_chars(len(text) * passes + len(wanted))


def _contains(meter: Meter, text: str, wanted: str) -> bool:
    _spend_on_search(meter, text, wanted)
    return wanted in text


def _has_end(test: Callable[[str, str], bool], meter: Meter, text: str, end: str) -> bool:
    meter.spend_chars(len(end))
    return test(text, end)


def _split(meter: Meter, text: str, separator: str) -> list[str]:
    _spend_on_search(meter, text, separator)
    meter.spend(5 + text.count(separator))
    return text.split(separator) if separator else list(text)


def _join(meter: Meter, texts: list[Any], separator: str = "") -> str:
    meter.spend(10 + 2 * len(texts))
    if not set(map(type, texts)) <= {str}:
        raise Fault("expected only strings in `join`, found something else")
    meter.spend_on_copy(sum(map(len, texts)) + len(texts) * len(separator), separator, *texts)
    return separator.join(texts)


def _replace(meter: Meter, text: str, old: str, new: str) -> str:
    _spend_on_search(meter, text, old)
    meter.spend_on_copy(len(text) + text.count(old) * (len(new) + 8), text, new)
    return text.replace(old, new)


def _rewritten(rewrite: Callable[[str], str], meter: Meter, text: str) -> str:
    meter.spend_on_copy(2 * len(text), text)
    return rewrite(text)


def _timestamp_part(part: Function, meter: Meter, timestamp: Timestamp, zone: str = "") -> Any:
    return part(times.moment_in(meter, timestamp, zone))


def _duration_part(part: Callable[[int], int], meter: Meter, duration: Duration) -> int:
    return part(duration.nanos) if duration.nanos >= 0 else -part(-duration.nanos)


_ANY: Final = frozenset(TYPE_NAMES)

_define("dyn", _same, _ANY)
_define("type", lambda meter, value: Type(TYPE_NAMES[type(value)]), _ANY)
_define("size", lambda meter, value: len(value), frozenset({str, list, dict}))

_define("bool", _same, bool)
_define("bool", _parse_bool, str)
_define("int", truncate, NUMBERS)
_define("int", lambda meter, value: int(value), frozenset({int, bool}))
_define("int", _parse_int, str)
_define("int", lambda meter, timestamp: timestamp.nanos // times.SECOND, Timestamp)
_define("decimal", to_decimal, NUMBERS)
_define("decimal", parse_decimal, str)
_define("double", lambda meter, number: with_point(to_decimal(meter, number)), NUMBERS)
_define("double", lambda meter, text: with_point(parse_decimal(meter, text)), str)
_define("string", _same, str)
_define("string", _number_text, NUMBERS)
_define("string", lambda meter, value: "true" if value else "false", bool)
_define("string", times.timestamp_text, Timestamp)
_define("string", times.duration_text, Duration)

_define("round", arithmetic.rounded, NUMBERS)
_define("round", arithmetic.rounded, NUMBERS, int)
_define("sum", arithmetic.total, list)

_define("matches", _matches, str, str)
_define("contains", _contains, str, str)
_define("startsWith", partial(_has_end, str.startswith), str, str)
_define("endsWith", partial(_has_end, str.endswith), str, str)
_define("split", _split, str, str)
_define("join", _join, list)
_define("join", _join, list, str)
_define("replace", _replace, str, str, str)
_define("trim", partial(_rewritten, str.strip), str)
_define("lowerAscii", partial(_rewritten, lambda text: text.encode().lower().decode()), str)
_define("upperAscii", partial(_rewritten, lambda text: text.encode().upper().decode()), str)

_define("timestamp", _same, Timestamp)
_define("timestamp", times.parse_timestamp, str)
_define("timestamp", lambda meter, seconds: times.timestamp_at(seconds * times.SECOND), int)
_define("duration", _same, Duration)
_define("duration", times.parse_duration, str)
for _name, _of_moment in times.TIMESTAMP_PARTS.items():
    _define(_name, partial(_timestamp_part, _of_moment), Timestamp)
    _define(_name, partial(_timestamp_part, _of_moment), Timestamp, str)
for _name, _of_nanos in times.DURATION_PARTS.items():
    _define(_name, partial(_duration_part, _of_nanos), Duration)
