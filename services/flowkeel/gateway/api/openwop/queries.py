"""OpenWOP's calls that show workflows and runs."""

import asyncio
from typing import Final

import grpc
from msgspec import Raw

from flowkeel.gateway.api.openwop import schemas
from flowkeel.gateway.api.operations import ApiRequest
from flowkeel.gateway.api.proto_json import moment, raw, to_json
from flowkeel.model.ids import tenant_of
from flowkeel.model.owner import owner_of
from flowkeel.sdk._messages import enum_number
from flowkeel.v1 import compensation_pb2, run_pb2, workflow_pb2
from flowkeel.wire.enums import COMPENSATION_STATUS, EFFECT_STATE, RUN_STATUS

HOST_ID: Final = "flowkeel"
EVENT_LOG_SCHEMA_VERSION: Final = 3

_READS_AT_ONCE: Final = 8


async def workflow(asked: ApiRequest) -> Raw:
    request = workflow_pb2.GetWorkflowRequest(workflow_id=asked.path["workflowId"])
    return Raw((await asked.upstream.workflows.GetWorkflow(request, metadata=asked.metadata)).definition_json)


async def read_run(asked: ApiRequest, run_id: str) -> run_pb2.Run:
    request = run_pb2.GetRunRequest(run_id=run_id, omit_node_values=True)
    return (await asked.upstream.runs.GetRun(request, metadata=asked.metadata)).run


async def run(asked: ApiRequest) -> schemas.Snapshot:
    return snapshot(await read_run(asked, asked.run_id))


def snapshot(run: run_pb2.Run) -> schemas.Snapshot:
    whole = _outline(run)
    whole.inputs, whole.variables = raw(run.inputs_json), raw(run.variables_json)
    whole.node_states = {node.node_id: to_json(node) for node in run.nodes}
    return whole


async def runs(asked: ApiRequest) -> schemas.Snapshots:
    query: schemas.ListRuns = asked.given
    request = run_pb2.ListRunsRequest(
        workflow_id=query.workflow_id,
        status=enum_number(RUN_STATUS, query.status or None, "status"),
        page_size=query.limit,
        page_token=query.cursor,
    )
    page = await asked.upstream.runs.ListRuns(request, metadata=asked.metadata)

    async def outline(summary: run_pb2.RunSummary) -> schemas.Snapshot | None:
        """A summary lacks the owner, so each run is read."""
        try:
            return _outline(await read_run(asked, summary.run_id))
        except grpc.aio.AioRpcError as failed:
            if failed.code() != grpc.StatusCode.NOT_FOUND:  # retention may have deleted it since
                raise
            return None

    outlines = []
    for start in range(0, len(page.runs), _READS_AT_ONCE):
        outlines += await asyncio.gather(*map(outline, page.runs[start : start + _READS_AT_ONCE]))
    matching = [each for each in outlines if each and query.status in ("", each.status)]
    return schemas.Snapshots(matching, page.next_page_token or None)


def _outline(run: run_pb2.Run) -> schemas.Snapshot:
    summary, error = run.summary, run.result.error
    return schemas.Snapshot(
        summary.run_id,
        RUN_STATUS.word[summary.status],
        summary.workflow_id,
        owner_of(tenant_of(summary.run_id), run.principal),
        EVENT_LOG_SCHEMA_VERSION,
        COMPENSATION_STATUS.word[summary.compensation_status],
        started_at=moment(summary.created_at),
        completed_at=moment(summary.ended_at) if summary.HasField("ended_at") else None,
        current_node_id=run.interrupts[0].node_id if run.interrupts else None,
        parent_run_id=summary.source_run_id or None,  # OpenWOP's word for a fork's source
        error=schemas.RunError(error.code, error.message, raw(error.details_json)) if error.code else None,
        tags=summary.tags[:] or None,
        metadata=raw(run.metadata_json),
        configurable=raw(run.configurable_json),
    )


async def compensation(asked: ApiRequest) -> schemas.Unwind:
    request = compensation_pb2.GetCompensationRequest(run_id=asked.run_id)
    compensation = (
        await asked.upstream.compensation.GetCompensation(request, metadata=asked.metadata)
    ).compensation
    status = COMPENSATION_STATUS.word[compensation.status]
    return schemas.Unwind(
        asked.run_id,
        "manual-intervention" if status == "manual" else status,
        [
            schemas.PlanEntry(
                entry.node_id, entry.ordinal, entry.state == compensation_pb2.ENTRY_STATE_IRREVERSIBLE
            )
            for entry in compensation.entries
        ],
        [
            schemas.Attempt(each.node_id, each.attempt, each.outcome, moment(each.at), each.reason)
            for each in compensation.attempts
        ],
    )


async def effects(asked: ApiRequest) -> schemas.Ledger:
    request = run_pb2.GetRunEffectsRequest(run_id=asked.run_id)
    ledger = await asked.upstream.runs.GetRunEffects(request, metadata=asked.metadata)
    return schemas.Ledger(
        asked.run_id,
        [
            schemas.Effect(
                effect.effect_id,
                effect.node_id,
                effect.attempt,
                "activity-recipe",
                EFFECT_STATE.word[effect.state],
                moment(effect.at),
            )
            for effect in ledger.effects
        ],
    )


async def ancestry(asked: ApiRequest) -> schemas.Ancestry:
    request = run_pb2.GetRunAncestryRequest(run_id=asked.run_id)
    parent_id = (await asked.upstream.runs.GetRunAncestry(request, metadata=asked.metadata)).parent_run_id
    parent = schemas.Parent(parent_id, HOST_ID, "core.subWorkflow") if parent_id else None
    return schemas.Ancestry(asked.run_id, HOST_ID, parent)
