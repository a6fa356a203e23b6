"""Lets threads, and code inside an event loop, use a sandbox, which must run a loop of its own."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

Result = TypeVar("Result")

__tracebackhide__ = True  # pytest then shows the user's line, not these


class SandboxLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Not an RLock: a node may call the sandbox from another thread while its caller holds the lock.
        self._mine = ContextVar("holds_the_lock", default=False)

    def run(self, work: Callable[[], Result]) -> Result:
        if self._mine.get():
            return _outside_event_loop(work)
        with self._lock:
            token = self._mine.set(True)
            try:
                return _outside_event_loop(work)
            finally:
                self._mine.reset(token)


def _outside_event_loop(work: Callable[[], Result]) -> Result:
    if not _in_event_loop():
        return work()
    with ThreadPoolExecutor(1, "flowkeel-sandbox") as thread:
        return thread.submit(copy_context().run, work).result()


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
