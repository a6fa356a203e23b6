"""What one evaluation may spend. The native library caps iterations, but neither memory nor their cost."""

import threading
from decimal import Decimal
from typing import Final

from flowkeel.model.cel.tokens import INT64
from flowkeel.model.limits import MIB
from flowkeel.model.values import Json

BUDGET: Final = 64 * MIB
VALUE_WEIGHT: Final = 32  # a character weighs 1
NOT_JSON: Final = "expected JSON, found a time or a type; turn a time into text with string()"


class Fault(Exception):
    """Why a value could not be computed, in words that echo no value."""


class OverBudget(Exception):
    pass


class Meter(threading.local):
    """The evaluation under way on this thread."""

    def start(self) -> None:
        self.left = BUDGET
        self.weights: dict[int, int] = {}  # of each lookup's value
        self.patterns: set[str] = set()
        self.results: dict[int, list[Json]] = {}  # of each macro, so far

    def spend(self, weight: int) -> None:
        self.left -= weight
        if self.left < 0:
            raise OverBudget


METER: Final = Meter()


def weigh(value: Json) -> int:
    """Roughly the bytes that `value` takes. Raises Fault if CEL would refuse it, or silently change it."""
    weight = 0
    pending = [value]
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind is str:
            if "\0" in value:
                raise Fault("expected text that CEL can hold, found a NUL character")
            weight += len(value)
        elif kind is int:
            if value not in INT64:
                raise Fault("expected an integer that fits 64 bits, found a larger one")
        elif kind is dict or kind is list:
            weight += len(value) * VALUE_WEIGHT
            if weight > BUDGET:
                raise OverBudget
            pending += value
            if kind is dict:
                pending += value.values()
        elif kind is Decimal:
            raise Fault("expected a number that a double holds exactly, found one that it does not")
        elif kind is not float and kind is not bool and value is not None:
            raise Fault(NOT_JSON)
    return weight + VALUE_WEIGHT
