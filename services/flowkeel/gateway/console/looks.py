"""How each state is shown. It always has an icon and a word, so colour is never the only sign."""

from typing import Final, NamedTuple


class Look(NamedTuple):
    label: str
    tone: str
    icon: str


_STATES: Final = {
    "pending": Look("Pending", "idle", "pending"),
    "running": Look("Running", "live", "running"),
    "waiting": Look("Waiting", "wait", "clock"),
    "waiting-approval": Look("Awaits approval", "wait", "person"),
    "waiting-input": Look("Awaits an answer", "wait", "person"),
    "waiting-external": Look("Awaits a signal", "wait", "clock"),
    "paused": Look("Paused", "wait", "pause"),
    "cancelling": Look("Cancelling", "wait", "stop"),
    "completed": Look("Completed", "ok", "check"),
    "failed": Look("Failed", "bad", "cross"),
    "skipped": Look("Skipped", "idle", "skip"),
    "cancelled": Look("Cancelled", "idle", "stop"),
    "active": Look("Active", "ok", "check"),
    "allowed": Look("Allowed", "ok", "check"),
    "refused": Look("Refused", "bad", "cross"),
    # An attempt at an effect.
    "claimed": Look("In flight", "live", "running"),
    "released": Look("Had no effect", "bad", "cross"),
    "escaped": Look("Outcome unknown", "wait", "alert"),
}
_ROLLUPS: Final = {
    "none": Look("No undo", "idle", "skip"),
    "pending": Look("Undo planned", "undo", "pending"),
    "running": Look("Undoing", "undo", "running"),
    "completed": Look("Undone", "undo", "undo"),
    "partial": Look("Partly undone", "wait", "alert"),
    "failed": Look("Undo failed", "bad", "alert"),
    "manual": Look("Undo held", "wait", "alert"),
}
# The most pressing first: a node with several entries shows the first of these that any has.
ENTRIES: Final = {
    "held": Look("Held", "wait", "alert"),
    "failed": Look("Gave up", "bad", "cross"),
    "awaiting-approval": Look("Awaits approval", "wait", "person"),
    "running": Look("Undoing", "undo", "running"),
    "pending": Look("To undo", "undo", "pending"),
    "irreversible": Look("Irreversible", "wait", "alert"),
    "terminated": Look("Abandoned", "idle", "stop"),
    "skipped": Look("Waived", "idle", "skip"),
    "completed": Look("Undone", "undo", "undo"),
    "dismissed": Look("Never happened", "idle", "skip"),
}
_TABLES: Final = {"state": _STATES, "rollup": _ROLLUPS, "entry": ENTRIES}

ENTRY_REASONS: Final = {
    "retries-exhausted": "The undo ran out of attempts.",
    "approval-denied": "Its approval was rejected.",
    "unknown-outcome": "The node may or may not have taken effect. Check downstream first.",
    "confirmed": "An operator found that it happened. Retry to undo it, or resume the run.",
    "did-not-happen": "An operator found that it did not happen.",
    "undo-outcome-unknown": "The plan was terminated while its undo was under way.",
    "child-committed": "The child run kept effects for good, and then did more that it cannot undo.",
    "unresolved-input": "The inputs of the undo did not resolve.",
    "child-held": "The child run's own unwind is held.",
    "child-incomplete": "The child run's own unwind is incomplete.",
    "inherited": "The effect belongs to the run that this one was forked from.",
    "authority-denied": "Another run undid this effect, or has the right to.",
    "operator-terminated": "An operator closed the plan.",
    "ceded": "It was handed to a fork.",
}


def look(word: str, of: str = "state") -> Look:
    return _TABLES[of].get(word) or Look(word, "idle", "pending")
