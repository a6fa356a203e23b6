"""Where an attempt runs: on the event loop, in a thread, or in a pool's process."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from flowkeel.sdk._nodes import AnyNode
from flowkeel.sdk._tracing import tracing_is_on
from flowkeel.sdk._worker.attempts import Attempt, Outcome
from flowkeel.sdk._worker.isolation import contain_exits
from flowkeel.sdk._worker.log import log
from flowkeel.sdk._worker.outcomes import STOPPED
from flowkeel.sdk._worker.thread_pool import ThreadPool
from flowkeel.v1.worker_pb2 import TaskFailure

if TYPE_CHECKING:
    from flowkeel.sdk._worker.process_pool import ProcessPool

_CLEAN_UP_S: Final = 1.0


class Runners:
    """`finish` is called on the loop for each attempt, and again if one that was given up succeeds."""

    def __init__(self, nodes: Iterable[AnyNode], finish: Callable[[Attempt, Outcome], None]) -> None:
        self._finish = finish
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[Attempt, asyncio.Task[None]] = {}  # the loop itself keeps only weak references
        self._threads = ThreadPool()
        self._pools = {node.type_id: _pool(node, node.processes) for node in nodes if node.processes}
        self.hung: set[Attempt] = set()  # given up, and still running
        contain_exits(self._loop)

    async def start_pools(self) -> None:
        for pool in self._pools.values():
            await pool.start()

    def start(self, attempt: Attempt, node: AnyNode) -> None:
        if node.processes:
            self._pools[node.type_id].submit(attempt, partial(self.from_thread, self._ended, attempt))
        elif node.is_async:
            self._tasks[attempt] = asyncio.Task(self._run(attempt), loop=self._loop)
        else:
            try:
                self._threads.submit(partial(copy_context().run, self._run_blocking, attempt))
            except RuntimeError as error:
                message = f"the worker could not start a thread for the node: {error}"
                failure = TaskFailure(
                    code="flowkeel.no_thread", message=message, retryable=True, declared=True
                )
                self._finish(attempt, failure)

    def abandon(self, attempt: Attempt, on_hung: Callable[[], None]) -> None:
        """Its outcome no longer matters, so it has only a moment to clean up before it loses its place."""

        def give_up() -> None:
            if attempt.outcome is not None:
                return
            attempt.given_up = True
            task = attempt.task
            if task.type_id not in self._pools:  # a pool ends the process, and reports that itself
                log().warning(
                    "a node did not stop, and is left running; `processes` would let it be ended",
                    run_id=task.run_id,
                    node_id=task.node_id,
                    type_id=task.type_id,
                )
                self.hung.add(attempt)
                self._finish(attempt, STOPPED)
                on_hung()

        self._loop.call_later(_CLEAN_UP_S, give_up)

    async def close(self) -> None:
        """Stop the attempts first."""
        self._threads.close()
        for pool in self._pools.values():
            pool.close()
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=_CLEAN_UP_S)

    def from_thread(self, callback: Callable[..., None], *arguments: object) -> None:
        with suppress(RuntimeError):  # an abandoned node can outlive the loop
            self._loop.call_soon_threadsafe(callback, *arguments)

    async def _run(self, attempt: Attempt) -> None:
        outcome = await (attempt.run_traced() if tracing_is_on() else attempt.run())
        del self._tasks[attempt]
        self._ended(attempt, outcome)

    def _run_blocking(self, attempt: Attempt) -> None:
        self.from_thread(self._ended, attempt, attempt.traced(partial(attempt.run_blocking, self._on_loop)))

    def _on_loop(self, work: Coroutine[Any, Any, Outcome]) -> Outcome:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except (RuntimeError, CancelledError):  # the worker has left
            return STOPPED

    def _ended(self, attempt: Attempt, outcome: Outcome) -> None:
        self.hung.discard(attempt)
        if attempt.outcome is None or isinstance(outcome, str):
            self._finish(attempt, outcome)


def _pool(node: AnyNode, size: int) -> "ProcessPool":
    from flowkeel.sdk._worker.process_pool import ProcessPool  # few programs need to load `multiprocessing`

    return ProcessPool(node, size)
