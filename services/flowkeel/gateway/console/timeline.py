"""A run's events in words."""

from typing import Final, NamedTuple

from flowkeel.gateway.console.engine import ConsoleClient
from flowkeel.gateway.console.looks import Look
from flowkeel.model.values import JsonObject
from flowkeel.model.wording import clipped, duration
from flowkeel.sdk import Event

WINDOW: Final = 150

_LOOKS: Final = {
    "run.started": Look("Run started", "live", "play"),
    "run.completed": Look("Run completed", "ok", "check"),
    "run.failed": Look("Run failed", "bad", "cross"),
    "run.cancelled": Look("Run cancelled", "idle", "stop"),
    "run.paused": Look("Run paused", "wait", "pause"),
    "run.resumed": Look("Run resumed", "live", "play"),
    "run.dead-lettered": Look("dead-lettered", "bad", "alert"),
    "cap.breached": Look("A cap was breached", "bad", "alert"),
    "node.started": Look("started", "idle", "play"),
    "node.completed": Look("completed", "ok", "check"),
    "node.failed": Look("failed", "bad", "cross"),
    "node.retried": Look("will try again", "wait", "retry"),
    "node.skipped": Look("skipped", "idle", "skip"),
    "node.cancelled": Look("cancelled", "idle", "stop"),
    "node.suspended": Look("waits", "wait", "clock"),
    "node.resumed": Look("goes on", "idle", "play"),
    "interrupt.requested": Look("asks", "wait", "person"),
    "interrupt.resolved": Look("answered", "ok", "person"),
    "flowkeel.approval-requested": Look("asks", "wait", "person"),
    "flowkeel.approval-resolved": Look("answered", "ok", "person"),
    "flowkeel.approver-asked": Look("was asked", "wait", "person"),
    "flowkeel.vote-cast": Look("got a vote", "idle", "person"),
    "flowkeel.item-completed": Look("item completed", "ok", "check"),
    "flowkeel.item-failed": Look("item failed", "bad", "cross"),
    "flowkeel.effects-kept": Look("kept for good", "ok", "check"),
    "authorization.decided": Look("Action", "idle", "person"),
    "compensation.requested": Look("Unwind planned", "undo", "undo"),
    "compensation.started": Look("undo started", "undo", "undo"),
    "compensation.paused": Look("undo paused", "wait", "pause"),
    "compensation.failed": Look("undo stopped", "bad", "cross"),
    "compensation.manual-intervention-required": Look("held for an operator", "wait", "alert"),
    "compensation.completed": Look("The undo is complete", "undo", "check"),
}


class Line(NamedTuple):
    event: Event
    look: Look
    detail: str


async def lines_before(engine: ConsoleClient, run_id: str, end: int) -> list[Line]:
    """Up to a window of events, ending before the sequence `end`."""
    events: list[Event] = []
    sequence, more = max(end - WINDOW, 0), True
    while more and sequence < end:
        page = await engine.list_events(run_id, from_sequence=sequence)
        events += page.events[: end - sequence]
        sequence, more = sequence + len(page.events), page.more
    return [Line(event, _look(event), _detail(event)) for event in events]


def _look(event: Event) -> Look:
    plain = event.type.removeprefix("flowkeel.").replace("-", " ").replace(".", " ")
    look = _LOOKS.get(event.type) or Look(plain, "idle", "dot")
    if _payload(event).get("decision") == "rejected" or _payload(event).get("allowed") is False:
        look = look._replace(tone="bad")
    return look if event.node_id else look._replace(label=look.label.capitalize())


def _payload(event: Event) -> JsonObject:
    return event.payload if isinstance(event.payload, dict) else {}


def _detail(event: Event) -> str:
    payload = _payload(event)
    if event.type == "authorization.decided":
        refused = "" if payload["allowed"] else f", refused: {payload.get('reason', '')}"
        return clipped(f"{payload['action']} by {payload['principal']}{refused}")
    if event.type in ("flowkeel.approver-asked", "flowkeel.vote-cast"):
        vote = payload["resumeValue"]
        said = ("" if vote["action"] == "ask" else vote["action"], vote.get("feedback"))
        return clipped(f"{payload['principal']}: {' · '.join(str(part) for part in said if part)}", 1000)
    error = payload.get("error") or payload.get("lastError") or {}
    # An inverse counts its attempts from 1, and a node from 0.
    attempt = payload.get("attempt", 0) + (event.type == "node.started")
    parts = [
        f"attempt {attempt}" if attempt > 1 and event.type.endswith("started") else "",
        error.get("message") or error.get("code"),
        payload.get("data", {}).get("title") if event.type.endswith("requested") else "",
        payload.get("decision"),
        ", ".join(payload.get("effects", ())),
        payload.get("name"),
        payload.get("x-cause", "").replace("-", " ") or payload.get("reason"),
        duration(payload["durationMs"]) if payload.get("durationMs") and not error else "",
    ]
    return clipped(" · ".join(str(part) for part in parts if part), 200)
