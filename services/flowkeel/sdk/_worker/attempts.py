"""One attempt at a task, from its arrival until the engine acknowledges its result."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import copy_context
from dataclasses import dataclass, field
from time import monotonic
from types import NoneType
from typing import Any, Final

from flowkeel.model.values import decode
from flowkeel.sdk._connection import MAX_VALUE_BYTES, too_large
from flowkeel.sdk._nodes import AnyNode
from flowkeel.sdk._task import TaskContext, UndeclaredFailure
from flowkeel.sdk._tracing import mark_failed, task_span, tracing_is_on
from flowkeel.sdk._worker.isolation import enter_task, may_be_ctrl_c
from flowkeel.sdk._worker.outcomes import STOPPED, failure_of, sendable
from flowkeel.v1.worker_pb2 import Task, TaskChunk, TaskFailure

Outcome = str | TaskFailure
# Runs a coroutine on an event loop, in the caller's context, and waits for it.
OnLoop = Callable[[Coroutine[Any, Any, Outcome]], Outcome]

_CHUNK_OVERHEAD_BYTES: Final = 256
_JSON_TYPES: Final = frozenset({dict, list, str, int, float, bool, NoneType})  # `isawaitable` is slow


@dataclass(slots=True, eq=False)
class Attempt:
    token: str
    task: Task
    _node: AnyNode
    on_chunk: Callable[["Attempt", str], None]
    started_at: float = field(default_factory=monotonic)
    chunks: list[TaskChunk] = field(default_factory=list)
    outcome: Outcome | None = None
    stopping: bool = False
    given_up: bool = False  # it did not stop, and nobody waits for it any more
    _context: TaskContext | None = None
    _awaiting: asyncio.Task[Any] | None = None  # the asyncio task that awaits the node
    _streamed_bytes: int = 0

    async def run(self, begun: Awaitable[object] | None = None) -> Outcome:
        """Calls an `async def` node, or awaits `begun`, which a `def` node returned. A stop cancels this."""
        runner = self._awaiting = asyncio.current_task()
        try:
            if self.stopping:
                if inspect.iscoroutine(begun):
                    begun.close()
                return STOPPED
            result = await (self._node.function(**self._arguments()) if begun is None else begun)
            while type(result) not in _JSON_TYPES and inspect.isawaitable(result):
                result = await result
            return sendable(result, "the result")
        except BaseException as error:  # sys.exit() in one node must not end the others
            if may_be_ctrl_c(error) or (runner and not runner.get_loop().is_running()):
                raise
            if self.stopping and isinstance(error, asyncio.CancelledError):
                return STOPPED
            return failure_of(error, self.task, self._node.is_sensitive)
        finally:
            self._awaiting = None

    async def run_traced(self) -> Outcome:
        with task_span(self.task) as span:
            return _marked(span, await self.run())

    def run_blocking(self, on_loop: OnLoop = asyncio.run) -> Outcome:
        """Calls the node on this thread. A plain decorator over an `async def` returns an awaitable."""
        return copy_context().run(self._call, on_loop)

    def traced(self, perform: Callable[[], Outcome]) -> Outcome:
        if not tracing_is_on():
            return perform()
        with task_span(self.task) as span:
            return _marked(span, perform())

    def stop(self) -> None:
        """From any thread. Only the first request cancels, so that a node's clean-up is not cut short."""
        if self.stopping:
            return
        self.stopping = True
        if context := self._context:
            context.request_stop()
        if runner := self._awaiting:
            runner.get_loop().call_soon_threadsafe(runner.cancel)

    def release(self) -> None:
        """Break the cycle with the context, so that large inputs are freed without a collection."""
        self._context = None

    def _call(self, on_loop: OnLoop) -> Outcome:
        try:
            arguments = self._arguments()
            # Checked once the context exists, so that a stop reaches either this line or the function.
            if self.stopping:
                return STOPPED
            result = self._node.function(**arguments)
            if type(result) in _JSON_TYPES or not inspect.isawaitable(result):
                return sendable(result, "the result")
        except BaseException as error:
            return failure_of(error, self.task, self._node.is_sensitive)
        return on_loop(self.run(result))

    def _arguments(self) -> dict[str, Any]:
        task, signature = self.task, self._node.signature
        enter_task(task)
        arguments = signature.arguments(decode(task.inputs_json or "{}"))
        if signature.context_name is not None:
            arguments[signature.context_name] = self._context = TaskContext(
                task.effect_id,
                task.run_id,
                task.workflow_id,
                task.node_id,
                task.attempt,
                task.visit,
                task.item if task.HasField("item") else None,
                task.forward_effect_id or None,
                task.timeout_ms or None,
                self._stream,
            )
        return arguments

    def _stream(self, chunk: object) -> None:
        text = sendable(chunk, "a chunk")
        self._streamed_bytes += len(text.encode()) + _CHUNK_OVERHEAD_BYTES
        if self._streamed_bytes > MAX_VALUE_BYTES:  # all are kept, to send again, until the result is taken
            raise UndeclaredFailure(too_large("one attempt's chunks", self._streamed_bytes).as_failure())
        self.on_chunk(self, text)


def _marked(span: Any, outcome: Outcome) -> Outcome:
    if isinstance(outcome, TaskFailure):
        mark_failed(span, outcome.code)
    return outcome
