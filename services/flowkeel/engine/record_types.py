"""The types of our own records in a run's log. The texts are stored, so they must never change."""

from typing import Final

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
WITHDRAWN: Final = "withdrawn"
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
