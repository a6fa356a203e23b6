"""A service's life as a process: logs, the event loop, the collector and signals."""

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

from flowkeel.cli.serving.options import ProcessOptions
from flowkeel.hosting.observing import observed
from flowkeel.serving.logs import configure_logging

Result = TypeVar("Result")

# Runs and messages are freed by reference counts, so frequent collections would find nothing.
_GC_THRESHOLDS: Final = (50_000, 20, 100)
_RUN_NODES: Final = ("dev", "worker")

log = structlog.get_logger()


class Running(Protocol):
    @property
    def address(self) -> str: ...

    async def mark_leaving(self) -> None: ...


def run_until_signalled(
    name: str, service: AbstractAsyncContextManager[Running], options: ProcessOptions
) -> None:
    log_as(name, options.log_level)
    run_on_fast_loop(_serve(name, service, options))


def log_as(service: str, level: str) -> None:
    def add_service(_logger: Any, _level: str, line: EventDict) -> EventDict:
        line.setdefault("service", service)  # not a context variable, which threads would lack
        return line

    context: list[Processor] = [add_service]
    if service in _RUN_NODES:
        from flowkeel.sdk._running import add_running_task

        context.append(add_running_task)
    configure_logging(level, context=context)


def run_on_fast_loop(job: Coroutine[Any, Any, Result]) -> Result:
    if sys.platform == "win32":
        return asyncio.run(job)
    import uvloop

    return uvloop.run(job)


def tune_collector() -> None:
    """Call once start-up is over: all that is alive then stays for good, and is never scanned again."""
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)


async def _serve(name: str, service: AbstractAsyncContextManager[Running], options: ProcessOptions) -> None:
    loop = asyncio.get_running_loop()
    stopping = asyncio.Event()
    starting = asyncio.current_task()

    def on_signal(number: int) -> None:
        if stopping.is_set():
            os._exit(128 + number)  # asked twice; nothing is lost, as after any crash
        stopping.set()
        if starting is not None:
            starting.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: loop.call_soon_threadsafe(on_signal, received))
    try:
        async with observed(name, options.metrics, options.metrics_ids), service as running:
            starting = None
            tune_collector()
            log.info("ready", address=running.address)
            await stopping.wait()
            log.info("stopping")
            await running.mark_leaving()
            await asyncio.sleep(options.shutdown_delay_ms / 1000)
    except asyncio.CancelledError:
        if not stopping.is_set():
            raise
    log.info("stopped")
