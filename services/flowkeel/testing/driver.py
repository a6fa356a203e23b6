"""Runs the engine on virtual time, and between its steps the nodes, while that time stands still."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any, Concatenate, Final, ParamSpec, TypeVar

from flowkeel.scheduler.api.workers import response_of, take_request
from flowkeel.scheduler.tasks.queues_and_sessions import Session
from flowkeel.sdk._worker.attempts import Attempt, Outcome
from flowkeel.sdk._worker.outcomes import STOPPED
from flowkeel.serving.auth import Caller
from flowkeel.testing.clock import Deadlock, VirtualLoop
from flowkeel.testing.fake_worker import FakeWorker
from flowkeel.testing.locking import SandboxLock
from flowkeel.testing.services import InMemoryServices
from flowkeel.v1.worker_pb2 import Task, TaskChunk, TaskResult, WorkRequest

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MILLISECOND: Final = timedelta(milliseconds=1)
_EPOCH: Final = datetime.fromtimestamp(0, UTC)
_CAPACITY: Final = 100_000

__tracebackhide__ = True  # pytest then shows the user's line, not these


def _locked(
    method: Callable[Concatenate["Driver", Arguments], Result],
) -> Callable[Concatenate["Driver", Arguments], Result]:
    @wraps(method)
    def call(self: "Driver", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self._lock.run(lambda: method(self, *args, **kwargs))

    return call


class Driver:
    def __init__(self, start: datetime) -> None:
        self._lock = SandboxLock()
        self._start_ms = (start - _EPOCH) // MILLISECOND
        self._loop = VirtualLoop()
        self._ready: deque[tuple[Session, Task]] = deque()
        self._delayed: dict[str, asyncio.TimerHandle] = {}
        self._served: dict[str, None] = {}
        self._session: Session | None = None
        self._listeners: list[asyncio.Task[None]] = []
        self.worker = FakeWorker(self.now)
        self.services = self._lock.run(
            lambda: self._loop.run_until_complete(InMemoryServices.open(self._now_ms))
        )

    def now(self) -> datetime:
        return _EPOCH + self._now_ms() * MILLISECOND

    @_locked
    def close(self) -> None:
        if not self._loop.is_closed():
            self.worker.close()
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # cancels what is left
                runner.run(self.services.close())

    @_locked
    def serve(self, type_ids: Iterable[str]) -> None:
        self._served.update(dict.fromkeys(type_ids))
        if self._session:
            self.services.broker.drain(self._session)
        self._session = session = self.services.broker.connect(self._served, _CAPACITY, {})
        self._listeners.append(self._loop.create_task(self._listen(session)))
        self.services.broker.fill(session)

    @_locked
    def call(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Skips only as far ahead as `work` needs."""
        task = self._loop.create_task(work)
        try:
            while (idle_s := self._settle()) is not None and not task.done():
                self._loop.skip(idle_s)
            if not task.done():
                raise Deadlock("the call would wait for ever: its run waits for someone, and no timer is set")
            return task.result()
        finally:
            task.cancel()

    @_locked
    def wait_for(self, run_id: str) -> None:
        while (idle_s := self._settle()) is not None and self.call(self.services.needs_only_time(run_id)):
            self._loop.skip(idle_s)

    @_locked
    def advance(self, span_ms: int) -> None:
        until_ms = self._now_ms() + span_ms
        while True:
            left_ms = until_ms - self._now_ms()
            slot_in_ms = self.call(self.services.replica.schedules.fire_due(left_ms)) - self._now_ms()
            idle_s = self._settle()
            if left_ms <= 0:
                return
            step_s = min(left_ms, max(slot_in_ms, 0)) / 1000
            self._loop.skip(step_s if idle_s is None else min(step_s, idle_s))
            self._settle()  # a run that ends just as a schedule fires must not count as overlapping

    def _now_ms(self) -> int:
        return self._start_ms + self._loop.elapsed_ms()

    def _settle(self) -> float | None:
        """Does all that takes no time, and returns the seconds to the next timer."""
        while True:
            idle_s = self._loop.run_until_idle()
            if not self._ready:
                return idle_s
            while self._ready:
                self._perform(*self._ready.popleft())

    async def _listen(self, session: Session) -> None:
        while items := await session.outbox.take():
            response = response_of(items)
            for task in response.tasks:
                if delay_s := self.worker.receive(task):
                    self._delayed[task.token] = self._loop.call_later(delay_s, self._release, session, task)
                else:
                    self._ready.append((session, task))
            for token in response.stop:
                if timer := self._delayed.pop(token, None):
                    timer.cancel()
                    self._report(session, token, STOPPED, [])

    def _release(self, session: Session, task: Task) -> None:
        del self._delayed[task.token]
        self._ready.append((session, task))

    def _perform(self, session: Session, task: Task) -> None:
        chunks: list[TaskChunk] = []

        def on_chunk(_: Attempt, text: str) -> None:
            chunks.append(TaskChunk(token=task.token, index=len(chunks), chunk_json=text))

        self._report(session, task.token, self.worker.perform(task, on_chunk), chunks)

    def _report(self, session: Session, token: str, outcome: Outcome, chunks: list[TaskChunk]) -> None:
        if isinstance(outcome, str):
            result = TaskResult(token=token, outputs_json=outcome)
        else:
            result = TaskResult(token=token, failure=outcome)
        request = WorkRequest(chunks=chunks, results=[result])
        self._loop.call_soon(take_request, self.services.broker, session, request, Caller())
