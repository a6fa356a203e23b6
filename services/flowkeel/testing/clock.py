"""An event loop on virtual time: when nothing is ready, its clock jumps to the next timer."""

import asyncio
import selectors
from collections.abc import Callable
from typing import Any, Final, TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

_TICKS_PER_SECOND: Final = 1_000_000


class Deadlock(RuntimeError):
    """Nothing is ready and no timer is set, so nothing can ever happen."""


class _Selector(selectors.DefaultSelector):
    def __init__(self, wait: Callable[[float | None], None]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if not (ready := super().select(0)):
            self._wait(timeout)
        return ready


class VirtualLoop(asyncio.SelectorEventLoop):
    """Use it as `asyncio.Runner(loop_factory=VirtualLoop)`.

    `time()` starts at 0. Work given to an executor is done on the spot, so that runs repeat exactly.
    """

    def __init__(self) -> None:
        self._ticks = 0
        self._held = False
        super().__init__(_Selector(self._wait))
        # Months in, a float has no nanoseconds left, and a timer that is due would never count as due.
        self._clock_resolution = 1 / _TICKS_PER_SECOND

    def time(self) -> float:
        return self._ticks / _TICKS_PER_SECOND

    def elapsed_ms(self) -> int:
        return self._ticks // 1000

    def run_in_executor(
        self, executor: Any, func: Callable[[*Arguments], Result], *args: *Arguments
    ) -> asyncio.Future[Result]:
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def run_until_idle(self) -> float | None:
        """Does all that takes no time. Returns the seconds to the next timer, if one is set."""
        self._held = True
        try:
            self.run_forever()
        finally:
            self._held = False
        timers: list[asyncio.TimerHandle] = self._scheduled  # type: ignore[attr-defined]
        return timers[0].when() - self.time() if timers else None

    def skip(self, seconds: float) -> None:
        self._ticks += _ticks_in(seconds)

    def _wait(self, timeout_s: float | None) -> None:
        if timeout_s is not None and not _ticks_in(timeout_s):
            return
        if self._held:
            self.stop()
        elif timeout_s is None:
            raise Deadlock("every task waits, and no timer is set")
        else:
            self.skip(timeout_s)


def _ticks_in(seconds: float) -> int:
    return round(seconds * _TICKS_PER_SECOND)
