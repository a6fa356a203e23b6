"""Workflows: their versions, plans and schedules, and starting a run."""

import asyncio
from collections import defaultdict
from typing import Final

from starlette.responses import Response

from flowkeel.gateway.console import links
from flowkeel.gateway.console.drawing import draw
from flowkeel.gateway.console.visit import Visit, see
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.plan import Plan
from flowkeel.sdk import Schedule, Workflow
from flowkeel.wire.errors import RETRYABLE_CODES

_VERSIONS: Final = 10
_RECENT_RUNS: Final = 5


async def listing(visit: Visit) -> Response:
    page, schedules = await asyncio.gather(
        visit.engine.list_workflows(page_token=visit.text("page")), visit.engine.list_schedules()
    )
    by_workflow: defaultdict[str, list[Schedule]] = defaultdict(list)
    for schedule in schedules:
        by_workflow[schedule.workflow_id].append(schedule)
    return await visit.page("workflows.html", workflows=page, schedules=by_workflow)


async def overview(visit: Visit) -> Response:
    engine, workflow_id = visit.engine, visit.workflow_id
    latest = await engine.get_workflow(workflow_id)
    versions, schedules, runs, plan = await asyncio.gather(
        engine.list_workflow_versions(workflow_id, page_size=_VERSIONS, page_token=visit.text("page")),
        engine.list_schedules(workflow_id=workflow_id),
        engine.list_runs(workflow_id=workflow_id, page_size=_RECENT_RUNS),
        _plan_or_fault(visit),
    )
    return await visit.page(
        "workflow.html",
        versions=versions,
        schedules=schedules,
        runs=runs.items,
        **_drawn(visit, latest, plan),
    )


def _drawn(visit: Visit, workflow: Workflow, plan: Plan | FlowkeelError) -> dict[str, object]:
    chosen = visit.text("node")
    return {
        "workflow": workflow,
        "plan": plan,
        "drawing": draw(plan, chosen, {}) if isinstance(plan, Plan) else None,
        "declared": next((node for node in workflow.definition["nodes"] if node["id"] == chosen), None),
    }


async def _plan_or_fault(visit: Visit, digest: str = "") -> Plan | FlowkeelError:
    """A later change to a node type or a child can leave a workflow with no plan."""
    try:
        return (await visit.engine.bundle(visit.workflow_id, definition_digest=digest)).plans[
            visit.workflow_id
        ]
    except FlowkeelError as fault:
        if fault.code in RETRYABLE_CODES:
            raise
        return fault


async def version(visit: Visit) -> Response:
    digest = visit.request.path_params["digest"]
    workflow, latest, plan = await asyncio.gather(
        visit.engine.get_workflow(visit.workflow_id, digest=digest),
        visit.engine.list_workflow_versions(visit.workflow_id, page_size=1),
        _plan_or_fault(visit, digest),
    )
    is_latest = latest.items[0].digest == workflow.version.digest
    return await visit.page("version.html", is_latest=is_latest, **_drawn(visit, workflow, plan))


async def start(visit: Visit) -> Response:
    inputs = visit.json("inputs", "the inputs") if visit.text("inputs").strip() else visit.values()
    tags = [tag.strip() for tag in visit.text("tags").split(",") if tag.strip()]
    run_id = await visit.engine.create_run(visit.workflow_id, inputs, tags, visit.text("request_id"))
    return see(links.run(run_id))


async def set_schedule(visit: Visit) -> Response:
    change = visit.engine.pause_schedule if visit.text("paused") else visit.engine.resume_schedule
    await change(visit.workflow_id, visit.text("trigger"))
    return Response(status_code=204)
