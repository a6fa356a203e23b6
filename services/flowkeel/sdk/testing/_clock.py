"""An event loop on virtual time: when nothing is ready, its clock jumps to the next timer."""

import asyncio
import math
import selectors
from collections.abc import Callable
from typing import Any, Final

_TICKS_PER_SECOND: Final = 1_000_000


class Deadlock(RuntimeError):
    """Nothing is ready, no timer is set and no thread is at work, so nothing can ever happen."""


class _Selector(selectors.DefaultSelector):
    def __init__(self, wait: Callable[[float | None], float | None]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return super().select(0) or super().select(self._wait(timeout))


class VirtualLoop(asyncio.SelectorEventLoop):
    """Use it as `asyncio.Runner(loop_factory=VirtualLoop)`.

    `time()` starts at 0. Work given to an executor is done on the spot, so that runs repeat exactly.
    """

    def __init__(self) -> None:
        self._ticks = 0
        super().__init__(_Selector(self._skip))
        # Months in, a float has no nanoseconds left, and a timer that is due would never count as due.
        self._clock_resolution = 1 / _TICKS_PER_SECOND

    def time(self) -> float:
        return self._ticks / _TICKS_PER_SECOND

    def elapsed_ms(self) -> int:
        return self._ticks // 1000

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def _skip(self, timeout_s: float | None) -> float | None:
        """Passes the time that the loop means to wait, and returns how long it must really wait."""
        if timeout_s is None:
            raise Deadlock("every task waits, and no timer is set")
        self._ticks += math.ceil(timeout_s * _TICKS_PER_SECOND - 0.5)
        return 0
