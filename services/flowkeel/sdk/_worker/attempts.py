"""One attempt at a task, from its arrival until the engine acknowledges its result."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any, Final

from flowkeel.model.values import decode
from flowkeel.sdk._connection import MAX_VALUE_BYTES, too_large
from flowkeel.sdk._nodes import AnyNode
from flowkeel.sdk._running import running_task
from flowkeel.sdk._task import TaskContext, UndeclaredFailure
from flowkeel.sdk._tracing import mark_failed, task_span
from flowkeel.sdk._worker.outcomes import STOPPED, failure_of, sendable
from flowkeel.v1.worker_pb2 import Task, TaskChunk, TaskFailure

Outcome = str | TaskFailure

_CHUNK_OVERHEAD_BYTES: Final = 256


class Attempt:
    __slots__ = (
        "_context",
        "_node",
        "_on_chunk",
        "_running",
        "_stopping",
        "_streamed_bytes",
        "chunks",
        "outcome",
        "runner",
        "started_at",
        "task",
        "token",
    )

    runner: "asyncio.Task[None]"  # of an async node; the loop itself keeps only a weak reference

    def __init__(
        self, token: str, task: Task, node: AnyNode, on_chunk: Callable[["Attempt", str], None]
    ) -> None:
        self.token = token
        self.task = task
        self.started_at = monotonic()
        self.chunks: list[TaskChunk] = []
        self.outcome: Outcome | None = None
        self._node = node
        self._on_chunk = on_chunk
        self._context: TaskContext | None = None
        self._stopping = False
        self._running = False
        self._streamed_bytes = 0

    async def run(self) -> Outcome:
        if self._stopping:
            return STOPPED
        self._running = True
        try:
            return sendable(await self._node.function(**self._arguments()), "the result")
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # sys.exit() in one node must not end the others
            if self._stopping and isinstance(error, asyncio.CancelledError):
                return STOPPED
            return failure_of(error, self.task, self._node.is_sensitive)
        finally:
            self._running = False

    def run_blocking(self) -> Outcome:
        try:
            arguments = self._arguments()
            # Checked once the context exists, so that a stop reaches either this line or the function.
            return STOPPED if self._stopping else sendable(self._node.function(**arguments), "the result")
        except BaseException as error:
            return failure_of(error, self.task, self._node.is_sensitive)

    async def run_traced(self) -> Outcome:
        with task_span(self.task) as span:
            return _marked(span, await self.run())

    def run_blocking_traced(self) -> Outcome:
        with task_span(self.task) as span:
            return _marked(span, self.run_blocking())

    def stop(self) -> None:
        """Only the first request cancels, so that a node's own clean-up is not cut short."""
        if self._stopping:
            return
        self._stopping = True
        if self._context is not None:
            self._context.request_stop()
        if self._running:
            self.runner.cancel()

    def release(self) -> None:
        """The context refers back to this attempt; parting them spares the garbage collector."""
        self._context = None

    def _arguments(self) -> dict[str, Any]:
        task, signature = self.task, self._node.signature
        running_task.set(task)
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
        self._on_chunk(self, text)


def _marked(span: Any, outcome: Outcome) -> Outcome:
    if isinstance(outcome, TaskFailure):
        mark_failed(span, outcome.code)
    return outcome
