"""One Work call, from its hello until it breaks."""

import asyncio
from collections.abc import Callable
from typing import Final

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._connection import Connection
from flowkeel.sdk._streams import converse
from flowkeel.sdk._worker.held_tasks import HeldTasks
from flowkeel.v1.worker_pb2 import Hello, WorkRequest, WorkResponse

# The engine allows three heartbeats of silence. Beating four times as often leaves nearly all of that
# to an async node that blocks the event loop.
_BEATS_PER_HEARTBEAT: Final = 4


class WorkStream:
    def __init__(
        self,
        held: HeldTasks,
        hello: Hello,
        on_accepted: Callable[[], None],
        on_drain_progress: Callable[[], None],
    ) -> None:
        self.accepted = False
        self.may_bring_tasks = False  # from the hello until the engine confirms a drain
        self._held = held
        self._hello: Hello | None = hello
        self._on_accepted = on_accepted
        self._on_drain_progress = on_drain_progress
        self._heartbeat: asyncio.TimerHandle | None = None

    async def run(self, connection: Connection) -> FlowkeelError:
        """Returns why the stream ended."""
        try:
            call = connection.stubs.work.Work(metadata=connection.metadata)
            return await converse(call, self._next_request, self._on_response)
        finally:
            if self._heartbeat is not None:
                self._heartbeat.cancel()

    async def _next_request(self) -> WorkRequest:
        if self._hello is None:
            return await self._held.next_request()
        hello, self._hello = self._hello, None
        self.may_bring_tasks = not self._held.draining
        return await self._held.first_request(hello)

    def _on_response(self, response: WorkResponse) -> None:
        if not self.accepted:
            self.accepted = True
            self._on_accepted()
            if response.heartbeat_ms:
                self._beat_in(response.heartbeat_ms / 1000 / _BEATS_PER_HEARTBEAT)
        self._held.receive(response)
        if self._held.draining:
            if response.draining:
                self.may_bring_tasks = False
            self._on_drain_progress()

    def _beat_in(self, interval_s: float) -> None:
        def beat() -> None:
            self._held.ask_for_message()
            self._beat_in(interval_s)

        self._heartbeat = asyncio.get_running_loop().call_later(interval_s, beat)
