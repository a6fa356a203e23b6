"""Keeps what a node does from reaching its worker, and the worker's settings from reaching its children."""

import asyncio
import decimal
import os
import signal
import sys
import threading
from collections.abc import Coroutine, Generator, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, Final

from flowkeel.sdk._running import running_task
from flowkeel.v1.worker_pb2 import Task

_AS_AT_START: Final[dict[int, Any]] = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
}


def enter_task(task: Task) -> None:
    """Call in a new copy of the context. The decimal context is mutable, so the copy would share it."""
    running_task.set(task)
    decimal.setcontext(decimal.getcontext().copy())


class SpawnedTaskExit(Exception):
    """Stands for a `SystemExit` or the like in a task that a node started."""


def may_be_ctrl_c(error: BaseException) -> bool:
    """Only Python's own handler turns the signal into an exception in whatever code is running."""
    return (
        isinstance(error, KeyboardInterrupt)
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )


def contain_exits(loop: asyncio.AbstractEventLoop) -> None:
    """asyncio ends the whole loop when any task exits. A task that a node started fails instead."""
    if not isinstance(earlier := loop.get_task_factory(), _TaskFactory):
        loop.set_task_factory(_TaskFactory(earlier))


class _TaskFactory:
    def __init__(self, earlier: Any) -> None:
        self._earlier = earlier

    def __call__(self, loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> Any:
        if running_task.get() is not None and asyncio.iscoroutine(work):
            work = _Contained(work)
        return (
            self._earlier(loop, work, **options)
            if self._earlier
            else asyncio.Task(work, loop=loop, **options)
        )


class _Contained(Coroutine[Any, Any, Any]):
    """Not an `async def`, which would leave `work` unawaited if its task were cancelled before it began."""

    def __init__(self, work: Coroutine[Any, Any, Any]) -> None:
        self._work = work

    def __getattr__(self, name: str) -> Any:
        return getattr(self._work, name)  # such as `cr_frame`, for debuggers and anyio

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._work.__await__()

    def send(self, value: Any, /) -> Any:
        return self._step(self._work.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self._work.throw, *error)

    def close(self) -> None:
        self._work.close()

    def _step(self, resume: Any, *arguments: Any) -> Any:
        try:
            return resume(*arguments)
        except (SystemExit, KeyboardInterrupt, GeneratorExit) as error:
            if may_be_ctrl_c(error):
                raise
            raise SpawnedTaskExit(f"a task that the node started raised {error!r}") from error


@contextmanager
def forks_reset_signals() -> Iterator[None]:
    """A forked child would keep the worker's handlers: it would ignore SIGTERM, or pass it to the worker."""
    workers = _hook_forks()
    workers.append(None)
    try:
        yield
    finally:
        del workers[-1:]


@cache
def _hook_forks() -> list[None]:
    """Hooks cannot be removed, so they act only while the list that this returns has a member.

    The signals are blocked during the fork, since Python drops those that come before the child is set up.
    """
    workers: list[None] = []
    if sys.platform == "win32":
        return workers
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AS_AT_START)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def reset() -> None:
        if workers:
            workers.clear()  # the child's own handlers are its own to pass on
            signal.set_wakeup_fd(-1)
            for number, handler in _AS_AT_START.items():
                if callable(signal.getsignal(number)):
                    signal.signal(number, handler)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)
    return workers
