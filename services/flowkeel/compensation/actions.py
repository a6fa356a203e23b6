"""What operators and approvers may do to an unwind. Each action checks all before it changes anything."""

from collections.abc import Callable
from typing import Final

from flowkeel.compensation.attempts import abandon, complete, give_up
from flowkeel.compensation.draft import DecisionBuilder
from flowkeel.model.compensation import (
    ACTIVE,
    DISCHARGED,
    FAILED,
    MANUAL,
    STUCK,
    UNDO_UNKNOWN,
    Entry,
    Request,
    Waiver,
)
from flowkeel.model.errors import FlowkeelError, conflict

MAX_OPEN_WAIVERS: Final = 100


def act(draft: DecisionBuilder, request: Request) -> None:
    """Take the action, or raise its refusal."""
    version = draft.change.plan_version
    if request.plan_version not in (None, version):
        raise FlowkeelError(
            "version_conflict",
            f"expected plan version {request.plan_version}, found {version}: look at the plan again",
            details={"planVersion": version},
        )
    settles_a_doubt = draft.tally.held and request.kind in ("confirm", "dismiss", "skip")
    if draft.change.terminated and request.approval is None and not settles_a_doubt:
        raise conflict("expected an open plan, found one that an operator terminated")
    _ACTIONS[request.kind](draft, request)


def _retry(draft: DecisionBuilder, request: Request) -> None:
    if request.ordinal is None and draft.change.hold:
        draft.change.hold = ""
        return
    entry = _named(draft, request)
    if entry.kind == "irreversible":
        raise conflict(f"entry {entry.ordinal} is irreversible, so it can only be skipped")
    if entry.doubt == "child-committed":
        raise conflict(
            f"entry {entry.ordinal} would undo what its child kept for good: substitute or skip it"
        )
    if entry.unresolved:
        raise conflict(f"the inputs of entry {entry.ordinal} did not resolve: substitute or skip it")
    if entry.state in STUCK:
        _reopen(draft, entry)
    elif not draft.change.hold:
        raise conflict(f"expected entry {entry.ordinal} to be held or failed, found it {_word(entry)}")
    draft.change.hold = ""


def _substitute(draft: DecisionBuilder, request: Request) -> None:
    entry = _named(draft, request)
    if entry.kind != "inverse":
        found = "is irreversible" if entry.kind == "irreversible" else "unwinds a child run: act on that run"
        raise conflict(f"expected an entry with an inverse, but entry {entry.ordinal} {found}")
    draft.raise_version()
    draft.change.hold = ""
    entry.unresolved = False
    entry.failures = entry.losses = 0
    if entry.state == "pending":  # it keeps its place in the order
        entry.doubt = ""
        draft.move(entry, "pending")
    else:
        _reopen(draft, entry)


def _reopen(draft: DecisionBuilder, entry: Entry) -> None:
    entry.doubt = ""
    draft.make_due(entry)


def _skip(draft: DecisionBuilder, request: Request) -> None:
    if not request.justified:
        raise FlowkeelError("validation_error", "expected a justification for the skip, found none")
    _waive_or_ask(draft, _named(draft, request), "skip")


def _confirm(draft: DecisionBuilder, request: Request) -> None:
    """The effect happened. In a terminated plan, only an undo's outcome can be in question."""
    entry = _named(draft, request)
    if draft.change.terminated:
        complete(draft, entry)
        return
    if request.hold:
        draft.change.hold = "manual"
    entry.doubt, entry.unresolved = "", False
    entry.approved_version = 0  # its inputs may have changed
    if entry.kind == "irreversible":
        draft.move(entry, "irreversible")
    elif entry.state == "pending":
        draft.move(entry, "pending")
    elif request.hold:
        draft.move(entry, "held", "confirmed")
    else:
        draft.make_due(entry)


def _dismiss(draft: DecisionBuilder, request: Request) -> None:
    """The effect did not happen. Saying so leaves it unrefunded, so it is guarded as a skip is."""
    entry = _named(draft, request)
    if draft.change.terminated:
        entry.maybe_undone = False
        abandon(draft, entry)
        return
    if request.hold:
        draft.change.hold = "manual"
    _waive_or_ask(draft, entry, "dismiss")


def _waive_or_ask(draft: DecisionBuilder, entry: Entry, waiver: Waiver) -> None:
    if entry.guards_waiver or draft.approves_all:
        _ask_waiver(draft, waiver, entry.ordinal)
    else:
        _waive(draft, entry, waiver)


def _waive(draft: DecisionBuilder, entry: Entry, waiver: Waiver) -> None:
    if waiver == "dismiss":
        if entry.attempts and entry.state not in STUCK:  # or the rollup would count it as undone
            draft.announce(FAILED, entry.ordinal, "operator-terminated")
        draft.move(entry, "dismissed", "did-not-happen")
        return
    draft.move(entry, "skipped", entry.reason)
    if entry.kind != "irreversible":
        draft.announce(FAILED, entry.ordinal, "operator-terminated")


def _terminate(draft: DecisionBuilder, _request: Request) -> None:
    if not draft.tally.owed:
        raise conflict("expected a plan with something still owed, found nothing left to terminate")
    if draft.tally.guarded or draft.approves_all:
        _ask_waiver(draft, "terminate", None)
    else:
        _close_plan(draft)


def _close_plan(draft: DecisionBuilder) -> None:
    for entry in draft.entries.values():
        if entry.state in ACTIVE:
            abandon(draft, entry)
    draft.close(draft.approvals)
    draft.change.terminated = True
    draft.change.hold = ""
    if unknown := [entry for entry in draft.changed.values() if entry.reason == UNDO_UNKNOWN]:
        draft.announce(MANUAL, unknown[0].ordinal, "operator-terminated")
    else:
        draft.announce(FAILED, None, "operator-terminated")


def _ask_waiver(draft: DecisionBuilder, subject: Waiver, ordinal: int | None) -> None:
    waivers = [(other.subject, other.ordinal) for other in draft.approvals if other.subject != "inverse"]
    if (subject, ordinal) in waivers:
        raise conflict(f"this {subject} already awaits approval")
    if subject != "terminate" and len(waivers) >= MAX_OPEN_WAIVERS:
        raise conflict(f"at most {MAX_OPEN_WAIVERS} waivers may await approval: answer some first")
    draft.ask(subject, ordinal)


def _answer(draft: DecisionBuilder, request: Request) -> None:
    approval = next((each for each in draft.approvals if each.number == request.approval), None)
    if approval is None:
        raise FlowkeelError(
            "interrupt_already_resolved", "expected an open approval, found one that is answered or void"
        )
    draft.close([approval])
    granted = request.kind == "approve"
    if approval.ordinal is None:
        if granted:
            _close_plan(draft)
        return
    entry = draft.entries[approval.ordinal]
    if approval.subject != "inverse":
        if granted:
            _waive(draft, entry, approval.subject)
    elif granted:
        entry.approved_version = approval.plan_version
        draft.make_due(entry)
    else:
        give_up(draft, entry, "approval-denied")


def _named(draft: DecisionBuilder, request: Request) -> Entry:
    """The entry that the action is about, provided that it is still owed and no attempt is out."""
    if request.ordinal is None:
        stuck = draft.tally.held + draft.tally.failed
        raise FlowkeelError(
            "validation_error" if stuck else "run_state_conflict",
            f"expected an ordinal or exactly one held or failed entry, found {stuck} such entries",
        )
    entry = draft.entries.get(request.ordinal)
    if entry is None:
        raise FlowkeelError(
            "not_found", f"expected an ordinal below {draft.tally.total}, found {request.ordinal}"
        )
    if entry.state in DISCHARGED:
        raise conflict(f"expected entry {entry.ordinal} to be still owed, found it {entry.state}")
    if entry.state == "running":
        raise conflict(f"an attempt at entry {entry.ordinal} is out: wait for its outcome")
    return entry


def _word(entry: Entry) -> str:
    return "between attempts" if entry.state == "waiting" else entry.state


_ACTIONS: Final[dict[str, Callable[[DecisionBuilder, Request], None]]] = {
    "retry": _retry,
    "skip": _skip,
    "substitute": _substitute,
    "terminate": _terminate,
    "confirm": _confirm,
    "dismiss": _dismiss,
    "approve": _answer,
    "reject": _answer,
}
