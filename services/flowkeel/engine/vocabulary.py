"""The names and small shapes that the log is written in. All of it is part of the stored format."""

from typing import Final

from flowkeel.model.errors import Failure
from flowkeel.model.values import Json, JsonObject

# Our own events.
CHUNK: Final = "flowkeel.chunk"
REDELIVERED: Final = "flowkeel.task-redelivered"
ITEM_STARTED: Final = "flowkeel.item-started"
ITEM_RETRIED: Final = "flowkeel.item-retried"
ITEM_COMPLETED: Final = "flowkeel.item-completed"
ITEM_FAILED: Final = "flowkeel.item-failed"
ITEM_SKIPPED: Final = "flowkeel.item-skipped"
ITEM_CANCELLED: Final = "flowkeel.item-cancelled"
LOOP_REPEATED: Final = "flowkeel.loop-repeated"
SIGNAL_RECEIVED: Final = "flowkeel.signal-received"
APPROVER_ASKED: Final = "flowkeel.approver-asked"
VOTED: Final = "flowkeel.vote-cast"

# Private records.
ADMITTED: Final = "admitted"
DELAYED: Final = "delayed"
NEVER_DELIVERED: Final = "shelved"
PARKED: Final = "parked"
ANSWER_TAKEN: Final = "answer-taken"
ECHOED: Final = "echoed"
LENT: Final = "lent"
ASKED: Final = "budget-asked"
GRANTS_SENT: Final = "grants-sent"
GRANTED: Final = "budget-granted"
PARENT_ENDED: Final = "parent-ended"
HALTED: Final = "halted"
LOOP_ENDED: Final = "loop-ended"
STOPPING: Final = "stopping"
SWEPT: Final = "swept"
YIELDED: Final = "yielded"
CONTINUED: Final = "continued"
ENDING: Final = "ending"
COPIED_FROM: Final = "copied-from"
FORKED: Final = "forked"
RESUME_RESERVED: Final = "resume-reserved"
RESUME_CONFIRMED: Final = "resume-confirmed"

# The private part of a start that is about to fail, so that no task or child goes with it.
NOT_LAUNCHED: Final = False

# A skipped node's `x-cause`. The last two are also a cancelled node's `reason`.
DISABLED: Final = "disabled"
PARAMETER_MISSING: Final = "parameter-missing"
READ_UNAVAILABLE: Final = "read-unavailable"
UPSTREAM_FAILED: Final = "upstream-failed"
UPSTREAM_SKIPPED: Final = "upstream-skipped"
BRANCH_NOT_TAKEN: Final = "branch-not-taken"
CONDITION_FALSE: Final = "condition-false"
NO_FAILURE: Final = "no-failure"
RUN_STOPPING: Final = "run-stopping"
RUN_ENDED: Final = "run-ended"


def error_payload(failure: Failure) -> JsonObject:
    error: JsonObject = {"code": failure.code, "message": failure.message}
    if failure.details is not None:
        error["details"] = failure.details
    if failure.retryable is not None:
        error["retryable"] = failure.retryable
    return error


def value_of(outputs: JsonObject) -> Json:
    """What a merge, a map or an output node takes from a node."""
    return outputs["output"] if len(outputs) == 1 and "output" in outputs else outputs


def execution_key(node_id: str, visit: int, item: int | None) -> str:
    return f"{node_id}\0{visit}\0{item}"
