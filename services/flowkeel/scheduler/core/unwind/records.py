"""The unwind's private records, and how each changes its state."""

from collections.abc import Callable
from hashlib import sha256
from typing import Final

from msgspec import Struct, convert
from msgspec.structs import replace

from flowkeel.model import ids
from flowkeel.model.errors import Failure
from flowkeel.model.records import Record
from flowkeel.model.unwind import ACTIVE, DISCHARGED, GONE, UNDO_UNKNOWN, Change, Entry, Planned, Setback
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.unwind.state import Asked, Delivery, Outcome, Undo, Unwind, unwind_of

GATHERED: Final = "unwind.gathered"
DECIDED: Final = "unwind.decided"
REPORTED: Final = "unwind.reported"
SUCCEEDED_LATE: Final = "unwind.succeeded-late"
SHELVED: Final = "unwind.shelved"
SUBSTITUTED: Final = "unwind.substituted"
FELL_DUE: Final = "unwind.fell-due"
CANCEL_ARRIVED: Final = "unwind.cancel-arrived"
STOP_REQUESTED: Final = "unwind.stop-requested"
CEDED: Final = "unwind.ceded"
HANDED_OVER: Final = "unwind.handed-over"
CLAIMED: Final = "unwind.claimed"

APPROVAL_REQUESTED: Final = "flowkeel.approval-requested"
APPROVAL_RESOLVED: Final = "flowkeel.approval-resolved"
APPROVAL_VOIDED: Final = "flowkeel.approval-voided"
APPROVAL_TYPES: Final = (APPROVAL_REQUESTED, APPROVAL_RESOLVED, APPROVAL_VOIDED)

MARK: Final = "unwind"  # the `private` of an unwind's event whose type the forward run also uses


def owns(record: Record) -> bool:
    return record.private == MARK or record.type.startswith(("unwind.", "compensation.", "authorization."))


class Gathered(Struct, array_like=True):
    """Effects to undo, with their inputs resolved once and for all."""

    trigger: str
    effects: list[tuple[Entry, Undo]]


class Report(Struct, array_like=True, omit_defaults=True, gc=False):
    """How an attempt ended. With no setback it succeeded."""

    ordinal: int
    setback: Setback = ""
    error: Failure | None = None
    had_no_effect: bool = False


def _apply_gathered(state: RunState, record: Record) -> None:
    unwind = unwind_of(state)
    gathered = convert(record.private, Gathered)
    unwind.trigger = gathered.trigger
    unwind.unplanned += gathered.effects
    unwind.undecided = True


def _apply_decided(state: RunState, record: Record) -> None:
    unwind = unwind_of(state)
    change = convert(record.private, Change)
    author_id = unwind.replayed_id or state.run_id
    unwind.plan_version, unwind.resting, unwind.hold = change.plan_version, change.resting, change.hold
    unwind.undecided = unwind.cancel_undecided = False
    unwind.reported_late.clear()
    if change.dead_letter is not None:
        unwind.dead_lettered = True
    if change.planned is not None:
        _adopt_plan(unwind, change.planned, author_id)
    for entry in change.entries:
        _put(unwind, entry, record.at_ms)
        if entry.state == "running":
            _deliver(unwind, entry, state.run_id, record.at_ms)
    for number in change.closed:
        del unwind.open_approvals[number]
    for approval in change.opened:
        digest = sha256(f"{author_id}\0approval\0{approval.number}".encode()).hexdigest()
        asked = Asked(approval, f"{ids.tenant_of(author_id)}/u{digest[:31]}", record.at_ms)
        unwind.asked[asked.interrupt_id] = unwind.open_approvals[approval.number] = asked
    if change.terminated and not unwind.terminated:
        _terminate(unwind, record.at_ms)
    if _admit(unwind) and not unwind.resting:
        unwind.undecided = True
    unwind.due_at_ms = None
    if len(unwind.active) > len(unwind.out):
        entries = (unwind.entries[ordinal] for ordinal in unwind.active)
        unwind.due_at_ms = min((each.due_at_ms for each in entries if each.state == "waiting"), default=None)


def _adopt_plan(unwind: Unwind, planned: Planned, run_id: str) -> None:
    for ordinal, place in enumerate(planned.order, len(unwind.entries)):
        entry, undo = unwind.unplanned[place]
        unwind.entries.append(replace(entry, ordinal=ordinal))
        unwind.undos.append(undo)
        in_id = ordinal if undo.id_ordinal is None else undo.id_ordinal
        unwind.effect_ids.append(ids.inverse_effect_id(run_id, undo.forward_effect_id, in_id))
        unwind.ordinals[undo.forward_effect_id] = ordinal
        unwind.tally.count(entry, 1)
    unwind.unplanned = []
    unwind.turns.add(planned.stages)
    _admit(unwind)


def _admit(unwind: Unwind) -> bool:
    if not unwind.turns.movable:
        return False
    entries = unwind.entries
    admitted = unwind.turns.admit(lambda ordinal: entries[ordinal].state == "pending")
    for ordinal in admitted:
        unwind.ready[ordinal] = None
    return bool(admitted)


def _index_of(unwind: Unwind, entry: Entry) -> dict[int, None] | None:
    if entry.state in ACTIVE:
        return unwind.active
    if entry.state == "pending":
        return unwind.ready
    if entry.state == "held":
        return unwind.held
    return unwind.failed if entry.state == "failed" else None


def _put(unwind: Unwind, entry: Entry, at_ms: int) -> None:
    """Entries are replaced, never changed, because a record that is not yet encoded may hold them."""
    ordinal = entry.ordinal
    before = unwind.entries[ordinal]
    unwind.entries[ordinal] = entry
    unwind.tally.count(before, -1)
    unwind.tally.count(entry, 1)
    if entry.state == "pending":
        return
    if entry.state in GONE:
        unwind.errors.pop(ordinal, None)
    if (index := _index_of(unwind, before)) is not None:
        index.pop(ordinal, None)
    if (index := _index_of(unwind, entry)) is not None:
        index[ordinal] = None
    if index is unwind.active:
        return
    unwind.turns.release(ordinal)
    is_listed = entry.state == "failed" and entry.reason != "approval-denied"  # as its last attempt
    if not is_listed and (outcome := _OUTCOMES.get(entry.state)):
        unwind.outcomes.append(Outcome(ordinal, entry.attempts or 1, outcome, at_ms, entry.reason))


_OUTCOMES: Final = {
    "completed": "succeeded",
    "failed": "failed",
    "held": "manual",
    "skipped": "skipped",
    "terminated": "skipped",
    "dismissed": "skipped",
}


def _deliver(unwind: Unwind, entry: Entry, run_id: str, at_ms: int) -> None:
    undo = unwind.undos[entry.ordinal]
    # Counting down keeps these apart from the tokens of forward tasks.
    token = ids.task_token(run_id, -1 - len(unwind.deliveries))
    delivery = Delivery(len(unwind.deliveries), entry.ordinal, entry.attempts, token, at_ms)
    delivery.awaits_cession = undo.forward_effect_id in unwind.holders
    unwind.deliveries.append(delivery)
    unwind.out[entry.ordinal] = delivery
    unwind.tokens[token] = entry.ordinal
    if undo.child_id:
        unwind.children[undo.child_id] = entry.ordinal


def _end_delivery(unwind: Unwind, ordinal: int, ledger_state: str, at_ms: int) -> None:
    delivery = unwind.out.pop(ordinal)
    delivery.state, delivery.at_ms = ledger_state, at_ms
    del unwind.tokens[delivery.token]
    if child_id := unwind.undos[ordinal].child_id:
        unwind.children.pop(child_id, None)
    elif ledger_state == "escaped":
        unwind.unanswered[delivery.token] = delivery.number
        unwind.entries[ordinal] = replace(unwind.entries[ordinal], maybe_undone=True)


def _terminate(unwind: Unwind, at_ms: int) -> None:
    unwind.terminated = True
    for ordinal, delivery in list(unwind.out.items()):
        if unwind.entries[ordinal].state == "terminated":  # stored format 1 did not wait for its report
            _end_delivery(unwind, ordinal, "released" if delivery.awaits_cession else "escaped", at_ms)
    for entry in unwind.entries:
        if entry.state not in DISCHARGED and entry.state != "irreversible" and entry.reason != UNDO_UNKNOWN:
            _put(unwind, replace(entry, state="terminated", reason="operator-terminated"), at_ms)


def _apply_reported(state: RunState, record: Record) -> None:
    unwind = unwind_of(state)
    report = convert(record.private, Report)
    ordinal = report.ordinal
    unwind.undecided = True
    if report.error is None:
        _end_delivery(unwind, ordinal, "completed", record.at_ms)
        if unwind.terminated:
            _take_late_success(unwind, ordinal)
            return
        _put(unwind, replace(unwind.entries[ordinal], state="completed", succeeded_late=False), record.at_ms)
        _admit(unwind)
        return
    _end_delivery(unwind, ordinal, "released" if report.had_no_effect else "escaped", record.at_ms)
    entry = unwind.entries[ordinal]
    if entry.state not in DISCHARGED:  # in a terminated plan, an operator may have settled it meanwhile
        unwind.entries[ordinal] = replace(entry, setback=report.setback)
        if unwind.terminated:
            unwind.reported_late[ordinal] = None
    unwind.errors[ordinal] = report.error
    unwind.outcomes.append(Outcome(ordinal, entry.attempts, "failed", record.at_ms, report.error.code))


def _apply_succeeded_late(state: RunState, record: Record) -> None:
    unwind = unwind_of(state)
    delivery = unwind.deliveries[record.private]
    del unwind.unanswered[delivery.token]
    delivery.state, delivery.at_ms = "completed", record.at_ms
    _take_late_success(unwind, delivery.ordinal)


def _take_late_success(unwind: Unwind, ordinal: int) -> None:
    """A decision completes the entry, since its approvals and the rollup must follow."""
    entry = unwind.entries[ordinal]
    if entry.state not in GONE and entry.reason != "ceded":
        unwind.entries[ordinal] = replace(entry, succeeded_late=True)
        unwind.reported_late[ordinal] = None
        unwind.undecided = True


def _apply_shelved(state: RunState, record: Record) -> None:
    unwind_of(state).out[record.private].shelved = True


def _apply_substituted(state: RunState, record: Record) -> None:
    ordinal, undo = record.private
    unwind_of(state).undos[ordinal] = convert(undo, Undo)


def _apply_fell_due(state: RunState, _record: Record) -> None:
    unwind_of(state).undecided = True


def _apply_cancel_arrived(state: RunState, _record: Record) -> None:
    unwind = unwind_of(state)
    unwind.cancel_taken = unwind.cancel_undecided = unwind.undecided = True


def _apply_stop_requested(state: RunState, _record: Record) -> None:
    unwind_of(state).requested = True


def _apply_claimed(state: RunState, record: Record) -> None:
    unwind = unwind_of(state)
    unwind.out[record.private].awaits_cession = False
    unwind.holders.pop(unwind.undos[record.private].forward_effect_id, None)


def _apply_ceded(state: RunState, record: Record) -> None:
    unwind = unwind_of(state)
    effect_id, fork_id = record.private
    unwind.ceded[effect_id] = fork_id
    if effect_id in unwind.ordinals:
        _give_away(unwind, unwind.entries[unwind.ordinals[effect_id]], record.at_ms)


def _apply_handed_over(state: RunState, record: Record) -> None:
    unwind = unwind_of(state)
    unwind.heir_id = record.private
    for entry in unwind.entries:
        _give_away(unwind, entry, record.at_ms)


def _give_away(unwind: Unwind, entry: Entry, at_ms: int) -> None:
    if entry.state not in DISCHARGED and not unwind.terminated:
        _put(unwind, replace(entry, state="skipped", reason="ceded"), at_ms)
        _admit(unwind)
        unwind.undecided = True


APPLIERS: Final[dict[str, Callable[[RunState, Record], None]]] = {
    GATHERED: _apply_gathered,
    DECIDED: _apply_decided,
    REPORTED: _apply_reported,
    SUCCEEDED_LATE: _apply_succeeded_late,
    SHELVED: _apply_shelved,
    SUBSTITUTED: _apply_substituted,
    FELL_DUE: _apply_fell_due,
    CANCEL_ARRIVED: _apply_cancel_arrived,
    STOP_REQUESTED: _apply_stop_requested,
    CLAIMED: _apply_claimed,
    CEDED: _apply_ceded,
    HANDED_OVER: _apply_handed_over,
}
