"""How a decision ends: the compensation rests with a status, or the scheduler gets a course to follow."""

from flowkeel.compensation.attempts import EVENT_REASONS
from flowkeel.compensation.builder import DecisionBuilder
from flowkeel.model.compensation import COMPLETED, FAILED, MANUAL, STARTED, Announcement, Course


def conclude(builder: DecisionBuilder) -> None:
    tally, change = builder.tally, builder.change
    if not tally.unfinished:
        change.hold = ""  # nothing is left for a cancel to hold back
    if change.hold:
        change.resting = not tally.running
    else:
        change.resting = not tally.active and (not tally.pending or builder.is_blocked)
    if not tally.owed:
        builder.close(builder.approvals)

    status = builder.question.status
    if status != "running" and any(event.type == STARTED for event in builder.decision.events):
        status = "running"
    if change.resting:
        _announce_rest(builder, status)
        return
    if status not in ("pending", "running"):
        builder.announce(STARTED)  # it goes on, although no attempt has started yet
    if not (builder.is_blocked or builder.approves_all or tally.out_of_turn or change.terminated):
        change.course = Course(_ending(builder))


def _ending(builder: DecisionBuilder) -> Announcement | None:
    """The last event if all that is unfinished succeeds. None if a person must still act by then."""
    tally = builder.tally
    if tally.held or builder.approvals or builder.change.opened:
        return None
    return Announcement(COMPLETED if tally.completed + tally.unfinished == tally.total else FAILED)


def _announce_rest(builder: DecisionBuilder, status: str) -> None:
    tally, hold = builder.tally, builder.change.hold
    if tally.completed == tally.total:
        if status != "completed":
            builder.announce(COMPLETED)
    elif tally.held or hold == "manual":
        if status != "manual":
            _announce_manual(builder)
    elif not hold and status not in ("partial", "failed"):
        builder.announce(FAILED, None, "operator-terminated" if builder.change.terminated else "")


def _announce_manual(builder: DecisionBuilder) -> None:
    """The event names the first held entry, when it is an entry and not a cancel that needs the operator."""
    for entry in builder.entries.values():
        if entry.state == "held" and (
            entry.ordinal == builder.question.first_held or entry.ordinal in builder.changed
        ):
            builder.announce(MANUAL, entry.ordinal, entry.reason if entry.reason in EVENT_REASONS else "")
            return
    builder.announce(MANUAL)
