"""OpenWOP's calls that start runs or change their course."""

import re
from typing import Any, Final

from msgspec import UNSET
from starlette.responses import Response

from flowkeel.gateway.api.openwop import schemas
from flowkeel.gateway.api.operations import IDEMPOTENCY_KEY, ApiRequest, json_response, run_url
from flowkeel.gateway.api.proto_json import Value, text_of
from flowkeel.gateway.errors import error_body
from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk._batch import Call
from flowkeel.v1 import key_pb2, run_pb2
from flowkeel.wire.enums import FORK_MODE, RUN_STATUS
from flowkeel.wire.errors import error_of

_KEY: Final = re.compile(r"[A-Za-z0-9._~-]{22,128}")


async def create(asked: ApiRequest) -> Response:
    body: schemas.CreateRun = asked.given
    if "openwop-dedup" in asked.headers:
        message = "OpenWOP-Dedup is not implemented; use Idempotency-Key, or the workflow's concurrency"
        raise FlowkeelError("capability_required", message, details={"requiredCapability": "dedup"})
    if body.tenant_id is not None:
        caller = await asked.upstream.keys.WhoAmI(key_pb2.WhoAmIRequest(), metadata=asked.metadata)
        if body.tenant_id != caller.tenant:
            raise FlowkeelError("id_tenant_mismatch", f"tenantId: expected the caller's, {caller.tenant}")
    request = run_pb2.CreateRunRequest(
        workflow_id=body.workflow_id,
        inputs_json=_unless_null(body.inputs),
        idempotency_key=_key(asked),
        configurable_json=_unless_null(body.configurable),
        tags=body.tags,
        metadata_json=_unless_null(body.metadata),
    )
    request.traceparent, request.tracestate = trace_headers(asked)
    run = (await asked.upstream.batches.call(Call(create_run=request), asked.metadata)).create_run
    url = run_url(run.run_id)
    return _made(run, schemas.Created(run.run_id, RUN_STATUS.word[run.status], f"{url}/events", url))


async def fork(asked: ApiRequest) -> Response:
    body: schemas.Fork = asked.given
    request = run_pb2.ForkRunRequest(
        run_id=asked.run_id,
        mode=FORK_MODE.number[body.mode],
        from_sequence=body.from_seq,
        overlay_json=_unless_null(body.run_options_overlay),
        idempotency_key=_key(asked),
    )
    run = await asked.upstream.runs.ForkRun(request, metadata=asked.metadata)
    status, url = RUN_STATUS.word[run.status], f"{run_url(run.run_id)}/events"
    return _made(run, schemas.Forked(run.run_id, status, asked.run_id, body.mode, url, body.from_seq or 0))


async def cancel(asked: ApiRequest) -> schemas.RunStanding:
    request = run_pb2.CancelRunRequest(run_id=asked.run_id, reason=asked.given.reason)
    return await _control(asked, asked.upstream.runs.CancelRun, request)


async def pause(asked: ApiRequest) -> schemas.RunStanding:
    immediate = asked.given.drain_policy == "immediate"
    request = run_pb2.PauseRunRequest(run_id=asked.run_id, reason=asked.given.reason, immediate=immediate)
    return await _control(asked, asked.upstream.runs.PauseRun, request)


async def resume(asked: ApiRequest) -> schemas.RunStanding:
    request = run_pb2.ResumeRunRequest(run_id=asked.run_id, reason=asked.given.reason)
    return await _control(asked, asked.upstream.runs.ResumeRun, request)


async def resolve(asked: ApiRequest) -> schemas.Resolved:
    node_id, answer = asked.path["nodeId"], text_of(asked.given.resume_value)
    request = run_pb2.ResolveInterruptRequest(run_id=asked.run_id, node_id=node_id, resume_json=answer)
    if key := _key(asked):
        request.request_id = f"{node_id} {key}"
    summary = await _control(asked, asked.upstream.runs.ResolveInterrupt, request)
    return schemas.Resolved(summary.run_id, summary.status, node_id)


async def bulk_cancel(asked: ApiRequest) -> schemas.CancelOutcomes:
    request = run_pb2.BulkCancelRunsRequest(run_ids=asked.given.run_ids, reason=asked.given.reason)
    response = await asked.upstream.runs.BulkCancelRuns(request, metadata=asked.metadata)
    return schemas.CancelOutcomes(
        [
            schemas.CancelOutcome(outcome.run_id, False, error=error_body(error_of(outcome.error)))
            if outcome.HasField("error")
            else schemas.CancelOutcome(outcome.run_id, True, RUN_STATUS.word[outcome.status])
            for outcome in response.outcomes
        ]
    )


async def _control(asked: ApiRequest, method: Any, request: Any) -> schemas.RunStanding:
    response = await method(request, metadata=asked.metadata)
    return schemas.RunStanding(asked.run_id, RUN_STATUS.word[response.status])


def _made(run: run_pb2.CreateRunResponse | run_pb2.ForkRunResponse, reply: schemas.Reply) -> Response:
    replayed = {"openwop-idempotent-replay": "true"} if run.already_existed else {}
    return json_response(reply, 201, {"location": run_url(run.run_id), **replayed})


def trace_headers(asked: ApiRequest) -> tuple[str, str]:
    """A `tracestate` may be split over several headers."""
    return asked.headers.get("traceparent", ""), ",".join(asked.headers.getlist("tracestate"))


def _key(asked: ApiRequest) -> str:
    key = asked.headers.get(IDEMPOTENCY_KEY)
    if key is not None and not _KEY.fullmatch(key):
        message = f"{IDEMPOTENCY_KEY}: expected 22 to 128 of [A-Za-z0-9._~-], such as a UUID"
        raise FlowkeelError("idempotency_key_invalid", message)
    return key or ""


def _unless_null(value: Value) -> str:
    text = "" if value is UNSET else text_of(value)
    return "" if text == "null" else text
