"""A real server around a small RunService, and plain calls to any RPC."""

import asyncio
from contextlib import asynccontextmanager

import grpc
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc

from flowkeel.model.errors import FlowkeelError, Issue
from flowkeel.serving.server import Server, ServerSettings
from flowkeel.v1 import run_pb2
from flowkeel.wire.channels import Endpoint
from flowkeel.wire.errors import error_from_rpc

RUNS = run_pb2.DESCRIPTOR.services_by_name["RunService"]
TOKEN = "t" * 32


class Runs:
    def __init__(self):
        self.callers = []
        self.refusals = []
        self.entered = asyncio.Event()
        self.release = asyncio.Event()
        self.stream_closed = asyncio.Event()

    async def get_run(self, request, caller):
        self.callers.append(caller)
        if request.run_id == "refuse":
            raise FlowkeelError(
                "validation_error", "é is wrong", issues=[Issue("invalid_field", "a.b", "no")]
            )
        if request.run_id == "crash":
            raise KeyError("a fault")
        return run_pb2.GetRunResponse()

    async def wait_run(self, request, caller):
        self.entered.set()
        await self.release.wait()
        return run_pb2.WaitRunResponse()

    async def cancel_run(self, request, caller):
        return run_pb2.CancelRunResponse()

    async def batch(self, requests, caller):
        try:
            async for request in requests:
                yield run_pb2.BatchResponse(replies=[{"id": call.id} for call in request.calls])
        finally:
            self.stream_closed.set()

    async def resolve_interrupt(self, request, caller):
        return run_pb2.ResolveInterruptResponse()

    async def audit_refusal(self, action, request, caller, error):
        self.refusals.append((action, request.run_id, caller.principal, error.code))
        raise FlowkeelError("not_found", "which the caller must not hear")


@asynccontextmanager
async def serving(implementation=None, authenticator=None, *, relay_to=None, patience_s=5, **settings):
    server = Server(ServerSettings(**settings), authenticator)
    if relay_to:
        server.add_relay(RUNS, relay_to, patience_s=patience_s)
    else:
        server.add(RUNS, implementation or Runs())
    await server.start()
    try:
        yield server
    finally:
        await server.stop()


async def call(endpoint, method, request=None, headers=()):
    """The first reply of an RPC of any shape. `method` is a descriptor, or the name of one of RunService."""
    if isinstance(method, str):
        method = RUNS.methods_by_name[method]
    if not isinstance(request, bytes):
        request = GetMessageClass(method.input_type)(**request or {}).SerializeToString()
    path = f"/{method.containing_service.full_name}/{method.name}"
    options = {"metadata": (*endpoint.metadata, *headers), "timeout": 60}
    async with endpoint.open() as channel:
        try:
            if method.client_streaming:
                stream = channel.stream_stream(path)(**options)
                await stream.write(request)
                reply = await stream.read()
            elif method.server_streaming:
                reply = await channel.unary_stream(path)(request, **options).read()
            else:
                reply = await channel.unary_unary(path)(request, **options)
        except grpc.aio.AioRpcError as failed:
            raise error_from_rpc(failed) from None
    return GetMessageClass(method.output_type).FromString(reply or b"")


async def health(address, service=""):
    async with Endpoint(address).open() as channel:
        reply = await health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=service)
        )
    return reply.ServingStatus.Name(reply.status)


async def outcome(pending):
    """A call's error code, or `ok`."""
    try:
        await pending
    except FlowkeelError as error:
        return error.code
    return "ok"
