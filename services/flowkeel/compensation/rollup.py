"""Whether an unwind has come to rest, and the event that moves its rollup accordingly."""

from flowkeel.compensation.attempts import EVENT_REASONS
from flowkeel.compensation.draft import DecisionBuilder
from flowkeel.model.compensation import COMPLETED, FAILED, MANUAL, STARTED


def conclude(draft: DecisionBuilder) -> None:
    tally, change = draft.tally, draft.change
    unfinished = tally.pending or tally.active
    if not unfinished:
        change.hold = ""  # nothing is left for a cancel to hold back
    if change.hold:
        change.resting = not tally.running
    else:
        change.resting = not tally.active and (not tally.pending or draft.is_blocked)
    if not tally.owed and draft.approvals:
        draft.close(draft.approvals)

    status = draft.question.status
    if status != "running" and any(event.type == STARTED for event in draft.decision.events):
        status = "running"
    if change.resting:
        _announce_rest(draft, status)
    elif status not in ("pending", "running"):
        draft.announce(STARTED)  # it goes on, although no attempt has started yet


def _announce_rest(draft: DecisionBuilder, status: str) -> None:
    tally, hold = draft.tally, draft.change.hold
    if tally.completed == tally.total:
        if status != "completed":
            draft.announce(COMPLETED)
    elif tally.held or hold == "manual":
        if status != "manual":
            _announce_manual(draft)
    elif not hold and status not in ("partial", "failed"):
        draft.announce(FAILED, None, "operator-terminated" if draft.change.terminated else "")


def _announce_manual(draft: DecisionBuilder) -> None:
    """The event names the first held entry, when it is an entry and not a cancel that needs the operator."""
    for entry in draft.entries.values():
        if entry.state == "held" and (
            entry.ordinal == draft.question.first_held or entry.ordinal in draft.changed
        ):
            draft.announce(MANUAL, entry.ordinal, entry.reason if entry.reason in EVENT_REASONS else "")
            return
    draft.announce(MANUAL)
