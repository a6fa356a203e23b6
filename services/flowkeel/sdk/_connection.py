"""A channel to the engine, and calls on it that ride out its restarts."""

import asyncio
import os
import random
import re
from collections.abc import AsyncGenerator
from functools import cached_property
from typing import Final, TypeVar

import grpc
from google.protobuf.message import Message

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.limits import exceeded
from flowkeel.v1 import (
    compensation_pb2_grpc,
    key_pb2_grpc,
    run_pb2,
    run_pb2_grpc,
    schedule_pb2_grpc,
    worker_pb2_grpc,
    workflow_pb2_grpc,
)
from flowkeel.wire.channels import DEFAULT_ADDRESS, MAX_MESSAGE_BYTES, Endpoint, Tls
from flowkeel.wire.errors import RETRYABLE_CODES, error_from_rpc, is_unanswered
from flowkeel.wire.failover_channel import connect

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response")

# Leaves room for what travels around a value in its message.
MAX_VALUE_BYTES: Final = MAX_MESSAGE_BYTES - 1024 * 1024

_FIRST_BACKOFF_S: Final = 0.02
_LONGEST_BACKOFF_S: Final = 0.5
# gRPC gives up on a silent peer sooner than this, so a wait that lasted so long was being served.
_STEADY_S: Final = 30.0
_HEADER_VALUE: Final = re.compile(r"[ -~]+")


def too_large(what: str, size_bytes: int) -> FlowkeelError:
    return exceeded(what, "message_bytes", MAX_VALUE_BYTES, size_bytes)


def closed_error() -> FlowkeelError:
    return FlowkeelError("flowkeel.client_closed", "the client has been closed")


class Backoff:
    def __init__(self, longest_s: float = _LONGEST_BACKOFF_S) -> None:
        self._next_s = _FIRST_BACKOFF_S
        self._longest_s = longest_s

    def delay_s(self, error: FlowkeelError) -> float:
        """Never less than the engine's hint, and spread so that callers do not come back together."""
        delay_s = max(self._next_s, (error.retry_after_ms or 0) / 1000)
        self._next_s = min(2 * self._next_s, self._longest_s)
        return delay_s * random.uniform(1, 1.5)


class Retries:
    """Paces one call's attempts through an outage, and gives up when the client's patience is spent."""

    def __init__(self, connection: "Connection") -> None:
        self.in_doubt = False  # an earlier attempt may have taken effect
        self._connection = connection
        self._backoff = Backoff()
        self._spent_s = 0.0
        self._tried_at = asyncio.get_running_loop().time()

    async def pause(self, error: FlowkeelError, *, waits: bool = False) -> None:
        """Sleep until the next attempt, or raise. With `waits`, an attempt is meant to last."""
        connection, clock = self._connection, asyncio.get_running_loop().time
        if error.code not in RETRYABLE_CODES:
            raise error from None
        self.in_doubt |= error.code != "rate_limited"
        lasted_s = clock() - self._tried_at
        if not waits:
            self._spent_s += lasted_s
        elif lasted_s > _STEADY_S:
            self._spent_s, self._backoff = 0.0, Backoff()
        delay_s = self._backoff.delay_s(error)
        self._spent_s += delay_s
        if self._spent_s > connection.patience_s:
            raise FlowkeelError(
                error.code,
                f"gave up on {connection.address} after {connection.patience_s:g} s: {error.message}",
                details=error.details,
                retry_after_ms=error.retry_after_ms,
            ) from None
        await asyncio.sleep(delay_s)
        self._tried_at = clock()


class Stubs:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self.runs = run_pb2_grpc.RunServiceStub(channel)
        self.workflows = workflow_pb2_grpc.WorkflowServiceStub(channel)
        self.compensation = compensation_pb2_grpc.CompensationServiceStub(channel)
        self.schedules = schedule_pb2_grpc.ScheduleServiceStub(channel)
        self.keys = key_pb2_grpc.KeyServiceStub(channel)
        self.work = worker_pb2_grpc.WorkerServiceStub(channel)


class Connection:
    """Opens nothing until first used, and belongs to that event loop from then on."""

    def __init__(
        self,
        address: str | None,
        api_key: str | None,
        tls: Tls | None,
        tenant: str | None,
        principal: str | None = None,
        patience_s: float = 0.0,
        connect_timeout_s: float = 0.0,
    ) -> None:
        self.address = address or os.environ.get("FLOWKEEL_ADDRESS") or DEFAULT_ADDRESS
        if "://" in self.address and self.address.startswith("http"):
            raise FlowkeelError("validation_error", "address: expected HOST:PORT, found an HTTP URL")
        key = (os.environ.get("FLOWKEEL_API_KEY", "") if api_key is None else api_key).strip()
        for name, value in (("api_key", key), ("tenant", tenant), ("principal", principal)):
            if value and not _HEADER_VALUE.fullmatch(value):
                raise FlowkeelError("validation_error", f"{name}: expected printable ASCII characters only")
        self._endpoint = Endpoint(self.address, key or None, tls, may_use_proxy=True)
        identity = (("flowkeel-tenant", tenant), ("flowkeel-principal", principal))
        self.metadata = (*self._endpoint.metadata, *((name, value) for name, value in identity if value))
        self.patience_s = patience_s
        self.answered = False
        self.closed = False
        self._connect_timeout_s = connect_timeout_s
        self._reaching: asyncio.Task[str | None] | None = None

    @cached_property
    def stubs(self) -> Stubs:
        if self.closed:
            raise closed_error()
        try:
            return Stubs(connect(self._endpoint))
        except OSError as error:
            message = f"cannot read the TLS file {error.filename}: {error.strerror}"
            raise FlowkeelError("validation_error", message) from None

    async def close(self) -> None:
        self.closed, self.answered = True, False
        if stubs := vars(self).pop("stubs", None):
            await stubs.channel.close()

    async def reach(self) -> None:
        """An address that has never answered is more likely wrong than restarting, so it gets less time."""
        if self.answered:
            return
        if self._reaching is None or self._reaching.done():
            self._reaching = asyncio.create_task(self._probe(self.stubs))
        cause = await asyncio.shield(self._reaching)
        if self.closed:
            raise closed_error()
        if cause is not None:
            message = f"no Flowkeel server answered at {self.address}: {cause}"
            raise FlowkeelError("service_unavailable", message)
        self.answered = True

    async def _probe(self, stubs: Stubs) -> str | None:
        """Why there was no answer, or None if there was one, even a refusal."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + self._connect_timeout_s
        while not self.closed:
            try:
                timeout_s = max(deadline - clock(), 1.0)
                await stubs.runs.GetCapabilities(run_pb2.GetCapabilitiesRequest(), timeout=timeout_s)
            except grpc.aio.AioRpcError as failed:
                if is_unanswered(failed):
                    if clock() >= deadline:
                        return (failed.details() or "").rpartition("last error: ")[2]
                    await asyncio.sleep(0.05)
                    continue
            except asyncio.CancelledError:
                if not self.closed:
                    raise
            break
        return None

    async def once(
        self, method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]", request: Request
    ) -> Response:
        if self.closed:
            raise closed_error()
        if request.ByteSize() > MAX_VALUE_BYTES:
            raise too_large("the request", request.ByteSize())
        try:
            return await method(request, metadata=self.metadata)
        except (grpc.aio.AioRpcError, asyncio.CancelledError) as failed:
            raise self._error_of(failed) from None

    async def call(
        self,
        method: "grpc.aio.UnaryUnaryMultiCallable[Request, Response]",
        request: Request,
        *,
        retries: Retries | None = None,
    ) -> Response:
        """Send again through an outage, so use it only for requests that are safe to repeat."""
        await self.reach()
        retries = retries or Retries(self)
        while True:
            try:
                return await self.once(method, request)
            except FlowkeelError as error:
                await retries.pause(error)

    async def stream(
        self, method: "grpc.aio.UnaryStreamMultiCallable[Request, Response]", request: Request
    ) -> AsyncGenerator[Response, None]:
        """After a break, sends `request` again as it then stands, so the caller can move it on."""
        await self.reach()
        retries = Retries(self)
        while not self.closed:
            call = method(request, metadata=self.metadata)
            try:
                async for response in call:
                    yield response
                    retries = Retries(self)
                return
            except (grpc.aio.AioRpcError, asyncio.CancelledError) as failed:
                await retries.pause(self._error_of(failed), waits=True)
            finally:
                call.cancel()
        raise closed_error()

    def _error_of(self, failed: BaseException) -> FlowkeelError:
        if isinstance(failed, grpc.aio.AioRpcError):
            return error_from_rpc(failed)
        task = asyncio.current_task()
        if self.closed and task is not None and not task.cancelling():
            return closed_error()  # closing a channel cancels its calls
        raise failed
