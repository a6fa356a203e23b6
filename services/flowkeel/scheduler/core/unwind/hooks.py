"""All that the rest of the core knows of compensation.

An unwind is a loop. Whatever happens to it (effects gathered, an attempt's end, a timer, a cancel) is
recorded, and leaves it `undecided`. The compensation service is then consulted, its decision is
recorded, and only then does an inverse go out. So a crash at any point loses nothing: the log says
which attempts are out, and whether a question is owed.
"""

from collections.abc import Callable
from typing import Any, Final

from flowkeel.model import attention
from flowkeel.scheduler.core.commands import CedeEffect, ChildUnwound, NoteRefusal, Operate, UnwindDecided
from flowkeel.scheduler.core.effects import Consult, Effect
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.step import Applier, Step, no_change
from flowkeel.scheduler.core.unwind import records, rollup
from flowkeel.scheduler.core.unwind.approvals import resolve
from flowkeel.scheduler.core.unwind.attempts import answered, child_unwound, effect_of, task_reported
from flowkeel.scheduler.core.unwind.audit import AUDITED, apply_audited, audit, note_refusal
from flowkeel.scheduler.core.unwind.decisions import take_decision
from flowkeel.scheduler.core.unwind.forks import (
    bars_resume,
    cede,
    check_reusable,
    entry_of,
    hand_over,
    held_elsewhere,
    inherit,
    undoes_child,
)
from flowkeel.scheduler.core.unwind.gathering import begin, declares_effects, has_effects
from flowkeel.scheduler.core.unwind.inputs import visit_ends
from flowkeel.scheduler.core.unwind.operators import cancel, due_at_ms, operate, tick
from flowkeel.scheduler.core.unwind.questions import question
from flowkeel.scheduler.core.unwind.records import MARK, owns
from flowkeel.scheduler.core.unwind.replay import recorded, repeat

__all__ = [
    "APPLIERS",
    "COMMANDS",
    "MARK",
    "answered",
    "audit",
    "bars_resume",
    "begin",
    "cancel",
    "check_reusable",
    "declares_effects",
    "entry_of",
    "hand_over",
    "has_effects",
    "held_elsewhere",
    "inherit",
    "outstanding",
    "owns",
    "question",
    "recorded",
    "repeat",
    "resolve",
    "standing",
    "task_reported",
    "tick",
    "undoes_child",
    "visit_ends",
]

COMMANDS: Final[dict[type, Callable[[Step, Any], None]]] = {
    Operate: operate,
    NoteRefusal: note_refusal,
    UnwindDecided: take_decision,
    CedeEffect: cede,
    ChildUnwound: child_unwound,
}

APPLIERS: Final[dict[str, Applier]] = {
    **records.APPLIERS,
    **dict.fromkeys(rollup.EVENT_TYPES, rollup.fold),
    **dict.fromkeys(records.APPROVAL_TYPES, no_change),
    AUDITED: apply_audited,
}


def outstanding(state: RunState) -> list[Effect]:
    unwind = state.unwind
    if unwind is None or unwind.replayed_id:
        return []
    effects = [effect_of(state, unwind, delivery) for delivery in unwind.out.values()]
    return [*effects, Consult()] if unwind.undecided else effects


def standing(state: RunState) -> tuple[str, int, bool, int | None, bool]:
    """The rollup, attention bits, whether work is out, the next due time, and whether an approval is open."""
    unwind = state.unwind
    if unwind is None:
        return "none", 0, False, None, False
    if unwind.replayed_id:
        return unwind.status, 0, False, None, False
    bits = attention.WAITS_FOR_INPUT if unwind.open_approvals else 0
    if unwind.unplanned or (unwind.tally.owed and not unwind.terminated):
        bits |= attention.OWES_UNDO
    if unwind.dead_lettered and (unwind.tally.failed or unwind.tally.held):
        bits |= attention.DEAD_LETTER
    busy = unwind.undecided or bool(unwind.out)
    return unwind.status, bits, busy, due_at_ms(unwind), bool(unwind.open_approvals)
