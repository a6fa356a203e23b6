"""Ending a run that is set aside. The core cannot take it further, so nothing is undone, and it says so."""

from typing import Final

from flowkeel.engine.compensation import hooks
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.model.records import PRIVATE, Record
from flowkeel.model.values import JsonObject
from flowkeel.model.wording import clipped
from flowkeel.store.rows import SummaryColumns

TERMINATED: Final = "flowkeel.terminated"  # a log's last record, which holds one sentence on how it ended


def loses_nothing(program: Program) -> bool:
    """Whether ending a run of this plan at once comes to the same as cancelling it."""
    return program.trusted and not any(each.has_effect or each.child_workflow for each in program.nodes)


def terminate(
    state: RunState,
    program: Program,
    before: SummaryColumns,
    cause: str,
    reason: str,
    principal: str,
    now_ms: int,
) -> tuple[list[Record], SummaryColumns]:
    """The last records of a run, which are applied to `state`, and where it then stands."""
    kept = _kept_effects(state, program) if before.compensation_status != "completed" else []
    records = []
    if before.ended_at_ms is None:
        named = {"reason": reason, "cancelledBy": principal}
        payload: JsonObject = {key: text for key, text in named.items() if text}
        payload["durationMs"] = max(0, now_ms - state.created_at_ms)
        payload |= {"x-effectsUnknown": True} if kept is None else {"x-keptEffects": kept}
        records.append(Record("run.cancelled", state.next_sequence, now_ms, None, payload))
        state.next_sequence += 1
        state.terminal_status, state.terminal, state.ended_at_ms = "cancelled", payload, now_ms
    who = f"{principal or 'its parent'} ended it" + (f" ({reason})" if reason else "")
    account = f"{who} while it was set aside: {cause}. {_what_stands(kept)}"
    records.append(Record(TERMINATED, PRIVATE, now_ms, None, {}, account))
    state.record_count += len(records)
    if kept == []:
        compensation_status = "completed" if before.compensation_status == "completed" else "none"
    else:
        compensation_status = "partial" if before.compensation_status == "partial" else "failed"
    status = "cancelled" if before.ended_at_ms is None else before.status
    return records, SummaryColumns(status, compensation_status, 0, None, before.ended_at_ms or now_ms)


def _kept_effects(state: RunState, program: Program) -> list[str] | None:
    """The nodes that may have taken effect, or None if no plan says which have one."""
    if not program.trusted:
        return None
    knows_progress = state.program.trusted
    return [
        node.id
        for node in program.nodes
        if node.has_effect
        or (node.child_workflow and hooks.declares_effects(program.bundle, node.child_workflow))
        if not knows_progress or (run := state.nodes[node.index]).execution or run.visit
    ]


def _what_stands(kept: list[str] | None) -> str:
    if kept is None:
        return "Nothing more was undone, and any node that its events show as started may have taken effect."
    if kept:
        return f"Nothing more was undone, and these may have taken effect: {clipped(', '.join(kept))}."
    return "It left nothing to undo."
