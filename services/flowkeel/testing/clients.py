"""The SDK's two clients, as they are in a sandbox."""

import asyncio
import inspect
from collections.abc import AsyncIterator
from typing import Any, Self

from flowkeel.sdk._blocking import BlockingClient
from flowkeel.sdk._client import Client
from flowkeel.testing.driver import Driver

__tracebackhide__ = True  # pytest then shows the user's line, not these


class SandboxClient(BlockingClient):
    def __init__(self, driver: Driver, principal: str | None) -> None:
        self._client = driver.services.client(principal)
        self._wait_for = driver.call


class AsyncSandboxClient:
    """Stands for a `Client`. Each call is made on a thread, so the test's own event loop goes on."""

    def __init__(self, client: BlockingClient) -> None:
        self._client = client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __getattr__(self, name: str) -> Any:
        declared, member = getattr(Client, name), getattr(self._client, name)

        async def call(*args: Any, **kwargs: Any) -> Any:
            return await asyncio.to_thread(member, *args, **kwargs)

        async def iterate(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            items = member(*args, **kwargs)
            while (item := await asyncio.to_thread(next, items, None)) is not None:
                yield item

        if inspect.isasyncgenfunction(declared):
            return iterate
        return call if inspect.iscoroutinefunction(declared) else member
