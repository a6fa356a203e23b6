"""Every call that the API serves: OpenWOP's, and then Flowkeel's own."""

from functools import cache
from typing import Any, Final

from flowkeel.gateway.api import openapi, rpc_routes
from flowkeel.gateway.api.openwop import controls, discovery, events, queries, schemas
from flowkeel.gateway.api.operations import IDEMPOTENCY_KEY, ApiRequest, Operation

_RUN: Final = "/runs/{runId}"


@cache
def _document() -> dict[str, Any]:
    return openapi.document(OPERATIONS)


async def _openapi(_: ApiRequest) -> dict[str, Any]:
    return _document()


# fmt: off
OPERATIONS: Final = (
    Operation("POST", "/runs", "createRun", "Start a run",
              controls.create, "RunService.CreateRun", schemas.CreateRun, schemas.Created, 201,
              headers=(IDEMPOTENCY_KEY, "traceparent", "tracestate")),
    Operation("GET", "/runs", "listRuns", "List runs, newest first",
              queries.runs, "RunService.ListRuns", schemas.ListRuns, schemas.Snapshots),
    Operation("GET", _RUN, "getRun", "Show a run's snapshot",
              queries.run, "RunService.GetRun", gives=schemas.Snapshot),
    Operation("GET", f"{_RUN}/events", "streamRunEvents", "Follow a run's events up to its terminal one",
              events.stream, "RunService.StreamRunEvents", schemas.Stream,
              headers=("Last-Event-ID",), streams=True),
    Operation("GET", f"{_RUN}/events/poll", "pollRunEvents", "Wait for the events after a cursor",
              events.poll, "RunService.ListRunEvents", schemas.Poll, schemas.Polled),
    Operation("POST", f"{_RUN}/cancel", "cancelRun", "Cancel a run",
              controls.cancel, "RunService.CancelRun", schemas.Reason, schemas.RunStanding),
    Operation("POST", "/runs:bulk-cancel", "bulkCancelRuns", "Cancel up to 100 runs",
              controls.bulk_cancel, "RunService.BulkCancelRuns", schemas.BulkCancel, schemas.CancelOutcomes),
    Operation("POST", f"{_RUN}:pause", "pauseRun", "Start no more of a run's nodes",
              controls.pause, "RunService.PauseRun", schemas.Pause, schemas.RunStanding, 202),
    Operation("POST", f"{_RUN}:resume", "resumeRun", "Let a paused run go on",
              controls.resume, "RunService.ResumeRun", schemas.Reason, schemas.RunStanding, 202),
    Operation("POST", f"{_RUN}:fork", "forkRun", "Replay or branch a run",
              controls.fork, "RunService.CreateRun", schemas.Fork, schemas.Forked, 201,
              headers=(IDEMPOTENCY_KEY,)),
    Operation("POST", f"{_RUN}/interrupts/{{nodeId}}", "resolveInterruptByRun", "Answer a node's question",
              controls.resolve, "RunService.ResolveInterrupt", schemas.Resolve, schemas.Resolved,
              headers=(IDEMPOTENCY_KEY,)),
    Operation("GET", f"{_RUN}/compensation", "getRunCompensation", "Show a run's compensation",
              queries.compensation, "CompensationService.GetCompensation", gives=schemas.Unwind),
    Operation("GET", f"{_RUN}/effects", "getRunEffects", "List every attempt at an effect",
              queries.effects, "RunService.GetRunEffects", gives=schemas.Ledger),
    Operation("GET", f"{_RUN}/ancestry", "getRunAncestry", "Show the run that started this one",
              queries.ancestry, "RunService.GetRunAncestry", gives=schemas.Ancestry),
    Operation("GET", "/workflows/{workflowId}", "getWorkflow", "Show a workflow's latest definition",
              queries.workflow, "WorkflowService.GetWorkflow"),
    Operation("GET", "/.well-known/openwop", "getCapabilities", "Show what this host implements",
              discovery.capabilities, "RunService.GetCapabilities"),
    Operation("GET", discovery.SEAMS_PATH, "getEffectSeams", "List how a replay is kept from having effects",
              discovery.effect_seams, "RunService.GetCapabilities"),
    Operation("GET", "/openapi.json", "getOpenApi", "Show this document",
              _openapi, "RunService.GetCapabilities"),
    *rpc_routes.operations(),
)
# fmt: on
