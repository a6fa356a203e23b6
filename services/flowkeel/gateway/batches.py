"""Starts and waits, on one batched stream for each key: a gRPC call of their own would cost far more."""

from itertools import count
from typing import Final

from flowkeel.gateway.errors import unreachable
from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._batch import BatchStream, Call, Reply
from flowkeel.sdk._connection import Stubs
from flowkeel.wire.channels import Metadata

# A wait whose caller has left stays open in the scheduler until its stream closes, so streams are renewed.
ADMITS_FOR_S: Final = 10.0


class Batches:
    def __init__(self, stubs: Stubs) -> None:
        self._stubs = stubs
        self._admitting: dict[Metadata, _CallerStream] = {}

    async def call(self, call: Call, metadata: Metadata) -> Reply:
        stream = self._admitting.get(metadata)
        if stream is None or stream.task.done():
            stream = self._admitting[metadata] = _CallerStream(self._stubs, metadata, self._admitting)
        return await stream.call(call)


class _CallerStream(BatchStream):
    """It takes new calls for as long as it is in `admitting`, and then closes once its last is answered."""

    def __init__(self, stubs: Stubs, metadata: Metadata, admitting: dict[Metadata, "_CallerStream"]) -> None:
        super().__init__(stubs, metadata)
        self._metadata = metadata
        self._admitting = admitting
        self._numbers = count()
        self._timer = self.loop.call_later(ADMITS_FOR_S, self._retire)
        self.task.add_done_callback(lambda _: self._retire())

    async def call(self, call: Call) -> Reply:
        call.id = next(self._numbers)
        answer = self.waiting[call.id] = self.loop.create_future()
        self.outbox.put(call, call.ByteSize())
        try:
            reply: Reply | FlowkeelError = await answer
        finally:
            self.waiting.pop(call.id, None)
            self._close_if_idle()
        if isinstance(reply, FlowkeelError):
            raise reply
        return reply

    def why_it_ended(self) -> FlowkeelError:
        cause = super().why_it_ended()
        return unreachable() if self.task.cancelled() or cause.code == "service_unavailable" else cause

    def _retire(self) -> None:
        self._timer.cancel()
        if self._admitting.get(self._metadata) is self:
            del self._admitting[self._metadata]
        self._close_if_idle()

    def _close_if_idle(self) -> None:
        if not self.waiting and self._admitting.get(self._metadata) is not self:
            self.task.cancel()
