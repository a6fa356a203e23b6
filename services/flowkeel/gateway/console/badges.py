"""The badge that shows each state. It always has an icon and a word, so colour is never the only sign."""

from typing import Final, NamedTuple


class Badge(NamedTuple):
    label: str
    tone: str
    icon: str


_STATES: Final = {
    "pending": Badge("Pending", "idle", "pending"),
    "running": Badge("Running", "live", "running"),
    "waiting": Badge("Waiting", "wait", "clock"),
    "waiting-approval": Badge("Awaits approval", "wait", "person"),
    "waiting-input": Badge("Awaits an answer", "wait", "person"),
    "waiting-external": Badge("Awaits a signal", "wait", "clock"),
    "paused": Badge("Paused", "wait", "pause"),
    "cancelling": Badge("Cancelling", "wait", "stop"),
    "completed": Badge("Completed", "ok", "check"),
    "failed": Badge("Failed", "bad", "cross"),
    "skipped": Badge("Skipped", "idle", "skip"),
    "cancelled": Badge("Cancelled", "idle", "stop"),
    "active": Badge("Active", "ok", "check"),
    "allowed": Badge("Allowed", "ok", "check"),
    "refused": Badge("Refused", "bad", "cross"),
    # An attempt at an effect.
    "claimed": Badge("In flight", "live", "running"),
    "released": Badge("Had no effect", "bad", "cross"),
    "escaped": Badge("Outcome unknown", "wait", "alert"),
}
_COMPENSATION_STATUSES: Final = {
    "none": Badge("No undo", "idle", "skip"),
    "pending": Badge("Undo planned", "undo", "pending"),
    "running": Badge("Undoing", "undo", "running"),
    "completed": Badge("Undone", "undo", "undo"),
    "partial": Badge("Partly undone", "wait", "alert"),
    "failed": Badge("Undo failed", "bad", "alert"),
    "manual": Badge("Undo held", "wait", "alert"),
}
# The most pressing first: a node with several entries shows the first of these that any has.
ENTRIES: Final = {
    "held": Badge("Held", "wait", "alert"),
    "failed": Badge("Gave up", "bad", "cross"),
    "awaiting-approval": Badge("Awaits approval", "wait", "person"),
    "running": Badge("Undoing", "undo", "running"),
    "pending": Badge("To undo", "undo", "pending"),
    "irreversible": Badge("Irreversible", "wait", "alert"),
    "terminated": Badge("Abandoned", "idle", "stop"),
    "skipped": Badge("Waived", "idle", "skip"),
    "completed": Badge("Undone", "undo", "undo"),
    "dismissed": Badge("Never happened", "idle", "skip"),
}
_TABLES: Final = {"state": _STATES, "compensation": _COMPENSATION_STATUSES, "entry": ENTRIES}

ENTRY_REASONS: Final = {
    "retries-exhausted": "The undo ran out of attempts.",
    "approval-denied": "Its approval was rejected.",
    "unknown-outcome": "The node may or may not have taken effect. Check downstream first.",
    "confirmed": "An operator found that it happened. Retry to undo it, or resume the run.",
    "did-not-happen": "An operator found that it did not happen.",
    "undo-outcome-unknown": "The plan was terminated while its undo was under way.",
    "child-committed": "The child run kept effects for good, and then did more that it cannot undo.",
    "unresolved-input": "The inputs of the undo did not resolve.",
    "child-held": "The child run's own undo is held.",
    "child-incomplete": "The child run's own undo is incomplete.",
    "inherited": "The effect belongs to the run that this one was forked from.",
    "authority-denied": "Another run undid this effect, or has the right to.",
    "operator-terminated": "An operator closed the plan.",
    "ceded": "It was handed to a fork.",
}


def badge(word: str, of: str = "state") -> Badge:
    return _TABLES[of].get(word) or Badge(word, "idle", "pending")
