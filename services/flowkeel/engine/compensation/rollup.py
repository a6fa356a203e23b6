"""`compensationStatus`, as a fold of the six events. Any consumer of the events can do the same."""

from typing import Final

from flowkeel.engine.compensation.state import compensation_of
from flowkeel.engine.state import RunState
from flowkeel.model.compensation import COMPLETED, FAILED, MANUAL, PAUSED, REQUESTED, STARTED
from flowkeel.model.records import Record

EVENT_TYPES: Final = (REQUESTED, STARTED, COMPLETED, FAILED, PAUSED, MANUAL)
SETTLED: Final = frozenset({"completed", "partial", "failed", "manual"})
_STATUS_AFTER: Final = {REQUESTED: "pending", STARTED: "running", COMPLETED: "completed", MANUAL: "manual"}


def fold(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    effect_id = record.payload.get("effectId")
    if record.type != FAILED:
        compensation.status = _STATUS_AFTER.get(record.type, compensation.status)
        if effect_id and record.type == STARTED:
            compensation.not_given_up.add(effect_id)
    elif effect_id:
        compensation.not_given_up.discard(effect_id)
    else:
        # The plan has stopped, so every inverse that started and never gave up has completed.
        compensation.status = "partial" if compensation.not_given_up else "failed"
