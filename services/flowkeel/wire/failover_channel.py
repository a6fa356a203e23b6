"""A channel that takes a new connection when the one that it has is of no use.

gRPC keeps a connection for as long as it answers pings, even to a replica that says it is not serving.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import cache, partial
from math import inf
from typing import Any, Final, cast

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from flowkeel.wire.channels import PATIENT, SHUFFLED, Endpoint, Options
from flowkeel.wire.errors import STATUS_KEY

_HEALTH_TIMEOUT_S: Final = 1.0
_BETWEEN_LOOKS_S: Final = 0.2
# Connections that time out this soon after one another are jammed by our own data, not silent.
_JAMMED_WITHIN_S: Final = 5.0


def connect(endpoint: Endpoint) -> grpc.aio.Channel:
    """It has what stubs need, and `close`."""
    return cast(grpc.aio.Channel, _MovingChannel(endpoint))


class _MovingChannel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._channel = endpoint.open()
        self._open_calls = Counter({self._channel: 0})  # a channel that was left closes with its last call
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_looking = False
        self._closed = False
        self._timed_out_at = -inf
        self.unary_unary = partial(self._method, "unary_unary")
        self.unary_stream = partial(self._method, "unary_stream")
        self.stream_stream = partial(self._method, "stream_stream")

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for channel in list(self._open_calls):
            await channel.close()

    def _method(self, kind: str, *path: Any, **codecs: Any) -> Callable[..., Any]:
        on = cache(lambda channel: getattr(channel, kind)(*path, **codecs))

        def start(*request: Any, **options: Any) -> Any:
            channel = self._channel
            call = on(channel)(*request, **options)
            self._open_calls[channel] += 1
            call.add_done_callback(lambda ended: self._spawn(self._after(ended, channel)))
            return call

        return start

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        if self._closed:
            work.close()
            return
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _after(self, call: grpc.aio.Call, channel: grpc.aio.Channel) -> None:
        if channel is self._channel and await call.code() is grpc.StatusCode.UNAVAILABLE:
            if (await call.trailing_metadata()).get(STATUS_KEY):
                await self._leave_if_not_serving()
            elif "ping timeout" in await call.details():
                self._follow_timeout()
        self._open_calls[channel] -= 1
        if channel is not self._channel and not self._open_calls[channel]:
            await channel.close()
            del self._open_calls[channel]

    def _follow_timeout(self) -> None:
        """On a very slow link a ping waits behind a large message, which would then never get through."""
        earlier, self._timed_out_at = self._timed_out_at, asyncio.get_running_loop().time()
        self._channel = self._open(PATIENT if self._timed_out_at - earlier < _JAMMED_WITHIN_S else ())

    async def _leave_if_not_serving(self) -> None:
        if self._is_looking:
            return
        self._is_looking = True
        try:
            if await _health(self._channel) == HealthCheckResponse.NOT_SERVING:
                other = self._open(SHUFFLED)
                if await _health(other) == HealthCheckResponse.SERVING:
                    self._channel = other
                else:
                    await other.close()
                    del self._open_calls[other]
            await asyncio.sleep(_BETWEEN_LOOKS_S)
        finally:
            self._is_looking = False

    def _open(self, options: Options) -> grpc.aio.Channel:
        channel = self._endpoint.open(options)
        self._open_calls[channel] = 0
        return channel


async def _health(channel: grpc.aio.Channel) -> int | None:
    stub: Any = HealthStub(channel)
    try:
        response: HealthCheckResponse = await stub.Check(HealthCheckRequest(), timeout=_HEALTH_TIMEOUT_S)
    except grpc.aio.AioRpcError:
        return None
    return response.status
