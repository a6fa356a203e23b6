"""One call from its headers to its status: authenticate, check the scope, run, report."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Final, TypeAlias

import grpc
import structlog
from google.protobuf.message import DecodeError

from flowkeel.model.errors import FlowkeelError
from flowkeel.serving import metrics
from flowkeel.serving.auth import NOBODY, Authenticator, Caller, revoked_key
from flowkeel.wire.errors import STATUS_KEY, grpc_code, status_of

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_FIRST_WRITE_S: Final = 0.25

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Method:
    name: str
    scopes: frozenset[str] | None
    run: Callable[[Any, Caller], Any]
    parse: Callable[[bytes], Any]
    serialize: Callable[[Any], bytes]
    streams_requests: bool = False
    streams_replies: bool = False
    audit_refusal: Callable[[Any, Caller, FlowkeelError], Awaitable[None]] | None = None


class Calls:
    """A server's open calls, which it ends when their key is revoked or it stops."""

    def __init__(self, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        self._open: dict[asyncio.Task[Any], Caller] = {}
        self._endings: dict[asyncio.Task[Any], FlowkeelError] = {}
        self._metrics = None
        if exposed := metrics.active.get():
            from flowkeel.serving.call_metrics import CallMetrics

            self._metrics = CallMetrics()
            exposed.sources.append(self._metrics.collect)
        if authenticator.keys is not None:
            authenticator.keys.on_revoked(self._end_for_key)

    def handler(self, method: Method) -> "grpc.RpcMethodHandler[Any, Any]":
        # gRPC is handed bytes, so that nothing is parsed for a caller who is then turned away.
        async def handle(request: Any, context: Context) -> bytes | None:
            return await self._serve(method, request, context)

        handler_of = {
            (False, False): grpc.unary_unary_rpc_method_handler,
            (False, True): grpc.unary_stream_rpc_method_handler,
            (True, False): grpc.stream_unary_rpc_method_handler,
            (True, True): grpc.stream_stream_rpc_method_handler,
        }[method.streams_requests, method.streams_replies]
        return handler_of(handle)

    def end_all(self, error: FlowkeelError) -> None:
        for task in self._open:
            self._end(task, error)

    def _end_for_key(self, key_id: str) -> None:
        for task, caller in self._open.items():
            if caller.key_id == key_id:
                self._end(task, revoked_key())

    def _end(self, task: asyncio.Task[Any], error: FlowkeelError) -> None:
        if task not in self._endings:
            self._endings[task] = error
            task.cancel()

    async def _serve(self, method: Method, request: Any, context: Context) -> bytes | None:
        task = asyncio.current_task()
        assert task is not None
        caller = NOBODY
        failure, code, began = None, grpc.StatusCode.OK, perf_counter()
        try:
            if method.scopes is not None:
                headers: Any = context.invocation_metadata()
                caller = await self._authenticator.authenticate(dict(headers))
                if refusal := caller.refusal(method.scopes):
                    await _report_refusal(method, request, caller, refusal)
                    raise refusal
            self._open[task] = caller
            request = _Requests(method, context) if method.streams_requests else _parse(method, request)
            if method.streams_replies:
                await _send_all(method, method.run(request, caller), context)
                return None
            return method.serialize(await method.run(request, caller))
        except FlowkeelError as error:
            failure = error
        except asyncio.CancelledError:
            if task not in self._endings:
                code = grpc.StatusCode.CANCELLED
                raise
            task.uncancel()
            failure = self._endings[task]
        except Exception:
            log.exception("a call failed unexpectedly", method=method.name, tenant=caller.tenant)
            failure = FlowkeelError("internal_error", "internal error; the service's log has the cause")
        finally:
            self._open.pop(task, None)
            self._endings.pop(task, None)
            if self._metrics:
                code = grpc_code(failure.code) if failure else code
                seconds = None if method.streams_replies else perf_counter() - began
                self._metrics.ended(method.name, code.name, seconds)
        if method.streams_requests and not isinstance(request, _Requests):
            await _let_first_write_finish(context)
        await _abort(context, failure)
        return None


class _Requests:
    """A stream's messages. Not a generator, so that any task may read it or leave it half read."""

    def __init__(self, method: Method, context: Context) -> None:
        self._method = method
        self._context = context

    def __aiter__(self) -> "_Requests":
        return self

    async def __anext__(self) -> Any:
        try:
            data = await self._context.read()
        except grpc.aio.BaseError:  # the call is over
            raise StopAsyncIteration from None
        if not isinstance(data, bytes):
            raise StopAsyncIteration
        return _parse(self._method, data)


def _parse(method: Method, data: bytes) -> Any:
    try:
        return method.parse(data)
    except DecodeError:
        raise FlowkeelError("validation_error", f"expected a protobuf request for {method.name}") from None


async def _report_refusal(method: Method, request: Any, caller: Caller, refusal: FlowkeelError) -> None:
    if method.audit_refusal is not None:
        # The caller hears only of the scope, whatever else is wrong with the request.
        with suppress(FlowkeelError):
            await method.audit_refusal(_parse(method, request), caller, refusal)


async def _send_all(method: Method, replies: AsyncGenerator[Any, None], context: Context) -> None:
    async with aclosing(replies):
        async for reply in replies:
            try:
                await context.write(method.serialize(reply))
            except grpc.aio.BaseError:  # the caller has gone
                return


async def _let_first_write_finish(context: Context) -> None:
    """Python's gRPC client replaces the status with INTERNAL if it arrives during a write."""
    with suppress(TimeoutError, grpc.aio.BaseError):
        # Shielded, since gRPC must see its read complete, which the end of the call brings about.
        await asyncio.wait_for(asyncio.shield(context.read()), _FIRST_WRITE_S)


async def _abort(context: Context, error: FlowkeelError) -> None:
    status = status_of(error)
    with suppress(grpc.aio.InternalError):  # the caller has gone
        await context.abort(
            grpc_code(error.code), status.message, ((STATUS_KEY, status.SerializeToString()),)
        )
