"""Running both directions of a gRPC stream until it breaks."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import grpc

from flowkeel.model.errors import FlowkeelError
from flowkeel.wire.errors import error_from_rpc

Request = TypeVar("Request")
Response = TypeVar("Response")


async def converse(
    call: "grpc.aio.StreamStreamCall[Request, Response]",
    next_request: Callable[[], Awaitable[Request]],
    on_response: Callable[[Response], None],
) -> FlowkeelError:
    """Returns why the stream ended."""

    async def send() -> None:
        # A write to a broken stream fails vaguely. The reading side gets the true status.
        with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
            while True:
                await call.write(await next_request())

    sending = asyncio.create_task(send())
    try:
        async for response in call:
            on_response(response)
    except grpc.aio.AioRpcError as failed:
        error = error_from_rpc(failed)
        # A fault in serving the stream is no reason to give up all the work that shares it.
        if error.code != "internal_error":
            return error
        return FlowkeelError("service_unavailable", f"the stream broke: {error.message}")
    finally:
        sending.cancel()
        call.cancel()
    return FlowkeelError("service_unavailable", "the server ended the stream")
