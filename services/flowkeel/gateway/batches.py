"""Starts and waits, on one batched stream for each key: a gRPC call of their own would cost far more."""

import asyncio
from itertools import count
from typing import Final

from flowkeel.gateway.errors import unreachable
from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._connection import Stubs
from flowkeel.sdk._streams import converse
from flowkeel.v1.run_pb2 import BatchRequest, BatchResponse
from flowkeel.wire.channels import Metadata
from flowkeel.wire.errors import error_of
from flowkeel.wire.outbox import SendQueue

Call = BatchRequest.Call
Reply = BatchResponse.Reply

# A wait whose caller has left stays open in the scheduler until its stream closes, so streams are renewed.
ADMITS_FOR_S: Final = 10.0


class Batches:
    def __init__(self, stubs: Stubs) -> None:
        self._stubs = stubs
        self._admitting: dict[Metadata, _Stream] = {}

    async def call(self, call: Call, metadata: Metadata) -> Reply:
        stream = self._admitting.get(metadata)
        if stream is None:
            stream = self._admitting[metadata] = _Stream(self._stubs, metadata, self._admitting)
        reply = await stream.call(call)
        if isinstance(reply, FlowkeelError):
            raise reply
        if reply.HasField("error"):
            raise error_of(reply.error)
        return reply


class _Stream:
    """It stands in `admitting` for a while, and after that closes with its last call."""

    def __init__(self, stubs: Stubs, metadata: Metadata, admitting: dict[Metadata, "_Stream"]) -> None:
        self._metadata = metadata
        self._admitting = admitting
        self._outbox: SendQueue[Call] = SendQueue()
        self._numbers = count()
        self._open: dict[int, asyncio.Future[Reply | FlowkeelError]] = {}
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(ADMITS_FOR_S, self._retire)
        self._retired = False
        self._task = self._loop.create_task(self._run(stubs))

    async def call(self, call: Call) -> Reply | FlowkeelError:
        call.id = next(self._numbers)
        self._open[call.id] = self._loop.create_future()
        self._outbox.put(call, call.ByteSize())
        try:
            return await self._open[call.id]
        finally:
            del self._open[call.id]
            self._close_if_spent()

    async def _run(self, stubs: Stubs) -> None:
        cause = unreachable()
        try:
            ending = await converse(stubs.runs.Batch(metadata=self._metadata), self._take, self._deliver)
            cause = cause if ending.code == cause.code else ending
        finally:
            self._retire()
            for number in self._open:
                self._answer(number, cause)

    async def _take(self) -> BatchRequest:
        return BatchRequest(calls=await self._outbox.take())

    def _deliver(self, response: BatchResponse) -> None:
        for reply in response.replies:
            self._answer(reply.id, reply)

    def _answer(self, number: int, outcome: Reply | FlowkeelError) -> None:
        if (answer := self._open.get(number)) and not answer.done():
            answer.set_result(outcome)

    def _retire(self) -> None:
        if not self._retired:
            self._retired = True
            self._timer.cancel()
            del self._admitting[self._metadata]
            self._close_if_spent()

    def _close_if_spent(self) -> None:
        if self._retired and not self._open:
            self._task.cancel()
