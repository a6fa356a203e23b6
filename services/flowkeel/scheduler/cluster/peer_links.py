"""Relaying between replicas: one batched stream to each, carrying requests out and answers back."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, Final

import grpc
import msgspec
import structlog
from msgspec import Struct

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import encode, exact_number
from flowkeel.scheduler.api.streams import BROKEN, reading
from flowkeel.scheduler.background import Background
from flowkeel.scheduler.cluster.reachability import PROBE_TIMEOUT_S
from flowkeel.scheduler.cluster.requests import Progress, Redo, Reply, Request
from flowkeel.scheduler.cluster.router import Router
from flowkeel.serving.auth import Caller
from flowkeel.store.migrations import FORMAT_VERSION, require_same_format
from flowkeel.v1 import common_pb2, internal_pb2, internal_pb2_grpc
from flowkeel.wire.channels import Endpoint
from flowkeel.wire.errors import error_from_rpc, error_message, error_of
from flowkeel.wire.failover_channel import connect
from flowkeel.wire.send_queue import BATCH_BYTES, SendQueue

log = structlog.get_logger()


class _Numbered(Struct, array_like=True, gc=False):
    id: int


class _Ask(_Numbered):
    key: str
    request: Request


class _Answer(_Numbered):
    value: Any = None
    progress: Progress | None = None
    error: bytes | None = None
    redo: Redo | None = None


_decode_ask: Final = msgspec.json.Decoder(_Ask, float_hook=exact_number).decode
_decode_answer: Final = msgspec.json.Decoder(_Answer, float_hook=exact_number).decode
_decode_numbered: Final = msgspec.json.Decoder(_Numbered).decode


def encode_answer(number: int, outcome: Any) -> bytes:
    if type(outcome) is Progress:
        return encode(_Answer(number, progress=outcome))
    if isinstance(outcome, FlowkeelError):
        return encode(_Answer(number, error=error_message(outcome).SerializeToString()))
    return encode(_Answer(number, redo=outcome) if type(outcome) is Redo else _Answer(number, outcome))


def decode_answer(data: bytes) -> tuple[int, Any]:
    try:
        answer = _decode_answer(data)
    except msgspec.ValidationError as error:
        return _unreadable(data, error)
    if answer.error is not None:
        return answer.id, error_of(common_pb2.Error.FromString(answer.error))
    return answer.id, answer.progress or answer.redo or answer.value


def _unreadable(data: bytes, error: Exception) -> tuple[int, FlowkeelError]:
    """Fail only this request. If it broke the stream, it would be sent again and break the next one."""
    log.error("a message from another scheduler cannot be read", cause=str(error))
    message = "one scheduler could not read another's message; its log has the cause"
    return _decode_numbered(data).id, FlowkeelError("internal_error", message)


def _frames(messages: list[bytes]) -> Iterator[dict[str, Any]]:
    """The fields of each gRPC message for one batch, where a large message is always alone."""
    first = messages[0]
    pieces = range(0, len(first) - BATCH_BYTES, BATCH_BYTES)
    for start in pieces:
        yield {"piece": first[start : start + BATCH_BYTES]}
    yield {"messages": [first[len(pieces) * BATCH_BYTES :]] if pieces else messages}


class _Joiner:
    """Joins the pieces that `_frames` made, for one direction of one stream."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def messages(
        self, frame: internal_pb2.ExchangeRequest | internal_pb2.ExchangeResponse
    ) -> Sequence[bytes]:
        if piece := frame.piece:
            self._pieces.append(piece)
        elif self._pieces:
            pieces, self._pieces = self._pieces, []
            return [b"".join((*pieces, *frame.messages))]
        return frame.messages


class PeerService:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def exchange(
        self, requests: AsyncIterator[internal_pb2.ExchangeRequest], caller: Caller
    ) -> AsyncIterator[internal_pb2.ExchangeResponse]:
        outbox: SendQueue[bytes] = SendQueue()

        def answer(number: int, outcome: Any) -> None:
            data = encode_answer(number, outcome)
            outbox.put(data, len(data))

        async def read() -> None:
            joiner = _Joiner()
            async for request in requests:
                require_same_format(request.format)
                for data in joiner.messages(request):
                    try:
                        ask = _decode_ask(data)
                    except msgspec.ValidationError as error:
                        answer(*_unreadable(data, error))
                    else:
                        self._router.take_relayed(ask.key, ask.request, partial(answer, ask.id))

        yield internal_pb2.ExchangeResponse(replica_id=self._router.reach.own_id)
        async with reading(read(), outbox.close):
            while messages := await outbox.take():
                for fields in _frames(messages):
                    yield internal_pb2.ExchangeResponse(**fields)


class _Link:
    def __init__(self) -> None:
        self.outbox: SendQueue[bytes] = SendQueue()
        self.pending: dict[int, Reply] = {}
        self.connected = False


class PeerLinks:
    """`own` is this replica's endpoint, whose token and TLS settings also reach the others."""

    def __init__(self, own: Endpoint) -> None:
        self._own = own
        self._links: dict[str, _Link] = {}
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._numbers = count()
        self._background = Background()

    def channel(self, address: str) -> grpc.aio.Channel:
        if address not in self._channels:
            self._channels[address] = connect(replace(self._own, address=address))
        return self._channels[address]

    def send(self, address: str, key: str, request: Request, reply: Reply) -> None:
        number = next(self._numbers)
        data = encode(_Ask(number, key, request))
        link = self._links.get(address)
        if link is None:
            link = self._links[address] = _Link()
            self._background.spawn(self._carry(address, self.channel(address), link))
        link.pending[number] = reply
        link.outbox.put(data, len(data))

    async def probes(self, address: str, replica_id: str) -> AsyncGenerator[str | None, None]:
        """On a connection of their own, so that they never wait behind a large message."""
        async with replace(self._own, address=address).open() as channel:
            exchange = internal_pb2_grpc.PeerServiceStub(channel).Exchange
            while True:
                call = exchange(metadata=self._own.metadata, timeout=PROBE_TIMEOUT_S)
                with suppress(*BROKEN):  # reading gives the cause
                    await call.done_writing()
                try:
                    answered_by = [response.replica_id async for response in call]
                except grpc.aio.AioRpcError as failed:
                    yield error_from_rpc(failed).message
                else:
                    yield None if answered_by == [replica_id] else "another scheduler answers at its address"

    def keep(self, addresses: set[str]) -> None:
        for address in self._channels.keys() - addresses:
            self._background.spawn(self._channels.pop(address).close())

    async def close(self) -> None:
        await self._background.close()
        for channel in self._channels.values():
            await channel.close()

    async def _carry(self, address: str, channel: grpc.aio.Channel, link: _Link) -> None:
        try:
            stream = internal_pb2_grpc.PeerServiceStub(channel).Exchange(metadata=self._own.metadata)

            async def write() -> None:
                while messages := await link.outbox.take():
                    for fields in _frames(messages):
                        await stream.write(internal_pb2.ExchangeRequest(format=FORMAT_VERSION, **fields))

            # Nothing is sent before the other's greeting, so a failure up to here took nothing.
            await stream.read()
            link.connected = True
            joiner = _Joiner()
            async with reading(write(), lambda: None):
                while isinstance(response := await stream.read(), internal_pb2.ExchangeResponse):
                    for number, outcome in map(decode_answer, joiner.messages(response)):
                        link.pending.pop(number)(outcome)
        except BROKEN:
            pass
        finally:
            del self._links[address]
            for reply in link.pending.values():
                reply(Redo.MAYBE_TAKEN if link.connected else Redo.NOT_TAKEN)
