"""A run's events in words."""

from typing import Final, NamedTuple

from flowkeel.gateway.console.badges import Badge
from flowkeel.gateway.console.client import ConsoleClient
from flowkeel.model.values import JsonObject
from flowkeel.model.wording import clipped, duration
from flowkeel.sdk import Event

WINDOW: Final = 150

_BADGES: Final = {
    "run.started": Badge("Run started", "live", "play"),
    "run.completed": Badge("Run completed", "ok", "check"),
    "run.failed": Badge("Run failed", "bad", "cross"),
    "run.cancelled": Badge("Run cancelled", "idle", "stop"),
    "run.paused": Badge("Run paused", "wait", "pause"),
    "run.resumed": Badge("Run resumed", "live", "play"),
    "run.dead-lettered": Badge("dead-lettered", "bad", "alert"),
    "cap.breached": Badge("A cap was breached", "bad", "alert"),
    "node.started": Badge("started", "idle", "play"),
    "node.completed": Badge("completed", "ok", "check"),
    "node.failed": Badge("failed", "bad", "cross"),
    "node.retried": Badge("will try again", "wait", "retry"),
    "node.skipped": Badge("skipped", "idle", "skip"),
    "node.cancelled": Badge("cancelled", "idle", "stop"),
    "node.suspended": Badge("waits", "wait", "clock"),
    "node.resumed": Badge("goes on", "idle", "play"),
    "interrupt.requested": Badge("asks", "wait", "person"),
    "interrupt.resolved": Badge("answered", "ok", "person"),
    "flowkeel.approval-requested": Badge("asks", "wait", "person"),
    "flowkeel.approval-resolved": Badge("answered", "ok", "person"),
    "flowkeel.approver-asked": Badge("was asked", "wait", "person"),
    "flowkeel.vote-cast": Badge("got a vote", "idle", "person"),
    "flowkeel.item-completed": Badge("item completed", "ok", "check"),
    "flowkeel.item-failed": Badge("item failed", "bad", "cross"),
    "flowkeel.effects-kept": Badge("kept for good", "ok", "check"),
    "authorization.decided": Badge("Action", "idle", "person"),
    "compensation.requested": Badge("Undo planned", "undo", "undo"),
    "compensation.started": Badge("undo started", "undo", "undo"),
    "compensation.paused": Badge("undo paused", "wait", "pause"),
    "compensation.failed": Badge("undo stopped", "bad", "cross"),
    "compensation.manual-intervention-required": Badge("held for an operator", "wait", "alert"),
    "compensation.completed": Badge("The undo is complete", "undo", "check"),
}


class Line(NamedTuple):
    event: Event
    badge: Badge
    detail: str


async def lines_before(client: ConsoleClient, run_id: str, end: int) -> list[Line]:
    """The lines for the last `WINDOW` events, at most, whose sequence numbers are below `end`."""
    events: list[Event] = []
    sequence, more = max(end - WINDOW, 0), True
    while more and sequence < end:
        page = await client.list_events(run_id, from_sequence=sequence)
        events += page.events[: end - sequence]
        sequence, more = sequence + len(page.events), page.more
    return [Line(event, _badge(event), _detail(event)) for event in events]


def _badge(event: Event) -> Badge:
    plain = event.type.removeprefix("flowkeel.").replace("-", " ").replace(".", " ")
    badge = _BADGES.get(event.type) or Badge(plain, "idle", "dot")
    if _payload(event).get("decision") == "rejected" or _payload(event).get("allowed") is False:
        badge = badge._replace(tone="bad")
    return badge if event.node_id else badge._replace(label=badge.label.capitalize())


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
    # An undo counts its attempts from 1, and a node from 0.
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
