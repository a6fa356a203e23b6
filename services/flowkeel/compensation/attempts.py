"""An entry's way from its turn to its outcome: holds, approval, attempts, backoff and giving up."""

from typing import Final

from flowkeel.compensation.draft import DecisionBuilder
from flowkeel.model.compensation import ACTIVE, FAILED, STARTED, UNDO_UNKNOWN, Entry

MAX_REDELIVERIES: Final = 3
EVENT_REASONS: Final = frozenset(
    {"retries-exhausted", "approval-denied", "authority-denied", "dead-lettered", "operator-terminated"}
)


def judge(draft: DecisionBuilder, entry: Entry) -> None:
    """Deal with an attempt that did not succeed, or did so after it was given up on."""
    failure_kind = entry.failure_kind
    if entry.succeeded_late:
        complete(draft, entry)
    elif draft.change.terminated:
        abandon(draft, entry)
    elif failure_kind == "orphaned":
        draft.make_due(entry)
    elif failure_kind == "lost" and entry.losses < MAX_REDELIVERIES:
        entry.losses += 1
        draft.make_due(entry)
    elif failure_kind == "claimed":
        give_up(draft, entry, "authority-denied")
    elif failure_kind in ("child-held", "child-incomplete"):
        give_up(draft, entry, failure_kind)
    else:
        entry.failures += 1
        entry.losses = 0
        if failure_kind == "fatal" or entry.failures >= entry.retry.max_attempts:
            give_up(draft, entry, "retries-exhausted")
        else:
            draft.make_due(entry, entry.retry.delay_ms(entry.failures))


def complete(draft: DecisionBuilder, entry: Entry) -> None:
    if entry.state not in ACTIVE and entry.reason != UNDO_UNKNOWN:
        draft.announce(STARTED, entry.ordinal)  # the rollup counts it only if this is its latest event
    entry.succeeded_late = False
    draft.move(entry, "completed")


def abandon(draft: DecisionBuilder, entry: Entry) -> None:
    """No attempt follows in a terminated plan. One that may have undone the effect leaves it held."""
    if entry.maybe_undone or (entry.state == "running" and not entry.failure_kind):
        draft.move(entry, "held", UNDO_UNKNOWN)
    else:
        draft.move(entry, "terminated", "operator-terminated")
        draft.announce(FAILED, entry.ordinal, "operator-terminated")


def give_up(draft: DecisionBuilder, entry: Entry, reason: str) -> None:
    holds = draft.question.policy.exhausted_disposition == "manual-intervention" or reason == "child-held"
    draft.move(entry, "held" if holds else "failed", reason)
    draft.announce(FAILED, entry.ordinal, reason if reason in EVENT_REASONS else "dead-lettered")
    if draft.change.dead_letter is None:
        draft.change.dead_letter = draft.decision.events[-1]


def advance(draft: DecisionBuilder) -> None:
    """Start all that is due, and all whose turn has come."""
    if draft.change.hold:
        return
    now_ms = draft.question.now_ms
    for entry in draft.entries.values():
        if entry.state == "waiting" and entry.due_at_ms <= now_ms:
            _attempt(draft, entry)
    for ordinal in draft.question.ready:
        # An entry that an operator reopened has no outcome again, so those after it wait for it again.
        if draft.is_blocked or draft.tally.out_of_turn:
            return
        entry = draft.entries[ordinal]
        if entry.state != "pending":
            continue
        if entry.doubt or entry.unresolved:
            draft.move(entry, "held", entry.doubt or "unresolved-input")
        else:
            _attempt(draft, entry)


def _attempt(draft: DecisionBuilder, entry: Entry) -> None:
    if (entry.needs_approval or draft.approves_all) and entry.approved_version != draft.change.plan_version:
        draft.move(entry, "awaiting-approval")
        draft.ask("inverse", entry.ordinal)
        return
    entry.attempts += 1
    entry.due_at_ms = 0
    draft.move(entry, "running")
    draft.announce(STARTED, entry.ordinal)
