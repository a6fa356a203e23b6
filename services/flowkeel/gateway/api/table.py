"""Every call that the API serves: OpenWOP's, and then Flowkeel's own."""

from functools import cache
from typing import Any, Final

from flowkeel.gateway.api import discovery, events, host, openapi, shapes, steering, views
from flowkeel.gateway.api.operations import IDEMPOTENCY_KEY, Asked, Operation

_RUN: Final = "/runs/{runId}"


@cache
def _document() -> dict[str, Any]:
    return openapi.document(OPERATIONS)


async def _openapi(_: Asked) -> dict[str, Any]:
    return _document()


# fmt: off
OPERATIONS: Final = (
    Operation("POST", "/runs", "createRun", "Start a run",
              steering.create, "RunService.CreateRun", shapes.CreateRun, shapes.Created, 201,
              headers=(IDEMPOTENCY_KEY, "traceparent", "tracestate")),
    Operation("GET", "/runs", "listRuns", "List runs, newest first",
              views.runs, "RunService.ListRuns", shapes.ListRuns, shapes.Snapshots),
    Operation("GET", _RUN, "getRun", "Show a run's snapshot",
              views.run, "RunService.GetRun", gives=shapes.Snapshot),
    Operation("GET", f"{_RUN}/events", "streamRunEvents", "Follow a run's events up to its terminal one",
              events.stream, "RunService.StreamRunEvents", shapes.Stream,
              headers=("Last-Event-ID",), streams=True),
    Operation("GET", f"{_RUN}/events/poll", "pollRunEvents", "Wait for the events after a cursor",
              events.poll, "RunService.ListRunEvents", shapes.Poll, shapes.Polled),
    Operation("POST", f"{_RUN}/cancel", "cancelRun", "Cancel a run",
              steering.cancel, "RunService.CancelRun", shapes.Reason, shapes.RunStanding),
    Operation("POST", "/runs:bulk-cancel", "bulkCancelRuns", "Cancel up to 100 runs",
              steering.bulk_cancel, "RunService.BulkCancelRuns", shapes.BulkCancel, shapes.CancelOutcomes),
    Operation("POST", f"{_RUN}:pause", "pauseRun", "Start no more of a run's nodes",
              steering.pause, "RunService.PauseRun", shapes.Pause, shapes.RunStanding, 202),
    Operation("POST", f"{_RUN}:resume", "resumeRun", "Let a paused run go on",
              steering.resume, "RunService.ResumeRun", shapes.Reason, shapes.RunStanding, 202),
    Operation("POST", f"{_RUN}:fork", "forkRun", "Replay or branch a run",
              steering.fork, "RunService.CreateRun", shapes.Fork, shapes.Forked, 201,
              headers=(IDEMPOTENCY_KEY,)),
    Operation("POST", f"{_RUN}/interrupts/{{nodeId}}", "resolveInterruptByRun", "Answer a node's question",
              steering.resolve, "RunService.ResolveInterrupt", shapes.Resolve, shapes.Resolved,
              headers=(IDEMPOTENCY_KEY,)),
    Operation("GET", f"{_RUN}/compensation", "getRunCompensation", "Show a run's unwind",
              views.compensation, "CompensationService.GetCompensation", gives=shapes.Unwind),
    Operation("GET", f"{_RUN}/effects", "getRunEffects", "List every attempt at an effect",
              views.effects, "RunService.GetRunEffects", gives=shapes.Ledger),
    Operation("GET", f"{_RUN}/ancestry", "getRunAncestry", "Show the run that started this one",
              views.ancestry, "RunService.GetRunAncestry", gives=shapes.Ancestry),
    Operation("GET", "/workflows/{workflowId}", "getWorkflow", "Show a workflow's latest definition",
              views.workflow, "WorkflowService.GetWorkflow"),
    Operation("GET", "/.well-known/openwop", "getCapabilities", "Show what this host implements",
              discovery.capabilities, "RunService.GetCapabilities"),
    Operation("GET", discovery.SEAMS_PATH, "getEffectSeams", "List the ways out that a replay closes",
              discovery.effect_seams, "RunService.GetCapabilities"),
    Operation("GET", "/openapi.json", "getOpenApi", "Show this document",
              _openapi, "RunService.GetCapabilities"),
    *host.operations(),
)
# fmt: on
