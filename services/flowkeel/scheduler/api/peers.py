"""Relaying between replicas: one batched stream to each, carrying requests out and answers back."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from itertools import count
from typing import Any, Final

import grpc
import msgspec
from msgspec import Struct

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import encode, exact_number
from flowkeel.scheduler.api.streams import BROKEN, reading
from flowkeel.scheduler.background import Background
from flowkeel.scheduler.requests import Progress, Redo, Reply, Request
from flowkeel.scheduler.router import Router
from flowkeel.serving.auth import Caller
from flowkeel.store.migrations import FORMAT_VERSION, require_same_format
from flowkeel.v1 import common_pb2, internal_pb2, internal_pb2_grpc
from flowkeel.wire.channels import MAX_MESSAGE_BYTES, Endpoint
from flowkeel.wire.errors import error_message, error_of
from flowkeel.wire.outbox import Outbox


class _Ask(Struct, array_like=True, gc=False):
    id: int
    key: str
    request: Request


class _Answer(Struct, array_like=True, gc=False):
    id: int
    value: Any = None
    progress: Progress | None = None
    error: bytes | None = None
    redo: Redo | None = None


_decode_ask: Final = msgspec.json.Decoder(_Ask, float_hook=exact_number).decode
_decode_answer: Final = msgspec.json.Decoder(_Answer, float_hook=exact_number).decode
_LARGEST_ASK_BYTES: Final = MAX_MESSAGE_BYTES - 1024


def encode_answer(number: int, outcome: Any) -> bytes:
    if type(outcome) is Progress:
        return encode(_Answer(number, progress=outcome))
    if isinstance(outcome, FlowkeelError):
        return encode(_Answer(number, error=error_message(outcome).SerializeToString()))
    return encode(_Answer(number, redo=outcome) if type(outcome) is Redo else _Answer(number, outcome))


def decode_answer(data: bytes) -> tuple[int, Any]:
    answer = _decode_answer(data)
    if answer.error is not None:
        return answer.id, error_of(common_pb2.Error.FromString(answer.error))
    return answer.id, answer.progress or answer.redo or answer.value


class PeerService:
    def __init__(self, router: Router) -> None:
        self._router = router

    async def exchange(
        self, requests: AsyncIterator[internal_pb2.ExchangeRequest], caller: Caller
    ) -> AsyncIterator[internal_pb2.ExchangeResponse]:
        outbox: Outbox[bytes] = Outbox()

        def answer(number: int, outcome: Any) -> None:
            data = encode_answer(number, outcome)
            outbox.put(data, len(data))

        async def read() -> None:
            async for request in requests:
                require_same_format(request.format)
                for ask in map(_decode_ask, request.messages):
                    self._router.take_relayed(ask.key, ask.request, partial(answer, ask.id))

        yield internal_pb2.ExchangeResponse()
        async with reading(read(), outbox.close):
            while messages := await outbox.take():
                yield internal_pb2.ExchangeResponse(messages=messages)


class _Link:
    def __init__(self) -> None:
        self.outbox: Outbox[bytes] = Outbox()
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
            self._channels[address] = Endpoint(address, self._own.token, self._own.tls).open()
        return self._channels[address]

    def send(self, address: str, key: str, request: Request, reply: Reply) -> None:
        number = next(self._numbers)
        data = encode(_Ask(number, key, request))
        if len(data) > _LARGEST_ASK_BYTES:
            message = f"the request is {len(data)} bytes, and replicas relay at most {_LARGEST_ASK_BYTES}"
            asyncio.get_running_loop().call_soon(reply, FlowkeelError("payload_too_large", message))
            return
        link = self._links.get(address)
        if link is None:
            link = self._links[address] = _Link()
            self._background.spawn(self._carry(address, self.channel(address), link))
        link.pending[number] = reply
        link.outbox.put(data, len(data))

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
                    await stream.write(internal_pb2.ExchangeRequest(messages=messages, format=FORMAT_VERSION))

            # Nothing is sent before the other's greeting, so a failure up to here took nothing.
            await stream.read()
            link.connected = True
            async with reading(write(), lambda: None):
                while isinstance(response := await stream.read(), internal_pb2.ExchangeResponse):
                    for number, outcome in map(decode_answer, response.messages):
                        link.pending.pop(number)(outcome)
        except BROKEN:
            pass
        finally:
            del self._links[address]
            for reply in link.pending.values():
                reply(Redo.MAYBE_TAKEN if link.connected else Redo.NOT_TAKEN)
