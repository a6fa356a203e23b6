"""What operators and approvers may do to a plan. Each action checks all before it changes anything.

A refusal gives only the cause. The scheduler, which knows the names, says which undo and who acted on it.
"""

from collections.abc import Callable
from typing import Final

from flowkeel.compensation.attempts import abandon, complete, give_up
from flowkeel.compensation.builder import DecisionBuilder
from flowkeel.model.compensation import ACTIVE, FAILED, MANUAL, STUCK, UNDO_UNKNOWN, Action, Entry, Waiver
from flowkeel.model.errors import FlowkeelError, conflict

MAX_OPEN_WAIVERS: Final = 100

_TOO_LATE: Final = {  # the states in which no action can reach an entry
    "completed": "it has already succeeded",
    "skipped": "it was already skipped",
    "terminated": "it was waived when the plan was terminated",
    "dismissed": "it is not needed, since its effect was found never to have happened",
    "running": "an attempt is under way; wait for its outcome",
}
_NOT_STUCK: Final = {
    "pending": "its turn has not come yet",
    "waiting": "it is between attempts, and will be tried again by itself",
    "awaiting-approval": "it awaits an approval; answer that instead",
}


def act(builder: DecisionBuilder, action: Action) -> None:
    """Take the action, or raise its refusal."""
    settles_a_doubt = builder.tally.held and action.kind in ("confirm", "dismiss", "skip")
    if builder.change.terminated and action.approval is None and not settles_a_doubt:
        raise conflict("the plan was terminated, which is final")
    _ACTIONS[action.kind](builder, action)


def _retry(builder: DecisionBuilder, action: Action) -> None:
    if action.ordinal is None and builder.change.hold:
        builder.change.hold = ""
        return
    entry = _named(builder, action)
    if entry.kind == "irreversible":
        raise conflict("the effect is irreversible; skip it to acknowledge that")
    if entry.doubt == "child-committed":
        raise conflict("it would undo what the child run kept for good; substitute or skip it")
    if entry.unresolved:
        raise conflict("its inputs did not resolve; substitute or skip it")
    if entry.state in STUCK:
        _reopen(builder, entry)
    elif not builder.change.hold:
        raise conflict(_NOT_STUCK[entry.state])
    builder.change.hold = ""


def _substitute(builder: DecisionBuilder, action: Action) -> None:
    entry = _named(builder, action)
    if entry.kind == "irreversible":
        raise conflict("the effect is irreversible; skip it to acknowledge that")
    if entry.kind == "child":
        raise conflict("the child run undoes its own effects; act on that run")
    builder.raise_version()
    builder.change.hold = ""
    entry.unresolved = False
    entry.failures = entry.losses = 0
    if entry.state == "pending":  # it keeps its place in the order
        entry.doubt = ""
        builder.move(entry, "pending")
    else:
        _reopen(builder, entry)


def _reopen(builder: DecisionBuilder, entry: Entry) -> None:
    entry.doubt = ""
    builder.make_due(entry)


def _skip(builder: DecisionBuilder, action: Action) -> None:
    if not action.justified:
        raise FlowkeelError("validation_error", "a justification is required")
    _waive_or_ask(builder, _named(builder, action), "skip")


def _confirm(builder: DecisionBuilder, action: Action) -> None:
    """The effect happened. In a terminated plan, only an undo's outcome can be in question."""
    entry = _named(builder, action)
    if builder.change.terminated:
        complete(builder, entry)
        return
    if action.hold:
        builder.change.hold = "manual"
    entry.doubt, entry.unresolved = "", False
    entry.approved_version = 0  # its inputs may have changed
    if entry.kind == "irreversible":
        builder.move(entry, "irreversible")
    elif entry.state == "pending":
        builder.move(entry, "pending")
    elif action.hold:
        builder.move(entry, "held", "confirmed")
    else:
        builder.make_due(entry)


def _dismiss(builder: DecisionBuilder, action: Action) -> None:
    """The effect did not happen. Saying so leaves it unrefunded, so it is guarded as a skip is."""
    entry = _named(builder, action)
    if builder.change.terminated:
        entry.maybe_undone = False
        abandon(builder, entry)
        return
    if action.hold:
        builder.change.hold = "manual"
    _waive_or_ask(builder, entry, "dismiss")


def _waive_or_ask(builder: DecisionBuilder, entry: Entry, waiver: Waiver) -> None:
    if entry.guards_waiver or builder.approves_all:
        _ask_waiver(builder, waiver, entry.ordinal)
    else:
        _waive(builder, entry, waiver)


def _waive(builder: DecisionBuilder, entry: Entry, waiver: Waiver) -> None:
    if waiver == "dismiss":
        if entry.attempts and entry.state not in STUCK:  # otherwise the status would count it as undone
            builder.announce(FAILED, entry.ordinal, "operator-terminated")
        builder.move(entry, "dismissed", "did-not-happen")
        return
    builder.move(entry, "skipped", entry.reason)
    if entry.kind != "irreversible":
        builder.announce(FAILED, entry.ordinal, "operator-terminated")


def _terminate(builder: DecisionBuilder, _action: Action) -> None:
    if not builder.tally.owed:
        raise conflict("nothing is owed any more")
    if builder.tally.guarded or builder.approves_all:
        _ask_waiver(builder, "terminate", None)
    else:
        _close_plan(builder)


def _close_plan(builder: DecisionBuilder) -> None:
    for entry in builder.entries.values():
        if entry.state in ACTIVE:
            abandon(builder, entry)
    builder.close(builder.approvals)
    builder.change.terminated = True
    builder.change.hold = ""
    if unknown := [entry for entry in builder.changed.values() if entry.reason == UNDO_UNKNOWN]:
        builder.announce(MANUAL, unknown[0].ordinal, "operator-terminated")
    else:
        builder.announce(FAILED, None, "operator-terminated")


def _ask_waiver(builder: DecisionBuilder, subject: Waiver, ordinal: int | None) -> None:
    waivers = [(other.subject, other.ordinal) for other in builder.approvals if other.subject != "inverse"]
    if (subject, ordinal) in waivers:
        raise conflict(f"an earlier request to {subject} already awaits approval")
    if subject != "terminate" and len(waivers) >= MAX_OPEN_WAIVERS:
        raise conflict(f"{MAX_OPEN_WAIVERS} waivers await approval, which is the limit; answer some first")
    builder.ask(subject, ordinal)


def _answer(builder: DecisionBuilder, action: Action) -> None:
    approval = next((each for each in builder.approvals if each.number == action.approval), None)
    if approval is None:
        raise FlowkeelError("interrupt_already_resolved", "the approval is already answered, or void")
    builder.close([approval])
    granted = action.kind == "approve"
    if approval.ordinal is None:
        if granted:
            _close_plan(builder)
        return
    entry = builder.entries[approval.ordinal]
    if approval.subject != "inverse":
        if granted:
            _waive(builder, entry, approval.subject)
    elif granted:
        entry.approved_version = approval.plan_version
        builder.make_due(entry)
    else:
        give_up(builder, entry, "approval-denied")


def _named(builder: DecisionBuilder, action: Action) -> Entry:
    """The entry that the action is about, provided that it is still owed and no attempt is out."""
    if action.ordinal is None:
        if stuck := builder.tally.held + builder.tally.failed:
            raise FlowkeelError("validation_error", f"{stuck} entries are held or failed; name one of them")
        raise conflict("no entry is held or failed")
    entry = builder.entries.get(action.ordinal)
    if entry is None:
        last = builder.tally.total - 1
        raise FlowkeelError("not_found", f"the plan has no entry {action.ordinal}, only 0 to {last}")
    if entry.reason == "ceded":
        raise conflict("its effect was handed to a fork; act on that run")
    if entry.state in _TOO_LATE:
        raise conflict(_TOO_LATE[entry.state])
    return entry


_ACTIONS: Final[dict[str, Callable[[DecisionBuilder, Action], None]]] = {
    "retry": _retry,
    "skip": _skip,
    "substitute": _substitute,
    "terminate": _terminate,
    "confirm": _confirm,
    "dismiss": _dismiss,
    "approve": _answer,
    "reject": _answer,
}
