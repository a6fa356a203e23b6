"""Where a run stands, in constant time."""

from msgspec import Struct

from flowkeel.engine.compensation import hooks
from flowkeel.engine.state import RunState
from flowkeel.model.attention import DEAD_LETTER, OWES_UNDO, WAITS_FOR_INPUT


class Summary(Struct, gc=False):
    status: str
    compensation_status: str
    attention: int
    busy: bool  # it must stay in memory: something is out that no timer or child's end will bring back
    due_at_ms: int | None
    ended_at_ms: int | None


def summary(state: RunState) -> Summary:
    status = _forward_status(state)
    rollup, attention = "none", DEAD_LETTER if state.dead_letter else 0
    busy = bool(state.tasks) or (not state.ending and (state.stop is not None or state.ended_by != ""))
    due = state.timers[0][0] if state.timers else None
    if state.timeout_ms is not None:
        due = _sooner(due, deadline_of(state))
    if state.asking is not None:
        due = _sooner(due, state.asks_again_at_ms())
    if (state.ready or state.unfinished is not None) and state.has_unfinished_step():
        busy, due = True, state.created_at_ms  # its last step was full
    if state.gates is not None and state.gates.open:
        waiting = state.gates.open_by_status
        if waiting.get("waiting-approval") or waiting.get("waiting-input"):
            attention |= WAITS_FOR_INPUT
    if state.compensation is not None:
        rollup, compensation_attention, compensation_busy, compensation_due, awaits_approval = hooks.summary(
            state
        )
        if (
            state.dead_letter
            and not compensation_attention & OWES_UNDO
            and hooks.bars_resume(state.compensation)
        ):
            attention &= ~DEAD_LETTER  # nothing is left for anyone to do
        attention, busy, due = (
            attention | compensation_attention,
            busy or compensation_busy,
            _sooner(due, compensation_due),
        )
        if awaits_approval and state.ended_at_ms is None:
            status = "waiting-approval"
    return Summary(status, rollup, attention, busy, due, state.ended_at_ms)


def status_of(state: RunState) -> str:
    return summary(state).status


def deadline_of(state: RunState) -> int | None:
    """The first moment at which the run has taken too long. Only a resume or a cancel ends a pause."""
    if state.timeout_ms is None or state.stop is not None or state.ending or state.paused:
        return None
    return state.created_at_ms + state.timeout_ms + 1


def _sooner(one: int | None, other: int | None) -> int | None:
    return other if one is None else one if other is None else min(one, other)


def _forward_status(state: RunState) -> str:
    if state.terminal_status:
        return state.terminal_status
    if state.stop is not None:
        return "cancelling" if state.stop.cause in ("cancel", "operator", "end") else "running"
    if state.paused:
        return "paused"
    if not state.admitted:
        return "pending"
    if state.gates is not None:
        for status in ("waiting-approval", "waiting-input", "waiting-external"):
            if state.gates.open_by_status.get(status):
                return status
    return "running"
