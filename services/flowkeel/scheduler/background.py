"""Background tasks, loops that restart when they fail, and retrying while a service is unreachable."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Final, TypeVar

import structlog

from flowkeel.model.errors import FlowkeelError
from flowkeel.wire.errors import RETRYABLE_CODES

Result = TypeVar("Result")
RETRY_S: Final = 0.1
_RESTART_S: Final = 1.0

log = structlog.get_logger()


class Background:
    def __init__(self) -> None:
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self._closed = False

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        if self._closed:
            task.cancel()
        self._tasks[task] = None
        task.add_done_callback(self._finished)
        return task

    def keep(self, loop: Callable[[], Awaitable[None]], clean_up: Callable[[], None] = lambda: None) -> None:
        """Start the loop again whenever it fails: without it, the process would look well and do nothing."""

        async def restart() -> None:
            while not self._closed:
                try:
                    await loop()
                    return
                except Exception:
                    log.exception(
                        "a loop failed, and starts again", loop=getattr(loop, "func", loop).__qualname__
                    )
                clean_up()
                await asyncio.sleep(_RESTART_S)

        self.spawn(restart())

    def every(self, interval_s: float, work: Callable[[], Awaitable[None]]) -> None:
        """A round that fails is logged, and the next one takes place all the same."""

        async def repeat() -> None:
            while True:
                await asyncio.sleep(interval_s)
                try:
                    await work()
                except FlowkeelError as error:
                    log.debug("periodic work must wait", work=work.__qualname__, cause=error.message)
                except Exception:
                    log.exception("periodic work failed", work=work.__qualname__)

        self.spawn(repeat())

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if not task.cancelled() and task.exception():
            log.error("background work failed", exc_info=task.exception())


async def persist(attempt: Callable[[], Awaitable[Result]]) -> Result:
    """Try again for as long as the error says that a service is unreachable or busy."""
    waited = False
    while True:
        try:
            return await attempt()
        except FlowkeelError as error:
            if error.code not in RETRYABLE_CODES:
                raise
            if not waited:
                log.debug("waiting for a service", cause=error.message)
            waited = True
        await asyncio.sleep(RETRY_S)
