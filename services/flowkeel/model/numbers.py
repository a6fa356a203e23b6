"""How JSON numbers are read and written. A number with a fraction is a Decimal, so it keeps its scale."""

from decimal import Decimal
from typing import Final

# Written out in full, `1e999999` would take a megabyte. Past this many added zeros the exponent stays.
_MOST_ZEROS: Final = 100
# From here on Python writes a float with an exponent, which tells the reader that it is no integer.
_FLOAT_EXPONENT: Final = 16
_DIGITS_A_FLOAT_KEEPS: Final = 15


def exact_number(text: str) -> Decimal:
    """The number with the scale that it was written in. `1e2` is no integer, so it reads as 100.0."""
    number = Decimal(text)
    if "e" in text or "E" in text or text[-1] == ".":
        written = number_json(number)
        return Decimal(written if "." in written or "E" in written else written + ".0")
    return number


def native_number(text: str) -> float | Decimal:
    """A float where one keeps the number's value, otherwise a Decimal, so no digit is lost."""
    number = float(text)
    if len(text) <= _DIGITS_A_FLOAT_KEEPS and "e" not in text and "E" not in text:
        return number
    exact = Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


def as_decimal(number: int | float | Decimal) -> Decimal:
    """A float counts as the digits that Python writes for it."""
    return Decimal(repr(number) if isinstance(number, float) else number)


def as_whole(number: float | Decimal) -> int | None:
    """The integer that `number` equals, unless it has a fraction or is too long to write out."""
    exact = as_decimal(number)
    return int(exact) if exact.adjusted() < _MOST_ZEROS and exact == exact.to_integral_value() else None


def number_text(number: Decimal) -> str:
    """How a number reads in text: in full, with no exponent."""
    text = str(number)
    if "E" not in text:
        return text
    zeros = max(int(number.as_tuple().exponent), -number.adjusted())
    return text if zeros > _MOST_ZEROS else format(number, "f")


def number_json(number: Decimal) -> str:
    """As in text, except that a large number that was written with an exponent keeps it."""
    text = str(number)
    if "E" not in text or ("E+" in text and number.adjusted() >= _FLOAT_EXPONENT):
        return text
    return number_text(number)
