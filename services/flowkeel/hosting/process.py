"""A service's life as a process: logs, the event loop, garbage collection and signals."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Final, Protocol, TypeVar

import structlog
from structlog.typing import EventDict, Processor

from flowkeel.hosting.observing import observed
from flowkeel.serving.logs import configure_logging

Result = TypeVar("Result")

# Runs and messages are freed by reference counts, so frequent collections would find nothing.
_GC_THRESHOLDS: Final = (50_000, 20, 100)
_SERVICES_THAT_RUN_NODES: Final = ("dev", "worker")

log = structlog.get_logger()


class Running(Protocol):
    @property
    def address(self) -> str: ...

    async def mark_leaving(self) -> None: ...


def run_until_signalled(
    name: str,
    service: AbstractAsyncContextManager[Running],
    *,
    log_level: str,
    shutdown_delay_ms: int,
    metrics: str | None,
    metrics_ids: int,
) -> None:
    log_as(name, log_level)
    run_on_fast_loop(_serve(observed(name, metrics, metrics_ids), service, shutdown_delay_ms))


def log_as(service: str, level: str) -> None:
    def add_service(_logger: Any, _level: str, line: EventDict) -> EventDict:
        line.setdefault("service", service)  # not a context variable, which threads would lack
        return line

    context: list[Processor] = [add_service]
    if service in _SERVICES_THAT_RUN_NODES:
        from flowkeel.sdk._running import add_running_task

        context.append(add_running_task)
    configure_logging(level, context=context)


def run_on_fast_loop(job: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":
        return asyncio.run(job)
    import uvloop

    return uvloop.run(job)


def tune_collector() -> None:
    """Call it after start-up. Objects that exist by then last as long as the process, so are not scanned."""
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)


async def _serve(
    observing: AbstractAsyncContextManager[None],
    service: AbstractAsyncContextManager[Running],
    shutdown_delay_ms: int,
) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    starting = asyncio.current_task()

    def on_signal(number: int) -> None:
        if stopping.is_set():
            os._exit(128 + number)  # A second signal ends it at once. As in a crash, nothing is lost.
        stopping.set()
        if starting is not None:
            starting.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: loop.call_soon_threadsafe(on_signal, received))
    try:
        async with observing, service as running:
            starting = None
            tune_collector()
            log.info("ready", address=running.address)
            await stopping.wait()
            log.info("stopping")
            await running.mark_leaving()
            await asyncio.sleep(shutdown_delay_ms / 1000)
    except asyncio.CancelledError:
        if not stopping.is_set():
            raise
    log.info("stopped")
