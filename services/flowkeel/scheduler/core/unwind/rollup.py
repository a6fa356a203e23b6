"""`compensationStatus`, as a fold of the six events. Any consumer of the events can do the same."""

from typing import Final

from flowkeel.model.records import Record
from flowkeel.model.unwind import COMPLETED, FAILED, MANUAL, PAUSED, REQUESTED, STARTED
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.unwind.state import unwind_of

EVENT_TYPES: Final = (REQUESTED, STARTED, COMPLETED, FAILED, PAUSED, MANUAL)
SETTLED: Final = frozenset({"completed", "partial", "failed", "manual"})
_STATUS_AFTER: Final = {REQUESTED: "pending", STARTED: "running", COMPLETED: "completed", MANUAL: "manual"}


def fold(state: RunState, record: Record) -> None:
    unwind = unwind_of(state)
    effect_id = record.payload.get("effectId")
    if record.type != FAILED:
        unwind.status = _STATUS_AFTER.get(record.type, unwind.status)
        if effect_id and record.type == STARTED:
            unwind.not_given_up.add(effect_id)
    elif effect_id:
        unwind.not_given_up.discard(effect_id)
    else:
        # The plan has stopped, so every inverse that started and never gave up has completed.
        unwind.status = "partial" if unwind.not_given_up else "failed"
