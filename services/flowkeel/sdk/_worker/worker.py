"""A worker's life: declare its types, keep a stream open whatever happens, and drain before it leaves."""

import asyncio
import os
import re
import secrets
import signal
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import decode
from flowkeel.sdk._client.base import check_seconds
from flowkeel.sdk._connection import Backoff, Connection
from flowkeel.sdk._nodes import AnyNode, by_type_id, declarations_json
from flowkeel.sdk._worker.held_tasks import HeldTasks
from flowkeel.sdk._worker.isolation import forks_reset_signals
from flowkeel.sdk._worker.log import log
from flowkeel.sdk._worker.stream import WorkStream
from flowkeel.v1.worker_pb2 import Hello
from flowkeel.v1.workflow_pb2 import DeclareNodeTypesRequest
from flowkeel.wire.channels import Tls
from flowkeel.wire.errors import RETRYABLE_CODES

# Together with gRPC's own backoff, this stays within the grace that a new scheduler gives its workers.
_RECONNECT_S = 0.2
_MOST_HUNG = 1000
_PLACE = re.compile(r"^nodeTypes\[(\d+)\]\.?")


def _naming_types(refusal: FlowkeelError, request: DeclareNodeTypesRequest) -> FlowkeelError:
    """The engine names a faulty type by its place in the request, which the node's author never sees."""
    if not refusal.issues:
        return refusal
    type_ids = [decode(text)["typeId"] for text in request.node_types_json]
    faults = "; ".join(
        f"{_PLACE.sub(lambda place: f'{type_ids[int(place[1])]}: ', issue.path)}: {issue.message}"
        for issue in refusal.issues
    )
    return FlowkeelError(refusal.code, f"node {faults}", details=refusal.details, issues=refusal.issues)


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
        check_seconds(drain_timeout_s=drain_timeout_s)
        self._connection = Connection(address, api_key, tls, tenant)
        self._hello = Hello(
            name=name or f"{socket.gethostname()}:{os.getpid()}",
            type_ids=self._nodes,
            capacity=capacity,
            type_capacities={
                type_id: min(node.processes, capacity)
                for type_id, node in self._nodes.items()
                if node.processes
            },
            instance_id=secrets.token_urlsafe(),
        )
        self._drain_timeout_s = drain_timeout_s
        self._serving: asyncio.Task[None] | None = None
        self._accepted = asyncio.Event()
        self._stream: WorkStream | None = None
        self._outage_logged = False
        self._worn_out: FlowkeelError | None = None

    @property
    def load(self) -> tuple[bool, int, int]:
        """Whether an engine has accepted it, the tasks that it holds, and its capacity."""
        held = len(self._held.attempts) if self._serving else 0
        return bool(self._stream and self._stream.accepted), held, self._hello.capacity

    async def run(self) -> None:
        """Serve until SIGTERM, SIGINT or `drain()`, then drain. A second signal leaves at once."""
        with self._draining_on_signals():
            self._start()
            await self._finish()

    def drain(self) -> None:
        """Take no more tasks, and leave once all are reported or `drain_timeout_s` has passed."""
        if self._serving is None or self._held.draining:
            return
        self._held.draining = True
        deadline = asyncio.get_running_loop().call_later(self._drain_timeout_s, self._serving.cancel)
        self._serving.add_done_callback(lambda _: deadline.cancel())
        self._held.ask_for_message()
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
        self._held = HeldTasks(self._nodes, self._drain_if_worn_out)
        self._serving = asyncio.create_task(self._serve())
        return self._serving

    async def _finish(self) -> None:
        assert self._serving is not None
        try:
            await asyncio.wait([self._serving])
        finally:
            self._serving.cancel()
            await self._connection.close()
            if self._held.attempts:
                log().warning("leaving tasks to another worker", tasks=len(self._held.attempts))
            await self._held.abandon()
        if not self._serving.cancelled():
            self._serving.result()
        if self._worn_out:
            raise self._worn_out

    async def _serve(self) -> None:
        with forks_reset_signals():
            await self._held.runners.start_pools()
            await self._declare()
            await self._keep_stream()

    async def _keep_stream(self) -> None:
        backoff = Backoff(_RECONNECT_S)
        while True:
            stream = self._stream = WorkStream(
                self._held, self._hello, self._on_accepted, self._leave_if_drained
            )
            cause = await stream.run(self._connection)
            self._stream = None
            self._leave_if_drained()
            if stream.accepted:
                backoff = Backoff(_RECONNECT_S)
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
                await self._ride_out(_naming_types(error, request), backoff)

    async def _ride_out(self, cause: FlowkeelError, backoff: Backoff) -> None:
        address = self._connection.address
        if cause.code not in RETRYABLE_CODES:
            if self._accepted.is_set():  # under `async with`, nobody sees the exception until the block ends
                log().error("the engine refused this worker", address=address, cause=cause.message)
            raise cause from None
        if not self._outage_logged and not self._held.draining:
            self._outage_logged = True
            log().warning(
                "the engine is unreachable; trying until it is back", address=address, cause=cause.message
            )
        await asyncio.sleep(backoff.delay_s(cause))

    def _on_accepted(self) -> None:
        self._outage_logged = False
        self._accepted.set()
        log().info("serving", address=self._connection.address, types=sorted(self._nodes))

    def _drain_if_worn_out(self) -> None:
        """Only a new process gets back the threads and memory of nodes that never return."""
        if len(self._held.runners.hung) >= _MOST_HUNG and not self._worn_out:
            message = f"{_MOST_HUNG} nodes never stopped, so this worker leaves; start it again"
            log().error(message)
            self._worn_out = FlowkeelError("flowkeel.worker_worn_out", message)
            self.drain()

    def _leave_if_drained(self) -> None:
        stream = self._stream
        if self._held.draining and not self._held.attempts and not (stream and stream.may_bring_tasks):
            assert self._serving is not None
            self._serving.cancel()

    @contextmanager
    def _draining_on_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def on_signal() -> None:
            if self._serving is not None and self._held.draining:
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
