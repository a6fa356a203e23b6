"""A worker's life: declare its types, keep a stream open whatever happens, and drain before it leaves."""

import asyncio
import os
import signal
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Final, Self

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._connection import Backoff, Connection
from flowkeel.sdk._nodes import AnyNode, by_type_id, declarations_json
from flowkeel.sdk._streams import converse
from flowkeel.sdk._worker.holdings import Holdings
from flowkeel.sdk._worker.log import log
from flowkeel.v1.worker_pb2 import Hello, WorkRequest, WorkResponse
from flowkeel.v1.workflow_pb2 import DeclareNodeTypesRequest
from flowkeel.wire.channels import Tls
from flowkeel.wire.errors import RETRYABLE_CODES

# The engine allows three heartbeats of silence. Beating four times as often leaves nearly all of that
# to an async node that blocks the event loop.
_BEATS_PER_HEARTBEAT: Final = 4


class Worker:
    """Serves node types until drained. It gives up only when refused, as for a bad key.

    Use `await worker.run()` as a process's main job, or `async with` beside other work.
    """

    def __init__(
        self,
        nodes: Iterable[AnyNode],
        address: str | None = None,
        *,
        capacity: int = 256,
        api_key: str | None = None,
        tls: Tls | None = None,
        tenant: str | None = None,
        name: str | None = None,
        drain_timeout_s: float = 25.0,
    ) -> None:
        """Runs up to `capacity` tasks at once: `async def` nodes on this loop, `def` nodes in threads."""
        self._nodes = by_type_id(nodes)
        if not self._nodes:
            raise FlowkeelError("validation_error", "a worker expected at least one node, found none")
        if not 1 <= capacity < 2**32:
            raise FlowkeelError("validation_error", f"capacity: expected at least 1, found {capacity}")
        self._connection = Connection(address, api_key, tls, tenant)
        self._hello = Hello(
            name=name or f"{socket.gethostname()}:{os.getpid()}", type_ids=self._nodes, capacity=capacity
        )
        self._drain_timeout_s = drain_timeout_s
        self._serving: asyncio.Task[None] | None = None
        self._accepted = asyncio.Event()
        self._draining = False
        self._stream: _Stream | None = None
        self._outage_logged = False

    async def run(self) -> None:
        """Serve until SIGTERM, SIGINT or `drain()`, then drain. A second signal leaves at once."""
        with self._draining_on_signals():
            self._start()
            await self._finish()

    def drain(self) -> None:
        """Take no more tasks, and leave once all are reported or `drain_timeout_s` has passed."""
        if self._draining or self._serving is None:
            return
        self._draining = True
        deadline = asyncio.get_running_loop().call_later(self._drain_timeout_s, self._serving.cancel)
        self._serving.add_done_callback(lambda _: deadline.cancel())
        self._holdings.ask_for_message()
        self._leave_if_drained()

    async def __aenter__(self) -> Self:
        """Returns once the types are declared and the engine has accepted the worker."""
        serving = self._start()
        serving.add_done_callback(lambda _: self._accepted.set())
        try:
            await self._accepted.wait()
        except asyncio.CancelledError:
            serving.cancel()
            await self._finish()
            raise
        if serving.done():
            await self._finish()
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Drains, unless the block was left by an exception."""
        assert self._serving is not None
        if failure is None:
            self.drain()
        else:
            self._serving.cancel()
        await self._finish()

    def _start(self) -> "asyncio.Task[None]":
        if self._serving is not None:
            raise RuntimeError("a Worker serves once; make another")
        self._holdings = Holdings(self._nodes, self._hello.capacity)
        self._serving = asyncio.create_task(self._serve())
        return self._serving

    async def _finish(self) -> None:
        assert self._serving is not None
        try:
            await asyncio.wait([self._serving])
        finally:
            self._serving.cancel()
            await self._connection.close()
            if self._holdings.attempts:
                log().warning("leaving tasks to another worker", tasks=len(self._holdings.attempts))
            await self._holdings.abandon()
        if not self._serving.cancelled():
            self._serving.result()

    async def _serve(self) -> None:
        await self._declare()
        backoff = Backoff()
        while True:
            stream = self._stream = _Stream(self)
            cause = await stream.run()
            self._stream = None
            self._leave_if_drained()
            if stream.accepted:
                backoff = Backoff()
            await self._ride_out(cause, backoff)

    async def _declare(self) -> None:
        """Once only: declaring on each reconnect would let an old worker undo a new one's types."""
        request = DeclareNodeTypesRequest(node_types_json=declarations_json(self._nodes.values()))
        backoff = Backoff()
        while request.node_types_json:
            try:
                await self._connection.once(self._connection.stubs.workflows.DeclareNodeTypes, request)
                return
            except FlowkeelError as error:
                await self._ride_out(error, backoff)

    async def _ride_out(self, cause: FlowkeelError, backoff: Backoff) -> None:
        address = self._connection.address
        if cause.code not in RETRYABLE_CODES:
            if self._accepted.is_set():  # under `async with`, nobody sees the exception until the block ends
                log().error("the engine refused this worker", address=address, cause=cause.message)
            raise cause from None
        if not self._outage_logged and not self._draining:
            self._outage_logged = True
            log().warning("the engine is away; trying until it is back", address=address, cause=cause.message)
        await asyncio.sleep(backoff.delay_s(cause))

    def _on_accepted(self) -> None:
        self._outage_logged = False
        self._accepted.set()
        log().info("serving", address=self._connection.address, types=sorted(self._nodes))

    def _leave_if_drained(self) -> None:
        stream = self._stream
        if self._draining and not self._holdings.attempts and not (stream and stream.may_bring_tasks):
            assert self._serving is not None
            self._serving.cancel()

    @contextmanager
    def _draining_on_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def on_signal() -> None:
            if self._draining and self._serving is not None:
                self._serving.cancel()
            self.drain()

        numbers = (
            (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
        )
        earlier = {
            number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(on_signal))
            for number in numbers
        }
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)


class _Stream:
    """One Work call, from its hello until it breaks."""

    def __init__(self, worker: Worker) -> None:
        self.accepted = False
        self.may_bring_tasks = False
        self._worker = worker
        self._holdings = worker._holdings
        self._greeted = False
        self._heartbeat: asyncio.TimerHandle | None = None

    async def run(self) -> FlowkeelError:
        connection = self._worker._connection
        try:
            call = connection.stubs.work.Work(metadata=connection.metadata)
            return await converse(call, self._next_request, self._on_response)
        finally:
            if self._heartbeat is not None:
                self._heartbeat.cancel()

    async def _next_request(self) -> WorkRequest:
        if self._greeted:
            request = await self._holdings.next_request()
        else:
            self._greeted = self.may_bring_tasks = True
            request = await self._holdings.first_request(self._worker._hello)
        if self._worker._draining:
            request.draining = True
        return request

    def _on_response(self, response: WorkResponse) -> None:
        if not self.accepted:
            self.accepted = True
            self._worker._on_accepted()
            if response.heartbeat_ms:
                self._beat_in(response.heartbeat_ms / 1000 / _BEATS_PER_HEARTBEAT)
        self._holdings.receive(response)
        if self._worker._draining:
            if response.draining:
                self.may_bring_tasks = False
            self._worker._leave_if_drained()

    def _beat_in(self, interval_s: float) -> None:
        def beat() -> None:
            self._holdings.ask_for_message()
            self._beat_in(interval_s)

        self._heartbeat = asyncio.get_running_loop().call_later(interval_s, beat)
