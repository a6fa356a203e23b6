"""Flowkeel's own calls: each is one RPC, with the same fields."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

from google.protobuf.message import Message
from msgspec import UNSET
from msgspec.structs import asdict

from flowkeel.gateway.api.messages import member_names, shape_of, to_json, to_message
from flowkeel.gateway.api.operations import IDEMPOTENCY_KEY, PATH_PARAMETER, Asked, Operation
from flowkeel.gateway.api.steering import trace_headers
from flowkeel.gateway.batches import Call
from flowkeel.gateway.sse import while_connected
from flowkeel.model.errors import FlowkeelError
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
_RPCS: Final = {rpc.name: (stub, rpc) for stub, service in _SERVICES.items() for rpc in service.methods}
# The first of these that a request has is what the Idempotency-Key header stands for.
_KEY_FIELDS: Final = ("idempotency_key", "signal_id", "request_id")
_UNWIND: Final = "/runs/{runId}/compensation"
_SCHEDULE: Final = "/schedules/{workflowId}/{triggerId}"

_CALLS: Final = (
    ("POST", "/runs", "CreateRun", "Start a run, and with `wait` answer when it ends"),
    ("GET", "/runs/{runId}/result", "WaitRun", "Answer when a run ends, however it ends"),
    ("GET", "/runs", "ListRuns", "List runs; `attention=dead-letter` lists dead letters"),
    ("GET", "/runs/{runId}", "GetRun", "Show a run node by node, with its result and its open questions"),
    ("GET", "/runs/{runId}/events", "ListRunEvents", "List a page of a run's events"),
    ("GET", "/runs/{runId}/effects", "GetRunEffects", "List every attempt at an effect, forward and inverse"),
    ("GET", "/runs/{runId}/ancestry", "GetRunAncestry", "Show a run's parent, source, children and forks"),
    ("POST", "/runs/{runId}:cancel", "CancelRun", "Cancel a run"),
    ("POST", "/runs:bulk-cancel", "BulkCancelRuns", "Cancel up to 100 runs"),
    ("POST", "/runs/{runId}:pause", "PauseRun", "Start no more of a run's nodes"),
    ("POST", "/runs/{runId}:resume", "ResumeRun", "Let a paused run go on"),
    ("POST", "/runs/{runId}:retry", "RetryRun", "Try a run that is set aside again"),
    ("POST", "/runs/{runId}:fork", "ForkRun", "Replay or branch a run, or resume a dead letter"),
    ("POST", "/runs/{runId}:resolve", "ResolveInterrupt", "Answer a question, by its id or its node"),
    ("POST", "/runs/{runId}:signal", "SignalRun", "Send an event, which is kept until a node waits for it"),
    ("GET", "/owed", "ListOwed", "List runs whose unwind is unfinished, held or partial"),
    ("GET", _UNWIND, "GetCompensation", "Show a run's unwind"),
    ("POST", f"{_UNWIND}:request", "RequestCompensation", "Unwind a run, stopping it first if it is live"),
    ("POST", f"{_UNWIND}:retry", "RetryCompensation", "Try a held or failed entry again"),
    ("POST", f"{_UNWIND}:skip", "SkipCompensation", "Waive an entry, with a justification"),
    ("POST", f"{_UNWIND}:substitute", "SubstituteCompensation", "Retry an entry with another node type"),
    ("POST", f"{_UNWIND}:terminate", "TerminateCompensation", "Waive all that is left, for good"),
    ("POST", f"{_UNWIND}:confirm", "ConfirmEffect", "Say that an effect of unknown outcome happened"),
    ("POST", f"{_UNWIND}:dismiss", "DismissEffect", "Say that an effect of unknown outcome did not happen"),
    ("GET", "/runs/{runId}/audit", "ListAudit", "Show a run's audit trail"),
    ("POST", "/workflows", "RegisterWorkflows", "Store definitions and node types, all or none"),
    ("POST", "/workflows:validate", "ValidateWorkflows", "Report what registering would refuse"),
    ("GET", "/workflows", "ListWorkflows", "List the latest version of each workflow"),
    ("GET", "/workflows/{workflowId}", "GetWorkflow", "Show one version of a definition"),
    ("GET", "/workflows/{workflowId}/versions", "ListWorkflowVersions", "List a workflow's versions"),
    ("GET", "/plan", "GetPlan", "Show a workflow's plan, or the plan that a run pinned"),
    ("POST", "/node-types", "DeclareNodeTypes", "Add node types to the catalogue, or replace them"),
    ("GET", "/node-types", "ListNodeTypes", "List the catalogue"),
    ("GET", "/schedules", "ListSchedules", "List schedules"),
    ("POST", f"{_SCHEDULE}:pause", "PauseSchedule", "Start no more runs from a schedule"),
    ("POST", f"{_SCHEDULE}:resume", "ResumeSchedule", "Go on from a schedule's next slot"),
    ("POST", "/events:republish", "RepublishEvents", "Publish the tenant's stored events to NATS again"),
    ("POST", "/keys", "CreateKey", "Make an API key, whose secret is shown this once"),
    ("GET", "/keys", "ListKeys", "List API keys"),
    ("POST", "/keys/{keyId}:revoke", "RevokeKey", "End an API key for good"),
    ("POST", "/sessions", "OpenSession", "Trade the caller's key for a token that expires"),
    ("GET", "/whoami", "WhoAmI", "Show what the caller's key is bound to"),
    ("GET", "/capabilities", "GetCapabilities", "Show what the engine implements"),
)


def operations() -> list[Operation]:
    return [_operation(*call) for call in _CALLS]


def _operation(method: str, path: str, name: str, summary: str) -> Operation:
    stub, rpc = _RPCS[name]
    in_path = {parameter: snake_case(parameter) for parameter in PATH_PARAMETER.findall(path)}
    members = member_names(rpc.input_type)
    key_field = next((field for field in _KEY_FIELDS if field in members), None)
    send = _sender(stub, rpc)

    async def handle(asked: Asked) -> Any:
        given = asdict(asked.given) | {field: asked.path[name] for name, field in in_path.items()}
        if key_field and (key := asked.headers.get(IDEMPOTENCY_KEY)):
            if given[key_field] not in (UNSET, key):
                raise FlowkeelError("idempotency_key_invalid", "the header and the body give different keys")
            given[key_field] = key
        return to_json(await send(asked, to_message(rpc.input_type, given)))

    return Operation(
        method,
        PREFIX + path,
        f"flowkeel{name}",
        summary,
        handle,
        f"{rpc.containing_service.name}.{name}",
        takes=shape_of(rpc.input_type, frozenset(in_path.values())),
        gives=shape_of(rpc.output_type),
        headers=(IDEMPOTENCY_KEY,) if key_field else (),
        takes_yaml="documents" in members,
    )


def _sender(stub: str, rpc: Any) -> Callable[[Asked, Any], Awaitable[Message]]:
    if batched := {"CreateRun": _create_run, "WaitRun": _wait_run}.get(rpc.name):
        return batched
    if rpc.name == "RepublishEvents":
        return lambda asked, request: while_connected(asked.receive, _republish(asked, request))
    return partial(_unary, stub, rpc.name)


async def _unary(stub: str, name: str, asked: Asked, request: Any) -> Any:
    return await getattr(getattr(asked.upstream, stub), name)(request, metadata=asked.metadata)


async def _create_run(asked: Asked, request: Any) -> Message:
    if not request.traceparent:
        request.traceparent, request.tracestate = trace_headers(asked)
    reply = asked.upstream.batches.call(Call(create_run=request), asked.metadata)
    return (await (while_connected(asked.receive, reply) if request.wait else reply)).create_run


async def _wait_run(asked: Asked, request: Any) -> Message:
    reply = asked.upstream.batches.call(Call(wait_run=request), asked.metadata)
    return (await while_connected(asked.receive, reply)).wait_run


async def _republish(asked: Asked, request: Any) -> Message:
    """Only the last report of progress is sent."""
    call = asked.upstream.runs.RepublishEvents(request, metadata=asked.metadata)
    last = run_pb2.RepublishEventsResponse()
    async for progress in call:
        last = progress
    return last
