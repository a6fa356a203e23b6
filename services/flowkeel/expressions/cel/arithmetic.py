"""Arithmetic on integers and decimals. Nothing here depends on the thread's own decimal context."""

import operator
import re
from collections.abc import Callable
from decimal import (
    ROUND_HALF_EVEN,
    ROUND_HALF_UP,
    Context,
    Decimal,
    DecimalException,
    Inexact,
    InvalidOperation,
    Overflow,
    Underflow,
)
from functools import cache
from typing import Any, Final

from flowkeel.expressions.cel.budget import Fault, Meter
from flowkeel.expressions.cel.kinds import NUMBERS, mismatch
from flowkeel.model.numbers import as_decimal, as_whole

Number = int | Decimal
Operation = Callable[[Meter, Any, Any], Any]

DIGITS: Final = 1000
QUOTIENT_DIGITS: Final = 28
QUOTIENT_PLACES: Final = 10
INTEGER_BITS: Final = 256
INT64: Final = range(-(2**63), 2**63)

_INTEGER_DIGITS: Final = len(str(2**INTEGER_BITS))
_ZERO: Final = Decimal(0)
_POINT_ZERO: Final = Decimal("0.0")
_SHORT_DECIMAL_BYTES: Final = _ZERO.__sizeof__()
_DECIMAL_STEPS: Final = 8
_DIVISION_STEPS: Final = 40
_NUMERAL: Final = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d{1,9})?", re.ASCII)


@cache
def _context(digits: int, rounding: str = ROUND_HALF_EVEN, *traps: type[DecimalException]) -> Context:
    always = [InvalidOperation, Overflow, Underflow]
    return Context(digits, rounding, 1 - DIGITS, DIGITS - 1, clamp=0, flags=[], traps=[*always, *traps])


_WIDE: Final = _context(DIGITS)
_ROUNDING: Final = _context(DIGITS, ROUND_HALF_UP)


def to_decimal(meter: Meter, number: Number | float) -> Decimal:
    """Also pays for the number's length, on which multiplying and converting take quadratic time."""
    if type(number) is not Decimal:
        meter.spend(_DECIMAL_STEPS + (number.__sizeof__() // 32) ** 2)
        return as_decimal(number)
    if (extra := number.__sizeof__() - _SHORT_DECIMAL_BYTES) > 0:
        meter.spend((extra // 32) ** 2)
    return number


def with_point(number: Decimal) -> Decimal:
    """JSON would read a decimal with no places back as an integer."""
    return _guarded(_WIDE.add, number, _POINT_ZERO)


def _guarded(compute: Callable[[Decimal, Decimal], Decimal], left: Decimal, right: Decimal) -> Decimal:
    try:
        # Adding zero writes out a positive exponent, and takes the sign off a zero.
        return _WIDE.add(compute(left, right), _ZERO)
    except DecimalException:
        raise Fault(
            f"expected a number with at most {DIGITS} digits on either side of the point, found an overflow"
        ) from None


def _integer_overflow(bits: int) -> Fault:
    return Fault(f"expected an integer that fits {bits} bits, found an overflow; compute with decimal(...)")


def _fitting(integer: int) -> int:
    if integer.bit_length() > INTEGER_BITS:
        raise _integer_overflow(INTEGER_BITS)
    return integer


def fitting_64_bits(meter: Meter, number: Number) -> Number:
    if type(number) is int and number not in INT64:
        raise _integer_overflow(64)
    return number


def _arithmetic(
    symbol: str,
    on_integers: Callable[[int, int], int] | None,
    on_decimals: Callable[[Decimal, Decimal], Decimal],
    steps: int = _DECIMAL_STEPS,
) -> Operation:
    def compute(meter: Meter, left: Any, right: Any) -> Number:
        if type(left) is int and type(right) is int and on_integers:
            if left.bit_length() + right.bit_length() < INTEGER_BITS:
                return on_integers(left, right)
            meter.spend(_DECIMAL_STEPS)
            return _fitting(on_integers(_fitting(left), _fitting(right)))
        if type(left) not in NUMBERS or type(right) not in NUMBERS:
            raise mismatch(symbol, left, right)
        meter.spend(steps)
        return _guarded(on_decimals, to_decimal(meter, left), to_decimal(meter, right))

    return compute


def _check_divisor(divisor: Number) -> None:
    if not divisor:
        raise Fault("expected a divisor other than zero")


def _whole_quotient(left: int, right: int) -> int:
    _check_divisor(right)
    return left // right if (left < 0) == (right < 0) else -(-left // right)


def _exact_quotient(left: Decimal, right: Decimal) -> Decimal:
    _check_divisor(right)
    # A quotient that ends has at most the dividend's digits, and about three for each of the divisor's.
    longest = min(len(str(left)) + 4 * len(str(right)), DIGITS)
    try:
        quotient = _context(longest, ROUND_HALF_EVEN, Inexact).divide(left, right)
    except Inexact:
        quotient = _context(QUOTIENT_DIGITS).divide(left, right)
        if (digits := quotient.adjusted() + 1 + QUOTIENT_PLACES) > QUOTIENT_DIGITS:
            quotient = _context(min(digits, DIGITS)).divide(left, right)
    return quotient if left.same_quantum(_ZERO) and right.same_quantum(_ZERO) else with_point(quotient)


def _decimal_remainder(left: Decimal, right: Decimal) -> Decimal:
    _check_divisor(right)
    return _WIDE.remainder(left, right)


add: Final = _arithmetic("+", operator.add, _WIDE.add)
subtract: Final = _arithmetic("-", operator.sub, _WIDE.subtract)
multiply: Final = _arithmetic("*", operator.mul, _WIDE.multiply)
divide: Final = _arithmetic("/", _whole_quotient, _exact_quotient, _DIVISION_STEPS)
divide_exactly: Final = _arithmetic("/", None, _exact_quotient, _DIVISION_STEPS)
remainder: Final = _arithmetic(
    "%",
    lambda left, right: left - right * _whole_quotient(left, right),
    _decimal_remainder,
    4 * _DECIMAL_STEPS,
)


def whole_if_equal(meter: Meter, value: Any) -> Any:
    """2.0 as 2, where an integer is wanted. Anything else stays as it is."""
    if type(value) not in (Decimal, float):
        return value
    meter.spend(_DECIMAL_STEPS)
    whole = as_whole(to_decimal(meter, value))
    return value if whole is None else whole


def divide_whole(meter: Meter, left: Any, right: Any) -> Any:
    """Both are declared integers, and JSON Schema counts 100.0 as one."""
    return divide(meter, whole_if_equal(meter, left), whole_if_equal(meter, right))


def negate(meter: Meter, number: Any) -> Any:
    if type(number) not in NUMBERS:
        raise mismatch("-", number)
    return subtract(meter, 0, number)


def total(meter: Meter, numbers: list[Any]) -> Number:
    meter.spend(len(numbers))
    kinds = set(map(type, numbers))
    if not kinds <= NUMBERS:
        raise Fault("expected only numbers in `sum`, found something else")
    if kinds <= {int}:
        _fitting(max(numbers, default=0, key=int.bit_length))
        return _fitting(sum(numbers))
    meter.spend(4 * len(numbers))
    result = _ZERO
    for number in numbers:
        result = _guarded(_WIDE.add, result, to_decimal(meter, number))
    return result


def truncate(meter: Meter, number: Number | float) -> int:
    exact = to_decimal(meter, number)
    if exact and exact.adjusted() >= _INTEGER_DIGITS:
        raise _integer_overflow(INTEGER_BITS)
    return _fitting(int(exact))


def rounded(meter: Meter, number: Number | float, places: int | None = None) -> Number:
    """Half away from zero. It pads too, since a price of 100 reads as an integer from JSON."""
    if places is not None and not 0 <= places < DIGITS:
        raise Fault(f"expected 0 to {DIGITS - 1} places in `round`")
    if type(number) is int and not places:
        return number
    meter.spend(_DECIMAL_STEPS)
    result = _guarded(_ROUNDING.quantize, to_decimal(meter, number), _WIDE.scaleb(1, -(places or 0)))
    return truncate(meter, result) if places is None else result


def parse_decimal(meter: Meter, text: str) -> Decimal:
    meter.spend(2 * _DECIMAL_STEPS + len(text) // 4)
    if not _NUMERAL.fullmatch(text := text.strip()):
        raise unreadable()
    return _guarded(_WIDE.multiply, Decimal(text), Decimal(1))


def unreadable() -> Fault:
    return Fault("expected text that the conversion can read, found other text")
