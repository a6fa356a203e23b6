"""Flowkeel's own REST routes. Each RPC whose `(call)` option names a route gets one, with the same fields."""

from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import import_module
from typing import Any, Final

from google.protobuf.message import Message
from msgspec import UNSET
from msgspec.structs import asdict

from flowkeel.gateway.api.openwop.controls import trace_headers
from flowkeel.gateway.api.operations import IDEMPOTENCY_KEY, PATH_PARAMETER, ApiRequest, Operation
from flowkeel.gateway.api.proto_json import member_names, shape_of, to_json, to_message
from flowkeel.gateway.sse import while_connected
from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._batch import Call
from flowkeel.serving.call_options import options_of
from flowkeel.serving.server import snake_case
from flowkeel.v1 import compensation_pb2, key_pb2, run_pb2, schedule_pb2, workflow_pb2

PREFIX: Final = "/host/flowkeel"

# By the name of the service's stub in Upstream.
_SERVICES: Final = {
    "runs": run_pb2.DESCRIPTOR.services_by_name["RunService"],
    "workflows": workflow_pb2.DESCRIPTOR.services_by_name["WorkflowService"],
    "compensation": compensation_pb2.DESCRIPTOR.services_by_name["CompensationService"],
    "schedules": schedule_pb2.DESCRIPTOR.services_by_name["ScheduleService"],
    "keys": key_pb2.DESCRIPTOR.services_by_name["KeyService"],
}
# The first of these that a request has is what the Idempotency-Key header stands for.
_KEY_FIELDS: Final = ("idempotency_key", "signal_id", "request_id")


def operations() -> list[Operation]:
    rpcs = ((stub, rpc) for stub, service in _SERVICES.items() for rpc in service.methods)
    return [_operation(stub, rpc) for stub, rpc in rpcs if options_of(rpc).rest]


def _operation(stub: str, rpc: Any) -> Operation:
    method, path = options_of(rpc).rest.split()
    in_path = {parameter: snake_case(parameter) for parameter in PATH_PARAMETER.findall(path)}
    members = member_names(rpc.input_type)
    key_field = next((field for field in _KEY_FIELDS if field in members), None)
    send = _sender(stub, rpc)

    async def handle(asked: ApiRequest) -> Any:
        given = asdict(asked.given) | {field: asked.path[name] for name, field in in_path.items()}
        if key_field and (key := asked.headers.get(IDEMPOTENCY_KEY)):
            if given[key_field] not in (UNSET, key):
                raise FlowkeelError("idempotency_key_invalid", "the header and the body give different keys")
            given[key_field] = key
        return to_json(await send(asked, to_message(rpc.input_type, given)))

    return Operation(
        method,
        PREFIX + path,
        f"flowkeel{rpc.name}",
        _comment_of(rpc),
        handle,
        f"{rpc.containing_service.name}.{rpc.name}",
        takes=shape_of(rpc.input_type, frozenset(in_path.values())),
        gives=shape_of(rpc.output_type),
        headers=(IDEMPOTENCY_KEY,) if key_field else (),
        takes_yaml="documents" in members,
    )


def _comment_of(rpc: Any) -> str:
    """A descriptor has no comments, but the generated servicer keeps them as docstrings."""
    service = rpc.containing_service
    generated = import_module(service.file.name.replace("/", ".").replace(".proto", "_pb2_grpc"))
    comment = getattr(getattr(generated, f"{service.name}Servicer"), rpc.name).__doc__ or ""
    return " ".join(comment.split()).removesuffix(".")


def _sender(stub: str, rpc: Any) -> Callable[[ApiRequest, Any], Awaitable[Message]]:
    def send(asked: ApiRequest, request: Any) -> Any:
        call = getattr(getattr(asked.upstream, stub), rpc.name)(request, metadata=asked.metadata)
        return while_connected(asked.receive, _last_reply(rpc, call)) if rpc.server_streaming else call

    return {"CreateRun": _create_run, "WaitRun": _wait_run}.get(rpc.name, send)


async def _create_run(asked: ApiRequest, request: Any) -> Message:
    if not request.traceparent:
        request.traceparent, request.tracestate = trace_headers(asked)
    reply = asked.upstream.batches.call(Call(create_run=request), asked.metadata)
    return (await (while_connected(asked.receive, reply) if request.wait else reply)).create_run


async def _wait_run(asked: ApiRequest, request: Any) -> Message:
    reply = asked.upstream.batches.call(Call(wait_run=request), asked.metadata)
    return (await while_connected(asked.receive, reply)).wait_run


async def _last_reply(rpc: Any, replies: AsyncIterator[Message]) -> Message:
    """A stream that has a route reports its progress, and only the last report is sent."""
    last: Message = to_message(rpc.output_type, {})
    async for reply in replies:
        last = reply
    return last
