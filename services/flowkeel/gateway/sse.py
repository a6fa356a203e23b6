"""Responses that last: server-sent events, and giving up on a caller who has left."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from typing import Final, TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

Result = TypeVar("Result")

KEEP_ALIVE_S: Final = 15.0


def frame(event: str, data: bytes, event_id: int | None = None) -> bytes:
    """`data` is JSON, where a line break can only be white space."""
    start = b"" if event_id is None else b"id: %d\n" % event_id
    return b"%sevent: %s\ndata: %s\n\n" % (start, event.encode(), data.translate(None, b"\r\n"))


def event_stream(frames: AsyncGenerator[bytes, None]) -> Response:
    """Sends each frame as it comes, with keep-alives between, and closes `frames` if the caller leaves."""
    return _EventStream(frames)


async def while_connected(receive: Receive, work: Awaitable[Result]) -> Result:
    """The request's body must have been read. Raises ClientDisconnect, having cancelled `work`."""
    task = asyncio.current_task()
    assert task is not None

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        task.cancel()

    watching = asyncio.create_task(watch())
    try:
        return await work
    except asyncio.CancelledError:
        if watching.done() and not task.uncancel():
            raise ClientDisconnect from None
        raise
    finally:
        watching.cancel()


class _EventStream(Response):
    def __init__(self, frames: AsyncGenerator[bytes, None]) -> None:
        self._frames = frames
        self.status_code = 200
        self.raw_headers = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def keep_alive() -> None:
            while True:
                await write(b": keep-alive\n\n")  # the first makes proxies pass the headers on
                await asyncio.sleep(KEEP_ALIVE_S)

        async def write_frames() -> None:
            async with aclosing(self._frames):
                async for data in self._frames:
                    await write(data)

        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        keeping_alive = asyncio.create_task(keep_alive())
        try:
            await while_connected(receive, write_frames())
        finally:
            keeping_alive.cancel()
        await send({"type": "http.response.body"})
