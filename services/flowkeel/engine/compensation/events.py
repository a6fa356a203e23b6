"""The six `compensation.*` events, and `compensationStatus`, which anyone can compute from them alone."""

from typing import Final

from flowkeel.engine.compensation.state import CompensationState, compensation_of
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model.compensation import COMPLETED, FAILED, MANUAL, PAUSED, REQUESTED, STARTED, Announcement
from flowkeel.model.records import Record

EVENT_TYPES: Final = (REQUESTED, STARTED, COMPLETED, FAILED, PAUSED, MANUAL)
SETTLED: Final = frozenset({"completed", "partial", "failed", "manual"})
_STATUS_AFTER: Final = {REQUESTED: "pending", STARTED: "running", COMPLETED: "completed", MANUAL: "manual"}


def announce(step: Step, compensation: CompensationState, event: Announcement) -> None:
    state = step.state
    payload: dict[str, object] = {
        "compensationId": f"{state.run_id}.unwind",
        "orderingModel": state.program.plan.compensation.ordering_model,
    }
    node_id = None
    if event.ordinal is not None:
        payload["nodeId"] = node_id = compensation.undos[event.ordinal].node_id
        payload["effectId"] = compensation.effect_ids[event.ordinal]
        if attempt := compensation.entries[event.ordinal].attempts:
            payload["attempt"] = attempt
    if event.reason:
        payload["reason"] = event.reason
    step.emit(event.type, payload, node_id)


def update_status(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    effect_id = record.payload.get("effectId")
    if record.type != FAILED:
        compensation.status = _STATUS_AFTER.get(record.type, compensation.status)
        if effect_id and record.type == STARTED:
            compensation.not_given_up.add(effect_id)
    elif effect_id:
        compensation.not_given_up.discard(effect_id)
    else:
        # The plan has stopped, so every undo that started and never gave up has completed.
        compensation.status = "partial" if compensation.not_given_up else "failed"
