"""The functions that lowered CEL calls: those it lacks, and those it would run without a bound."""

import math
import operator
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import partial
from typing import Any, Final

from flowkeel.model.cel.budget import METER, VALUE_WEIGHT, Fault, weigh
from flowkeel.model.cel.tokens import INT64, ExpressionError
from flowkeel.model.limits import MIB
from flowkeel.model.lookups import child_of
from flowkeel.model.patterns import searcher
from flowkeel.model.values import ABSENT, Json

Number = int | float

_PATTERN_WEIGHT: Final = MIB
_PATTERN_CHARS_PER_PASS: Final = 16
_MAX_PLACES: Final = 15
_ROUNDING: Final = Context(prec=400, rounding=ROUND_HALF_UP)  # room for any double's digits


def _keep(value: Json) -> Json:
    METER.spend(weigh(value))
    return value


def _spend(slot: int) -> bool:
    METER.spend(METER.weights.get(slot, 0))
    return True


def _ordered(values: Json, macro: int, body_weight: int) -> Json:
    """A macro's range. A map's order differs between processes, so its keys are sorted."""
    METER.spend(weigh(values) + len(values) * body_weight)
    METER.results[macro] = []
    return sorted(values, key=lambda key: (type(key).__name__, key)) if isinstance(values, dict) else values


def _emit(value: Json, macro: int) -> bool:
    METER.results[macro].append(_keep(value))
    return True


def _holds(target_and_keys: list[Json]) -> bool:
    value, *keys = target_and_keys
    for key in keys:
        value = child_of(value, key) if isinstance(key, str | int) else ABSENT
    return value is not ABSENT


def _checked(number: Number) -> Number:
    if isinstance(number, int) and number not in INT64:
        raise Fault("expected an integer that fits 64 bits, found an overflow")
    if not math.isfinite(number):
        raise Fault("expected a finite number, found an overflow")
    return number


def _as_double(number: Number) -> float:
    if float(number) != number:
        raise Fault("expected an integer that a double holds exactly, found a larger one mixed with a double")
    return float(number)


def _arithmetic(operation: Callable[[Any, Any], Number], left: Number, right: Number) -> Number:
    if type(left) is not type(right):
        left, right = _as_double(left), _as_double(right)
    return _checked(operation(left, right))


def _add(left: Json, right: Json) -> Json:
    return _keep(left + right) if isinstance(left, str | list) else _arithmetic(operator.add, left, right)


def _quotient(left: Number, right: Number) -> Number:
    if right == 0:
        raise Fault("expected a divisor other than zero")
    if isinstance(left, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _remainder(left: Number, right: Number) -> Number:
    quotient = _quotient(left, right)
    return math.fmod(left, right) if isinstance(left, float) else left - right * quotient


def _sum(numbers: list[Json]) -> Number:
    kinds = set(map(type, numbers))
    if not kinds <= {int, float}:
        raise Fault("expected only numbers in `sum`, found something else")
    return _checked(math.fsum(map(_as_double, numbers)) if float in kinds else sum(numbers))


def _round(number: Number, places: int | None = None) -> Number:
    """Rounds the number as it is written, half away from zero, so 2.675 goes to 2.68."""
    if places is not None and not 0 <= places <= _MAX_PLACES:
        raise Fault(f"expected 0 to {_MAX_PLACES} places in `round`")
    rounded = _ROUNDING.quantize(Decimal(repr(_checked(number))), Decimal(1).scaleb(-(places or 0)))
    return _checked(int(rounded) if places is None or isinstance(number, int) else float(rounded))


def _matches(text: str, pattern: str) -> bool:
    if pattern not in METER.patterns:
        METER.patterns.add(pattern)
        METER.spend(_PATTERN_WEIGHT)
    METER.spend(len(text) * (len(pattern) // _PATTERN_CHARS_PER_PASS))
    try:
        return searcher(pattern)(text)
    except ExpressionError as error:
        raise Fault(error.message) from None


def _split(text: str, separator: str) -> list[str]:
    METER.spend(len(text) + text.count(separator) * VALUE_WEIGHT)
    return text.split(separator) if separator else list(text)


def _join(texts: list[Json], separator: str = "") -> str:
    if not all(isinstance(text, str) for text in texts):
        raise Fault("expected only strings in `join`, found something else")
    METER.spend(weigh(texts) + len(texts) * len(separator))
    return separator.join(texts)


def _replace(text: str, old: str, new: str) -> str:
    METER.spend(len(text) + text.count(old) * len(new))
    return text.replace(old, new)


_ANY: Final = ("INT", "STRING", "DOUBLE", "BOOL", "MAP", "LIST", "NULL", "TIMESTAMP", "DURATION")
_NUMBERS: Final = ("INT INT", "INT DOUBLE", "DOUBLE INT", "DOUBLE DOUBLE")

# Each function, with the CEL types of the arguments that it takes.
FUNCTIONS: Final[dict[str, tuple[Callable[..., Json], tuple[str, ...]]]] = {
    "keep": (_keep, _ANY),
    "emit": (_emit, tuple(f"{kind} INT" for kind in _ANY)),
    "emitted": (lambda _, macro: METER.results.pop(macro), ("BOOL INT",)),
    "spend": (_spend, ("INT",)),
    "ordered": (_ordered, ("LIST INT INT", "MAP INT INT")),
    "holds": (_holds, ("LIST",)),
    "add": (_add, (*_NUMBERS, "STRING STRING", "LIST LIST")),
    "subtract": (partial(_arithmetic, operator.sub), _NUMBERS),
    "multiply": (partial(_arithmetic, operator.mul), _NUMBERS),
    "divide": (partial(_arithmetic, _quotient), _NUMBERS),
    "remainder": (partial(_arithmetic, _remainder), _NUMBERS),
    "sum": (_sum, ("LIST",)),
    "round": (_round, ("INT", "DOUBLE", "INT INT", "DOUBLE INT")),
    "matches": (_matches, ("STRING STRING",)),
    "contains": (operator.contains, ("STRING STRING",)),
    "split": (_split, ("STRING STRING",)),
    "join": (_join, ("LIST", "LIST STRING")),
    "replace": (_replace, ("STRING STRING STRING",)),
    "trim": (lambda text: _keep(text.strip()), ("STRING",)),
    "lowerAscii": (lambda text: _keep(text.encode().lower().decode()), ("STRING",)),
    "upperAscii": (lambda text: _keep(text.encode().upper().decode()), ("STRING",)),
}
