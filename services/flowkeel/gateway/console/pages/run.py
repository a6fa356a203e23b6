"""One run: its graph and timeline, its table of nodes, and its audit trail."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Final, NamedTuple

from starlette.responses import Response

from flowkeel.gateway.console import timeline
from flowkeel.gateway.console.drawing import by_urgency, draw
from flowkeel.gateway.console.engine import ConsoleClient
from flowkeel.gateway.console.visit import Handler, Visit
from flowkeel.model.compensation import DISCHARGED, UNDO_UNKNOWN
from flowkeel.sdk import Compensation, CompensationEntry, Effect, NodeState, Run
from flowkeel.wire.enums import NODE_STATUS

_ROWS_A_PAGE: Final = 100
_MOST_ENTRIES: Final = 50
_UNDER_WAY: Final = ("pending", "running")


class Unwind(NamedTuple):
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


async def compensation_of(engine: ConsoleClient, run: Run, most: int = _MOST_ENTRIES) -> Unwind | None:
    if run.compensation_status == "none" or not run.nodes:
        return None
    return _unwind(await engine.get_compensation(run.run_id), most)


def _unwind(plan: Compensation, most: int = _MOST_ENTRIES) -> Unwind:
    """Of a long plan, the most pressing entries are listed."""
    return Unwind(
        plan,
        sorted(by_urgency(plan.entries)[:most], key=lambda entry: entry.ordinal),
        sum(entry.state not in DISCHARGED for entry in plan.entries),
        sum(entry.state == "completed" for entry in plan.entries),
    )


def _may_change_unseen(run: Run) -> bool:
    """An entry can be undone, and a host's trouble can pass, with no event to say so."""
    held_up = any(wait.waits_for in ("peer", "database", "limit") for wait in run.waits)
    return held_up or "set-aside" in run.summary.attention or run.compensation_status in _UNDER_WAY


def _tab(template: str) -> Callable[[Callable[[Visit, Run], Awaitable[dict[str, Any]]]], Handler]:
    """An open page says which event it has seen, and is rendered again only if there is a later one."""

    def with_run(values_of: Callable[[Visit, Run], Awaitable[dict[str, Any]]]) -> Handler:
        @wraps(values_of)
        async def handler(visit: Visit) -> Response:
            seen = visit.request.headers.get("flowkeel-seen", "")[:10]
            if seen.isascii() and seen.isdigit():
                news = await visit.engine.list_events(visit.run_id, from_sequence=int(seen) + 1)
                if not news.events:
                    return Response(status_code=204)
            run = await visit.engine.get_run(visit.run_id, omit_node_values=True)
            if not run.nodes:  # its plan or its log cannot be read, so no view of it can be made
                return await visit.page("run_base.html", run=run, tab="", tally=Counter(), seen=None)
            return await visit.page(
                template,
                run=run,
                tally=Counter(node.status for node in run.nodes),
                seen=None if _may_change_unseen(run) else run.last_sequence,
                **await values_of(visit, run),
            )

        return handler

    return with_run


@_tab("run.html")
async def overview(visit: Visit, run: Run) -> dict[str, Any]:
    engine, summary = visit.engine, run.summary
    end = min(visit.number("before") or run.last_sequence + 1, run.last_sequence + 1)
    bundle, plan, lines, relatives = await asyncio.gather(
        engine.bundle(summary.workflow_id, summary.plan_digest),
        engine.get_compensation(run.run_id),
        timeline.lines_before(engine, run.run_id, end),
        engine.get_ancestry(run.run_id),
    )
    unwind, entries = None if plan.status == "none" else _unwind(plan), plan.entries
    states = {node.node_id: node for node in run.nodes}
    node_id = visit.text("node")
    return {
        "drawing": draw(bundle.plans[summary.workflow_id], node_id, states, entries),
        "chosen": await _chosen(engine, run.run_id, node_id, entries) if node_id else None,
        "unwind": unwind,
        "plan": plan,
        "lines": lines,
        "later": end + timeline.WINDOW if end <= run.last_sequence else None,
        "relatives": relatives,
        "node_types": await engine.list_node_types() if unwind and unwind.owed else [],
    }


async def _chosen(
    engine: ConsoleClient, run_id: str, node_id: str, entries: list[CompensationEntry]
) -> Chosen:
    run, effects = await asyncio.gather(engine.get_run(run_id, node_id=node_id), engine.get_effects(run_id))
    return Chosen(
        run.nodes[0],
        [effect for effect in effects if effect.node_id == node_id],
        by_urgency(entry for entry in entries if entry.node_id == node_id),
    )


@_tab("run_nodes.html")
async def nodes(visit: Visit, run: Run) -> dict[str, Any]:
    status, part = visit.text("status"), visit.text("find").strip().lower()
    found = [node for node in run.nodes if status in ("", node.status) and part in node.node_id.lower()]
    first = visit.number("from") or 0
    return {"found": found, "first": first, "statuses": NODE_STATUS.number, "size": _ROWS_A_PAGE}


@_tab("run_audit.html")
async def audit(visit: Visit, run: Run) -> dict[str, Any]:
    trail = await visit.engine.list_audit(run.run_id) if visit.may("operate") else []
    return {"found": trail[::-1], "first": visit.number("from") or 0, "size": _ROWS_A_PAGE}
