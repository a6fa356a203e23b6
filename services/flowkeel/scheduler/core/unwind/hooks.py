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
from flowkeel.scheduler.core.unwind import findings, keeping, records, resuming, rollup
from flowkeel.scheduler.core.unwind.approvals import resolve
from flowkeel.scheduler.core.unwind.attempts import answered, child_unwound, effect_of, stops, task_reported
from flowkeel.scheduler.core.unwind.audit import AUDITED, apply_audited, audit, note_refusal
from flowkeel.scheduler.core.unwind.decisions import take_decision
from flowkeel.scheduler.core.unwind.facts import has_effects, traits_of
from flowkeel.scheduler.core.unwind.findings import found_outputs
from flowkeel.scheduler.core.unwind.forks import (
    bars_resume,
    cede,
    check_reusable,
    entry_of,
    hand_over,
    held_elsewhere,
    inherit,
    kept_child,
    undoes_child,
)
from flowkeel.scheduler.core.unwind.gathering import begin, declares_effects
from flowkeel.scheduler.core.unwind.inputs import visit_ends
from flowkeel.scheduler.core.unwind.keeping import commit, keep_round, visits_of
from flowkeel.scheduler.core.unwind.operators import cancel, due_at_ms, operate, tick
from flowkeel.scheduler.core.unwind.questions import question
from flowkeel.scheduler.core.unwind.records import MARK, owns
from flowkeel.scheduler.core.unwind.replay import recorded, repeat
from flowkeel.scheduler.core.unwind.resuming import claim, is_unsettled_resume, refuse_resume, refused_resumes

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
    "claim",
    "commit",
    "declares_effects",
    "entry_of",
    "found_outputs",
    "hand_over",
    "has_effects",
    "held_elsewhere",
    "inherit",
    "is_unsettled_resume",
    "keep_round",
    "kept_child",
    "outstanding",
    "owns",
    "question",
    "recorded",
    "refuse_resume",
    "refused_resumes",
    "repeat",
    "resolve",
    "standing",
    "task_reported",
    "tick",
    "traits_of",
    "undoes_child",
    "visit_ends",
    "visits_of",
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
    **resuming.APPLIERS,
    AUDITED: apply_audited,
    findings.FOUND: findings.apply_found,
    keeping.KEPT: keeping.apply_kept,
}


def outstanding(state: RunState) -> list[Effect]:
    unwind = state.unwind
    if unwind is None or unwind.replayed_id:
        return []
    if state.awaits_source:
        return [claim(state)]
    effects = [effect_of(state, unwind, delivery) for delivery in unwind.out.values()]
    if unwind.terminated:
        effects += stops(unwind)
    return [*effects, Consult()] if unwind.undecided else effects


def standing(state: RunState) -> tuple[str, int, bool, int | None, bool]:
    """The rollup, attention bits, whether work is out, the next due time, and whether an approval is open."""
    unwind = state.unwind
    if unwind is None:
        return "none", 0, False, None, False
    if unwind.replayed_id:
        return unwind.status, 0, False, None, False
    bits = attention.WAITS_FOR_INPUT if unwind.open_approvals else 0
    if unwind.unplanned or (unwind.tally.held if unwind.terminated else unwind.tally.owed):
        bits |= attention.OWES_UNDO
    if unwind.dead_lettered and (unwind.tally.failed or unwind.tally.held):
        bits |= attention.DEAD_LETTER
    busy = unwind.undecided or bool(unwind.out) or state.awaits_source
    return unwind.status, bits, busy, due_at_ms(unwind), bool(unwind.open_approvals)
