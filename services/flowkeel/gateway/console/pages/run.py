"""One run: its graph and timeline, its table of nodes, and its audit trail."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Final, NamedTuple

from starlette.responses import Response

from flowkeel.gateway.console import timeline
from flowkeel.gateway.console.client import ConsoleClient
from flowkeel.gateway.console.graph import by_urgency, draw
from flowkeel.gateway.console.requests import ConsoleRequest, Handler
from flowkeel.model.compensation import DISCHARGED, UNDO_UNKNOWN
from flowkeel.sdk import Compensation, CompensationEntry, Effect, NodeState, Run
from flowkeel.wire.enums import NODE_STATUS

_ROWS_A_PAGE: Final = 100
_MOST_ENTRIES: Final = 50
_UNDER_WAY: Final = ("pending", "running")


class CompensationView(NamedTuple):
    plan: Compensation
    listed: list[CompensationEntry]
    owed: int
    undone: int

    @property
    def idle(self) -> bool:
        """Entries are due and none is under way or stuck, as when a cancel holds the plan."""
        states = {entry.state for entry in self.plan.entries}
        return "pending" in states and states <= {"pending", "irreversible", *DISCHARGED}

    @property
    def terminated(self) -> bool:
        return any(entry.state == "terminated" or entry.reason == UNDO_UNKNOWN for entry in self.plan.entries)


class Chosen(NamedTuple):
    state: NodeState
    attempts: list[Effect]
    entries: list[CompensationEntry]


async def compensation_of(
    client: ConsoleClient, run: Run, most: int = _MOST_ENTRIES
) -> CompensationView | None:
    if run.compensation_status == "none" or not run.nodes:
        return None
    return _view_of(await client.get_compensation(run.run_id), most)


def _view_of(plan: Compensation, most: int = _MOST_ENTRIES) -> CompensationView:
    """A long plan lists only its most urgent entries."""
    return CompensationView(
        plan,
        sorted(by_urgency(plan.entries)[:most], key=lambda entry: entry.ordinal),
        sum(entry.state not in DISCHARGED for entry in plan.entries),
        sum(entry.state == "completed" for entry in plan.entries),
    )


def _may_change_unseen(run: Run) -> bool:
    """No event tells when an undo ends or a scheduler recovers, so such a page is always refreshed."""
    held_up = any(wait.waits_for in ("peer", "database", "limit") for wait in run.waits)
    return held_up or "set-aside" in run.summary.attention or run.compensation_status in _UNDER_WAY


def _tab(template: str) -> Callable[[Callable[[ConsoleRequest, Run], Awaitable[dict[str, Any]]]], Handler]:
    """An open page says which event it has seen, and is rendered again only if there is a later one."""

    def with_run(values_of: Callable[[ConsoleRequest, Run], Awaitable[dict[str, Any]]]) -> Handler:
        @wraps(values_of)
        async def handler(request: ConsoleRequest) -> Response:
            seen = request.http.headers.get("flowkeel-seen", "")[:10]
            if seen.isascii() and seen.isdigit():
                news = await request.client.list_events(request.run_id, from_sequence=int(seen) + 1)
                if not news.events:
                    return Response(status_code=204)
            run = await request.client.get_run(request.run_id, omit_node_values=True)
            if not run.nodes:  # its plan or its log cannot be read, so no view of it can be made
                return await request.page("run_base.html", run=run, tab="", tally=Counter(), seen=None)
            return await request.page(
                template,
                run=run,
                tally=Counter(node.status for node in run.nodes),
                seen=None if _may_change_unseen(run) else run.last_sequence,
                **await values_of(request, run),
            )

        return handler

    return with_run


@_tab("run.html")
async def overview(request: ConsoleRequest, run: Run) -> dict[str, Any]:
    client, summary = request.client, run.summary
    end = min(request.number("before") or run.last_sequence + 1, run.last_sequence + 1)
    bundle, plan, lines, relatives = await asyncio.gather(
        client.bundle(summary.workflow_id, summary.plan_digest),
        client.get_compensation(run.run_id),
        timeline.lines_before(client, run.run_id, end),
        client.get_ancestry(run.run_id),
    )
    compensation, entries = None if plan.status == "none" else _view_of(plan), plan.entries
    states = {node.node_id: node for node in run.nodes}
    node_id = request.text("node")
    return {
        "drawing": draw(bundle.plans[summary.workflow_id], node_id, states, entries),
        "chosen": await _chosen(client, run.run_id, node_id, entries) if node_id else None,
        "compensation": compensation,
        "plan": plan,
        "lines": lines,
        "later": end + timeline.WINDOW if end <= run.last_sequence else None,
        "relatives": relatives,
        "node_types": await client.list_node_types() if compensation and compensation.owed else [],
    }


async def _chosen(
    client: ConsoleClient, run_id: str, node_id: str, entries: list[CompensationEntry]
) -> Chosen:
    run, effects = await asyncio.gather(client.get_run(run_id, node_id=node_id), client.get_effects(run_id))
    return Chosen(
        run.nodes[0],
        [effect for effect in effects if effect.node_id == node_id],
        by_urgency(entry for entry in entries if entry.node_id == node_id),
    )


@_tab("run_nodes.html")
async def nodes(request: ConsoleRequest, run: Run) -> dict[str, Any]:
    status, part = request.text("status"), request.text("find").strip().lower()
    found = [node for node in run.nodes if status in ("", node.status) and part in node.node_id.lower()]
    first = request.number("from") or 0
    return {"found": found, "first": first, "statuses": NODE_STATUS.number, "size": _ROWS_A_PAGE}


@_tab("run_audit.html")
async def audit(request: ConsoleRequest, run: Run) -> dict[str, Any]:
    trail = await request.client.list_audit(run.run_id) if request.may("operate") else []
    return {"found": trail[::-1], "first": request.number("from") or 0, "size": _ROWS_A_PAGE}
