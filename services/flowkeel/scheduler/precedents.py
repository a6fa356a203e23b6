"""The compensation service's latest decisions, by their questions.

When a provider fails, many runs fail at the same node and ask the same questions, which name no run and
hold no value. The service is a pure function, so it need answer each only once.
"""

import asyncio
from typing import Final

from flowkeel.model.unwind import decode_decision
from flowkeel.scheduler.core import machine
from flowkeel.scheduler.core.state import RunState

STAND_FOR_S: Final = 1.0  # so a service that is stopped or upgraded soon has no more say
_LONGEST_QUESTION: Final = 4096


class Precedents:
    def __init__(self) -> None:
        self._decisions: dict[bytes, bytes] = {}
        self._lapse_at = 0.0
        self._clock = asyncio.get_running_loop().time

    def keep(self, state: RunState, decision: bytes) -> None:
        """`state` must be as it was when it asked."""
        if decode_decision(decision).timeless and len(question := _timeless(state)) <= _LONGEST_QUESTION:
            if (now := self._clock()) >= self._lapse_at:
                self._decisions, self._lapse_at = {}, now + STAND_FOR_S
            self._decisions[question] = decision

    def find(self, state: RunState) -> bytes | None:
        return self._decisions.get(_timeless(state)) if self._clock() < self._lapse_at else None

    def clear(self) -> None:
        self._lapse_at = 0.0


def _timeless(state: RunState) -> bytes:
    return machine.question(state, None, 0)
