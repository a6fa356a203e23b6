"""What one evaluation may spend. Work is counted, not timed, so every machine gives the same answer."""

from typing import Final

# A step takes about 0.05 microseconds.
STEPS: Final = 1_500_000
CHARS_PER_STEP: Final = 64
_WIDE_TEXT: Final = 8
_FAULT_STEPS: Final = 40


class Fault(Exception):
    """Why a value could not be computed, in words that echo no value. `||` and its like can overrule one."""


class OverBudget(Exception):
    def __str__(self) -> str:
        return (
            f"expected expressions that take at most {STEPS:,} steps of work, found more; "
            "use core.map or a node for large data"
        )


class Meter:
    __slots__ = ("_paid", "left")

    def __init__(self) -> None:
        self.left = STEPS
        self._paid: set[object] = set()

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise OverBudget

    def spend_chars(self, count: int) -> None:
        self.spend(count // CHARS_PER_STEP)

    def spend_on_copy(self, chars: int, *sources: str) -> None:
        """One character beyond ASCII can make all of the copy four times as wide."""
        self.spend_chars(chars * (1 if all(map(str.isascii, sources)) else _WIDE_TEXT))

    def spend_once(self, thing: object, steps: int) -> None:
        """For what is cached. It is paid for in each evaluation, whether or not the cache had it."""
        if thing not in self._paid:
            self._paid.add(thing)
            self.spend(steps)

    def spend_on_fault(self) -> None:
        self.spend(_FAULT_STEPS)
