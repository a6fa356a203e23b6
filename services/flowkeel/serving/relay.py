"""Passing unary calls on to another service as bytes, so that one address serves the whole API."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving.auth import Caller
from flowkeel.wire.channels import Endpoint
from flowkeel.wire.errors import error_from_rpc, is_unanswered
from flowkeel.wire.failover_channel import connect

PATIENCE_S: Final = 5.0
_RETRY_S: Final = 0.1
_CALL_TIMEOUT_S: Final = 120.0

log = structlog.get_logger()


class Relay:
    """A call is sent again while the service restarts, so relay only calls that can be repeated."""

    def __init__(self, endpoint: Endpoint, patience_s: float = PATIENCE_S) -> None:
        self._endpoint = endpoint
        self._patience_s = patience_s
        self._channel = connect(endpoint)

    def forwarder(self, method: MethodDescriptor) -> Callable[[bytes, Caller], Awaitable[bytes]]:
        service = method.containing_service
        send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            f"/{service.full_name}/{method.name}"
        )

        async def forward(request: bytes, caller: Caller) -> bytes:
            clock = asyncio.get_running_loop().time
            give_up_at = clock() + self._patience_s
            metadata = caller.onward(self._endpoint)
            while True:
                try:
                    return await send(request, metadata=metadata, timeout=_CALL_TIMEOUT_S)
                except grpc.aio.AioRpcError as failed:
                    if not is_unanswered(failed) or clock() >= give_up_at:
                        raise self._error(service.name, failed) from None
                await asyncio.sleep(_RETRY_S)

        return forward

    async def close(self) -> None:
        await self._channel.close()

    def _error(self, service: str, failed: grpc.aio.AioRpcError) -> FlowkeelError:
        if failed.code() == grpc.StatusCode.UNAUTHENTICATED:
            cause = "refused this service's token: all services need the same FLOWKEEL_SERVICE_TOKEN"
        elif is_unanswered(failed):
            cause = "is not answering"
        else:
            return error_from_rpc(failed)
        log.warning("a relayed call failed", address=self._endpoint.address, cause=failed.details())
        return FlowkeelError(
            "upstream_unavailable", f"{service} at {self._endpoint.address} {cause}", retry_after_ms=1000
        )
