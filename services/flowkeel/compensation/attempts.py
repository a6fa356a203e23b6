"""An entry's way from its turn to its outcome: holds, approval, attempts, backoff and giving up."""

from typing import Final

from flowkeel.compensation.builder import DecisionBuilder
from flowkeel.model.compensation import ACTIVE, FAILED, STARTED, UNDO_UNKNOWN, Entry

MAX_REDELIVERIES: Final = 3
EVENT_REASONS: Final = frozenset(
    {"retries-exhausted", "approval-denied", "authority-denied", "dead-lettered", "operator-terminated"}
)


def judge(builder: DecisionBuilder, entry: Entry) -> None:
    """Deal with an attempt that did not succeed, or did so after it was given up on."""
    failure_kind = entry.failure_kind
    if entry.succeeded_late:
        complete(builder, entry)
    elif builder.change.terminated:
        abandon(builder, entry)
    elif failure_kind == "orphaned":
        builder.make_due(entry)
    elif failure_kind == "lost" and entry.losses < MAX_REDELIVERIES:
        entry.losses += 1
        builder.make_due(entry)
    elif failure_kind == "claimed":
        give_up(builder, entry, "authority-denied")
    elif failure_kind in ("child-held", "child-incomplete"):
        give_up(builder, entry, failure_kind)
    else:
        entry.failures += 1
        entry.losses = 0
        if failure_kind == "fatal" or entry.failures >= entry.retry.max_attempts:
            give_up(builder, entry, "retries-exhausted")
        else:
            builder.make_due(entry, entry.retry.delay_ms(entry.failures))


def complete(builder: DecisionBuilder, entry: Entry) -> None:
    if entry.state not in ACTIVE and entry.reason != UNDO_UNKNOWN:
        builder.announce(
            STARTED, entry.ordinal
        )  # the status counts it as undone only if this is its last event
    entry.succeeded_late = False
    builder.move(entry, "completed")


def abandon(builder: DecisionBuilder, entry: Entry) -> None:
    """No attempt follows in a terminated plan. One that may have undone the effect leaves it held."""
    if entry.maybe_undone or (entry.state == "running" and not entry.failure_kind):
        builder.move(entry, "held", UNDO_UNKNOWN)
    else:
        builder.move(entry, "terminated", "operator-terminated")
        builder.announce(FAILED, entry.ordinal, "operator-terminated")


def give_up(builder: DecisionBuilder, entry: Entry, reason: str) -> None:
    holds = builder.question.policy.exhausted_disposition == "manual-intervention" or reason == "child-held"
    builder.move(entry, "held" if holds else "failed", reason)
    builder.announce(FAILED, entry.ordinal, reason if reason in EVENT_REASONS else "dead-lettered")
    if builder.change.dead_letter is None:
        builder.change.dead_letter = builder.decision.events[-1]


def advance(builder: DecisionBuilder) -> None:
    """Start all that is due, and all whose turn has come."""
    if builder.change.hold:
        return
    now_ms = builder.question.now_ms
    for entry in builder.entries.values():
        if entry.state == "waiting" and entry.due_at_ms <= now_ms:
            _attempt(builder, entry)
    for ordinal in builder.question.ready:
        # An entry that an operator reopened has no outcome again, so those after it wait for it again.
        if builder.is_blocked or builder.tally.out_of_turn:
            return
        entry = builder.entries[ordinal]
        if entry.state != "pending":
            continue
        if entry.doubt or entry.unresolved:
            builder.move(entry, "held", entry.doubt or "unresolved-input")
        else:
            _attempt(builder, entry)


def _attempt(builder: DecisionBuilder, entry: Entry) -> None:
    if (
        entry.needs_approval or builder.approves_all
    ) and entry.approved_version != builder.change.plan_version:
        builder.move(entry, "awaiting-approval")
        builder.ask("inverse", entry.ordinal)
        return
    entry.attempts += 1
    entry.due_at_ms = 0
    builder.move(entry, "running")
    builder.announce(STARTED, entry.ordinal)
