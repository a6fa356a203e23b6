"""A compensation's private records, and how each changes its state. Their stored names never change."""

from collections.abc import Callable
from hashlib import sha256
from typing import Final

from msgspec import Struct, convert
from msgspec.structs import replace

from flowkeel.engine.compensation.state import (
    Asked,
    CompensationDelivery,
    CompensationState,
    Outcome,
    Undo,
    compensation_of,
)
from flowkeel.engine.state import RunState
from flowkeel.model import ids
from flowkeel.model.compensation import (
    ACTIVE,
    DISCHARGED,
    GONE,
    UNDO_UNKNOWN,
    Entry,
    FailureKind,
    PlanChange,
    Planned,
)
from flowkeel.model.errors import Failure
from flowkeel.model.records import Record

GATHERED: Final = "unwind.gathered"
DECIDED: Final = "unwind.decided"
FOLLOWED: Final = "unwind.followed"  # the entries that start unaided; none means that the course has ended
REPORTED: Final = "unwind.reported"
SUCCEEDED_LATE: Final = "unwind.succeeded-late"
NEVER_DELIVERED: Final = "unwind.shelved"
SUBSTITUTED: Final = "unwind.substituted"
DECISION_DUE: Final = "unwind.fell-due"
CANCEL_ARRIVED: Final = "unwind.cancel-arrived"
STOP_REQUESTED: Final = "unwind.stop-requested"
CEDED: Final = "unwind.ceded"
HANDED_OVER: Final = "unwind.handed-over"
CLAIMED: Final = "unwind.claimed"

APPROVAL_REQUESTED: Final = "flowkeel.approval-requested"
APPROVAL_RESOLVED: Final = "flowkeel.approval-resolved"
APPROVAL_VOIDED: Final = "flowkeel.approval-voided"
APPROVAL_TYPES: Final = (APPROVAL_REQUESTED, APPROVAL_RESOLVED, APPROVAL_VOIDED)

MARK: Final = "unwind"  # the `private` of a compensation's event whose type the forward run also uses


def owns(record: Record) -> bool:
    """Whether the record is the compensation's, and not the forward run's."""
    return record.private == MARK or record.type.startswith(("unwind.", "compensation.", "authorization."))


class Gathered(Struct, array_like=True):
    """Effects to undo, with their inputs resolved once and for all."""

    trigger: str
    effects: list[tuple[Entry, Undo]]


class Report(Struct, array_like=True, omit_defaults=True, gc=False):
    """How an attempt ended. With no error it succeeded."""

    ordinal: int
    failure_kind: FailureKind = ""
    error: Failure | None = None
    had_no_effect: bool = False


def _apply_gathered(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    gathered = convert(record.private, Gathered)
    compensation.trigger = gathered.trigger
    compensation.unplanned += gathered.effects
    compensation.undecided = True


def _apply_decided(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    change = convert(record.private, PlanChange)
    author_id = compensation.replayed_id or state.run_id
    compensation.plan_version, compensation.resting = change.plan_version, change.resting
    compensation.hold, compensation.course = change.hold, change.course
    compensation.undecided = compensation.cancel_undecided = False
    compensation.reported_late.clear()
    if change.dead_letter is not None:
        compensation.dead_lettered = True
    if change.planned is not None:
        _adopt_plan(compensation, change.planned, author_id)
    for entry in change.entries:
        _put(compensation, entry, record.at_ms)
        if entry.state == "running":
            _deliver(compensation, entry, state.run_id, record.at_ms)
    for number in change.closed:
        del compensation.open_approvals[number]
    for approval in change.opened:
        digest = sha256(f"{author_id}\0approval\0{approval.number}".encode()).hexdigest()
        asked = Asked(approval, f"{ids.tenant_of(author_id)}/u{digest[:31]}", record.at_ms)
        compensation.asked[asked.interrupt_id] = compensation.open_approvals[approval.number] = asked
    if change.terminated and not compensation.terminated:
        _terminate(compensation, record.at_ms)
    has_new_turns = _admit(compensation) or (change.planned and compensation.ready)
    if has_new_turns and not compensation.resting:
        compensation.undecided = _is_off_course(compensation)
    entries = (compensation.entries[ordinal] for ordinal in compensation.active)
    compensation.due_at_ms = min(
        (each.due_at_ms for each in entries if each.state == "waiting"), default=None
    )


def _is_off_course(compensation: CompensationState) -> bool:
    """Whether what comes next is for the compensation service to decide."""
    if compensation.course is None:
        return True
    if not compensation.tally.unfinished:
        return compensation.course.ending is None
    asked_about = {asked.approval.ordinal for asked in compensation.open_approvals.values()}
    return any(
        entry.doubt or entry.unresolved or entry.needs_approval or entry.ordinal in asked_about
        for entry in map(compensation.entries.__getitem__, compensation.ready)
    )


def _apply_followed(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    for ordinal in record.private:
        entry = compensation.entries[ordinal]
        entry = replace(entry, state="running", attempts=entry.attempts + 1)
        _put(compensation, entry, record.at_ms)
        _deliver(compensation, entry, state.run_id, record.at_ms)
    if not record.private:
        compensation.resting, compensation.course = True, None


def _adopt_plan(compensation: CompensationState, planned: Planned, run_id: str) -> None:
    for ordinal, place in enumerate(planned.order, len(compensation.entries)):
        entry, undo = compensation.unplanned[place]
        compensation.entries.append(replace(entry, ordinal=ordinal))
        compensation.undos.append(undo)
        in_id = ordinal if undo.id_ordinal is None else undo.id_ordinal
        compensation.effect_ids.append(ids.compensation_effect_id(run_id, undo.forward_effect_id, in_id))
        compensation.ordinals[undo.forward_effect_id] = ordinal
        compensation.tally.count(entry, 1)
    compensation.unplanned = []
    compensation.turns.add(planned.stages)
    _admit(compensation)


def _admit(compensation: CompensationState) -> bool:
    """Mark the entries whose turn has just come as ready. True if there are any."""
    entries = compensation.entries
    admitted = compensation.turns.admit(lambda ordinal: entries[ordinal].state == "pending")
    for ordinal in admitted:
        compensation.ready[ordinal] = None
    return bool(admitted)


def _index_of(compensation: CompensationState, entry: Entry) -> dict[int, None] | None:
    if entry.state in ACTIVE:
        return compensation.active
    if entry.state == "pending":
        return compensation.ready
    if entry.state == "held":
        return compensation.held
    return compensation.failed if entry.state == "failed" else None


def _put(compensation: CompensationState, entry: Entry, at_ms: int) -> None:
    """Replace an entry and update the indexes. It is not changed in place, as a record may still hold it."""
    ordinal = entry.ordinal
    before = compensation.entries[ordinal]
    compensation.entries[ordinal] = entry
    compensation.tally.count(before, -1)
    compensation.tally.count(entry, 1)
    if entry.state == "pending":
        return
    if entry.state in GONE:
        compensation.errors.pop(ordinal, None)
    if (index := _index_of(compensation, before)) is not None:
        index.pop(ordinal, None)
    if (index := _index_of(compensation, entry)) is not None:
        index[ordinal] = None
    if index is compensation.active:
        return
    compensation.turns.release(ordinal)
    is_listed = entry.state == "failed" and entry.reason != "approval-denied"  # its last attempt shows it
    if not is_listed and (outcome := _OUTCOMES.get(entry.state)):
        compensation.outcomes.append(Outcome(ordinal, entry.attempts or 1, outcome, at_ms, entry.reason))


_OUTCOMES: Final = {
    "completed": "succeeded",
    "failed": "failed",
    "held": "manual",
    "skipped": "skipped",
    "terminated": "skipped",
    "dismissed": "skipped",
}


def _deliver(compensation: CompensationState, entry: Entry, run_id: str, at_ms: int) -> None:
    undo = compensation.undos[entry.ordinal]
    # Counting down keeps these apart from the tokens of forward tasks.
    token = ids.task_token(run_id, -1 - len(compensation.deliveries))
    delivery = CompensationDelivery(len(compensation.deliveries), entry.ordinal, entry.attempts, token, at_ms)
    delivery.awaits_cession = undo.forward_effect_id in compensation.holders
    compensation.deliveries.append(delivery)
    compensation.out[entry.ordinal] = delivery
    compensation.tokens[token] = entry.ordinal
    if undo.child_id:
        compensation.children[undo.child_id] = entry.ordinal


def _end_delivery(compensation: CompensationState, ordinal: int, ledger_state: str, at_ms: int) -> None:
    delivery = compensation.out.pop(ordinal)
    delivery.state, delivery.at_ms = ledger_state, at_ms
    del compensation.tokens[delivery.token]
    if child_id := compensation.undos[ordinal].child_id:
        compensation.children.pop(child_id, None)
    elif ledger_state == "escaped":
        compensation.unanswered[delivery.token] = delivery.number
        compensation.entries[ordinal] = replace(compensation.entries[ordinal], maybe_undone=True)


def _terminate(compensation: CompensationState, at_ms: int) -> None:
    compensation.terminated = True
    for ordinal, delivery in list(compensation.out.items()):
        if compensation.entries[ordinal].state == "terminated":  # stored format 1 did not wait for its report
            _end_delivery(compensation, ordinal, "released" if delivery.awaits_cession else "escaped", at_ms)
    for entry in compensation.entries:
        if entry.state not in DISCHARGED and entry.state != "irreversible" and entry.reason != UNDO_UNKNOWN:
            _put(compensation, replace(entry, state="terminated", reason="operator-terminated"), at_ms)


def _apply_reported(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    report = convert(record.private, Report)
    ordinal = report.ordinal
    if report.error is None:
        _end_delivery(compensation, ordinal, "completed", record.at_ms)
        if compensation.terminated:
            _take_late_success(compensation, ordinal)
        else:
            done = replace(compensation.entries[ordinal], state="completed", succeeded_late=False)
            _put(compensation, done, record.at_ms)
            _admit(compensation)
        compensation.undecided = compensation.undecided or _is_off_course(compensation)
        return
    compensation.undecided = True
    _end_delivery(compensation, ordinal, "released" if report.had_no_effect else "escaped", record.at_ms)
    entry = compensation.entries[ordinal]
    if entry.state not in DISCHARGED:  # in a terminated plan, an operator may have settled it meanwhile
        compensation.entries[ordinal] = replace(entry, failure_kind=report.failure_kind)
        if compensation.terminated:
            compensation.reported_late[ordinal] = None
    compensation.errors[ordinal] = report.error
    compensation.outcomes.append(Outcome(ordinal, entry.attempts, "failed", record.at_ms, report.error.code))


def _apply_succeeded_late(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    delivery = compensation.deliveries[record.private]
    del compensation.unanswered[delivery.token]
    delivery.state, delivery.at_ms = "completed", record.at_ms
    _take_late_success(compensation, delivery.ordinal)


def _take_late_success(compensation: CompensationState, ordinal: int) -> None:
    """A decision completes the entry, since its approvals and the run's status must follow."""
    entry = compensation.entries[ordinal]
    if entry.state not in GONE and entry.reason != "ceded":
        compensation.entries[ordinal] = replace(entry, succeeded_late=True)
        compensation.reported_late[ordinal] = None
        compensation.undecided = True


def _apply_never_delivered(state: RunState, record: Record) -> None:
    compensation_of(state).out[record.private].never_delivered = True


def _apply_substituted(state: RunState, record: Record) -> None:
    ordinal, undo = record.private
    compensation_of(state).undos[ordinal] = convert(undo, Undo)


def _apply_decision_due(state: RunState, _record: Record) -> None:
    compensation_of(state).undecided = True


def _apply_cancel_arrived(state: RunState, _record: Record) -> None:
    compensation = compensation_of(state)
    compensation.cancel_taken = compensation.cancel_undecided = compensation.undecided = True


def _apply_stop_requested(state: RunState, _record: Record) -> None:
    compensation_of(state).requested = True


def _apply_claimed(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    compensation.out[record.private].awaits_cession = False
    compensation.holders.pop(compensation.undos[record.private].forward_effect_id, None)


def _apply_ceded(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    effect_id, fork_id = record.private
    compensation.ceded[effect_id] = fork_id
    if effect_id in compensation.ordinals:
        _give_away(compensation, compensation.entries[compensation.ordinals[effect_id]], record.at_ms)


def _apply_handed_over(state: RunState, record: Record) -> None:
    compensation = compensation_of(state)
    compensation.successor_id = record.private
    for entry in compensation.entries:
        _give_away(compensation, entry, record.at_ms)


def _give_away(compensation: CompensationState, entry: Entry, at_ms: int) -> None:
    if entry.state not in DISCHARGED and not compensation.terminated:
        _put(compensation, replace(entry, state="skipped", reason="ceded"), at_ms)
        _admit(compensation)
        compensation.undecided = True


APPLIERS: Final[dict[str, Callable[[RunState, Record], None]]] = {
    GATHERED: _apply_gathered,
    DECIDED: _apply_decided,
    FOLLOWED: _apply_followed,
    REPORTED: _apply_reported,
    SUCCEEDED_LATE: _apply_succeeded_late,
    NEVER_DELIVERED: _apply_never_delivered,
    SUBSTITUTED: _apply_substituted,
    DECISION_DUE: _apply_decision_due,
    CANCEL_ARRIVED: _apply_cancel_arrived,
    STOP_REQUESTED: _apply_stop_requested,
    CLAIMED: _apply_claimed,
    CEDED: _apply_ceded,
    HANDED_OVER: _apply_handed_over,
}
