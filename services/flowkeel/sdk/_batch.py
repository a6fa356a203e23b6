"""The one stream that all of a client's starts and waits share."""

import asyncio
import contextvars
from itertools import count

from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._connection import MAX_VALUE_BYTES, Connection, Retries, Stubs, closed_error, too_large
from flowkeel.sdk._streams import converse
from flowkeel.v1.run_pb2 import BatchRequest, BatchResponse
from flowkeel.wire.channels import Metadata
from flowkeel.wire.errors import error_of
from flowkeel.wire.send_queue import SendQueue

Call = BatchRequest.Call
Reply = BatchResponse.Reply


class BatchStream:
    """When it breaks, each call on it is answered with the cause, and decides for itself to try again."""

    def __init__(self, stubs: Stubs, metadata: Metadata) -> None:
        self.outbox: SendQueue[Call] = SendQueue()
        self.waiting: dict[int, asyncio.Future[Reply | FlowkeelError]] = {}
        self.loop = asyncio.get_running_loop()
        conversation = converse(stubs.runs.Batch(metadata=metadata), self._next_request, self._deliver)
        self.task = self.loop.create_task(conversation, context=contextvars.Context())
        self.task.add_done_callback(self._fail_waiting)

    async def _next_request(self) -> BatchRequest:
        return BatchRequest(calls=await self.outbox.take())

    def _deliver(self, response: BatchResponse) -> None:
        take = self.waiting.pop
        for reply in response.replies:
            answer = take(reply.id, None)
            if answer is not None and not answer.done():
                answer.set_result(error_of(reply.error) if reply.HasField("error") else reply)

    def _fail_waiting(self, task: "asyncio.Task[FlowkeelError]") -> None:
        for answer in self.waiting.values():
            if answer.done():
                continue
            if not task.cancelled() and (fault := task.exception()):
                answer.set_exception(fault)
            else:
                answer.set_result(self.why_it_ended())

    def why_it_ended(self) -> FlowkeelError:
        return closed_error() if self.task.cancelled() else self.task.result()


class Batch:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stream: BatchStream | None = None
        self._numbers = count(1)

    async def call(self, call: Call, *, waits: bool) -> Reply:
        """Every call is safe to send again: a start carries a request id or a key."""
        call.id = number = next(self._numbers)
        size_bytes = call.ByteSize()
        if size_bytes > MAX_VALUE_BYTES:  # it would break the stream for every other call
            raise too_large("the request", size_bytes)
        if not self._connection.answered:
            await self._connection.reach()
        retries = None
        while True:
            stream = self._stream
            if stream is None or stream.task.done():
                stream = self._stream = BatchStream(self._connection.stubs, self._connection.metadata)
            answer = stream.waiting[number] = stream.loop.create_future()
            stream.outbox.put(call, size_bytes)
            try:
                reply: Reply | FlowkeelError = await answer
            except asyncio.CancelledError:
                stream.waiting.pop(number, None)
                raise
            if not isinstance(reply, FlowkeelError):
                return reply
            retries = retries or Retries(self._connection)
            await retries.pause(reply, waits=waits)

    async def close(self) -> None:
        if self._stream is not None:
            self._stream.task.cancel()
            await asyncio.wait([self._stream.task])
