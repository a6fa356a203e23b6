"""Workflows: their versions, plans and schedules, and starting a run."""

import asyncio
from collections import defaultdict
from typing import Final

from starlette.responses import Response

from flowkeel.gateway.console import links
from flowkeel.gateway.console.graph import draw
from flowkeel.gateway.console.requests import ConsoleRequest, see
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.plan import Plan
from flowkeel.sdk import Schedule, Workflow
from flowkeel.wire.errors import RETRYABLE_CODES

_VERSIONS: Final = 10
_RECENT_RUNS: Final = 5


async def listing(request: ConsoleRequest) -> Response:
    page, schedules = await asyncio.gather(
        request.client.list_workflows(page_token=request.text("page")), request.client.list_schedules()
    )
    by_workflow: defaultdict[str, list[Schedule]] = defaultdict(list)
    for schedule in schedules:
        by_workflow[schedule.workflow_id].append(schedule)
    return await request.page("workflows.html", workflows=page, schedules=by_workflow)


async def overview(request: ConsoleRequest) -> Response:
    client, workflow_id = request.client, request.workflow_id
    latest = await client.get_workflow(workflow_id)
    versions, schedules, runs, plan = await asyncio.gather(
        client.list_workflow_versions(workflow_id, page_size=_VERSIONS, page_token=request.text("page")),
        client.list_schedules(workflow_id=workflow_id),
        client.list_runs(workflow_id=workflow_id, page_size=_RECENT_RUNS),
        _plan_or_fault(request),
    )
    return await request.page(
        "workflow.html",
        versions=versions,
        schedules=schedules,
        runs=runs.items,
        **_drawn(request, latest, plan),
    )


def _drawn(request: ConsoleRequest, workflow: Workflow, plan: Plan | FlowkeelError) -> dict[str, object]:
    chosen = request.text("node")
    return {
        "workflow": workflow,
        "plan": plan,
        "drawing": draw(plan, chosen, {}) if isinstance(plan, Plan) else None,
        "declared": next((node for node in workflow.definition["nodes"] if node["id"] == chosen), None),
    }


async def _plan_or_fault(request: ConsoleRequest, digest: str = "") -> Plan | FlowkeelError:
    """A later change to a node type or a child can leave a workflow with no plan."""
    try:
        return (await request.client.bundle(request.workflow_id, definition_digest=digest)).plans[
            request.workflow_id
        ]
    except FlowkeelError as fault:
        if fault.code in RETRYABLE_CODES:
            raise
        return fault


async def version(request: ConsoleRequest) -> Response:
    digest = request.http.path_params["digest"]
    workflow, latest, plan = await asyncio.gather(
        request.client.get_workflow(request.workflow_id, digest=digest),
        request.client.list_workflow_versions(request.workflow_id, page_size=1),
        _plan_or_fault(request, digest),
    )
    is_latest = latest.items[0].digest == workflow.version.digest
    return await request.page("version.html", is_latest=is_latest, **_drawn(request, workflow, plan))


async def start(request: ConsoleRequest) -> Response:
    inputs = request.json("inputs", "the inputs") if request.text("inputs").strip() else request.values()
    tags = [tag.strip() for tag in request.text("tags").split(",") if tag.strip()]
    run_id = await request.client.create_run(request.workflow_id, inputs, tags, request.text("request_id"))
    return see(links.run(run_id))


async def set_schedule(request: ConsoleRequest) -> Response:
    change = request.client.pause_schedule if request.text("paused") else request.client.resume_schedule
    await change(request.workflow_id, request.text("trigger"))
    return Response(status_code=204)
