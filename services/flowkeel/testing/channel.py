"""What the client's stubs need of a gRPC channel, as direct calls to the services' own methods."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import Authenticator, Caller
from flowkeel.serving.server import snake_case
from flowkeel.wire.channels import Metadata


class LocalChannel:
    def __init__(self, services: object) -> None:
        self._services = services

    def unary_unary(self, path: str, **_: Any) -> Callable[..., Any]:
        async def call(request: Any, metadata: Metadata = (), **_: Any) -> Any:
            return await self._method(path)(request, await _caller(metadata))

        return call

    def unary_stream(self, path: str, **_: Any) -> Callable[..., Any]:
        return lambda request=None, metadata=(), **_: _LocalStream(self._method(path), request, metadata)

    stream_stream = unary_stream

    async def close(self) -> None:
        """It holds nothing open."""

    def _method(self, path: str) -> Any:
        name = path.rpartition("/")[2]
        if method := getattr(self._services, snake_case(name), None):
            return method
        raise FlowkeelError("capability_required", f"a sandbox has no {name}")


class _LocalStream:
    """With no `request`, the requests are those written to it."""

    def __init__(self, method: Any, request: Any, metadata: Metadata) -> None:
        self._method = method
        self._request = request
        self._metadata = metadata
        self._written: asyncio.Queue[Any] = asyncio.Queue()
        self.write = self._written.put

    async def __aiter__(self) -> AsyncIterator[Any]:
        request = self._requests() if self._request is None else self._request
        async for response in self._method(request, await _caller(self._metadata)):
            yield response

    def cancel(self) -> None:
        """The method runs only while it is read."""

    async def _requests(self) -> AsyncIterator[Any]:
        while True:
            yield await self._written.get()


async def _caller(metadata: Metadata) -> Caller:
    return await Authenticator().authenticate(dict(metadata))
