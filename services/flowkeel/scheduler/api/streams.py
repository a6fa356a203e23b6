"""Reading one half of a two-way stream while the other is written."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, Final

import grpc

# What reading or writing raises once a stream has broken, or its channel has been closed.
BROKEN: Final = (grpc.aio.AioRpcError, grpc.aio.BaseError, asyncio.InvalidStateError)


@asynccontextmanager
async def reading(work: Coroutine[Any, Any, None], ended: Callable[[], None]) -> AsyncIterator[None]:
    """Run `work` beside the block and call `ended` when it is over. Its error is raised after the block."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: ended())
    try:
        yield
    finally:
        task.cancel()
        error = task.exception() if task.done() and not task.cancelled() else None
    if error:
        raise error
