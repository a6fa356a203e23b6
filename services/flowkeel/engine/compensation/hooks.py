"""All that the rest of the core knows of compensation.

An unwind is a loop. Whatever happens to it (effects gathered, an attempt's end, a timer, a cancel) is
recorded, and leaves it `undecided`. The compensation service is then consulted, its decision is
recorded, and only then does an inverse go out. So a crash at any point loses nothing: the log says
which attempts are out, and whether a question is owed.
"""

from collections.abc import Callable
from typing import Any, Final

from flowkeel.engine.commands import CedeEffect, ChildCompensated, CompensationDecided, NoteRefusal, Operate
from flowkeel.engine.compensation import findings, keeping, records, resuming, rollup
from flowkeel.engine.compensation.approvals import resolve
from flowkeel.engine.compensation.attempts import answered, child_compensated, effect_of, stops, task_reported
from flowkeel.engine.compensation.audit import AUDITED, apply_audited, audit, note_refusal
from flowkeel.engine.compensation.decisions import take_decision
from flowkeel.engine.compensation.facts import has_effects, traits_of
from flowkeel.engine.compensation.findings import found_outputs
from flowkeel.engine.compensation.forks import (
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
from flowkeel.engine.compensation.gathering import begin, declares_effects
from flowkeel.engine.compensation.inputs import visit_ends
from flowkeel.engine.compensation.keeping import commit, keep_round, visits_of
from flowkeel.engine.compensation.operators import cancel, due_at_ms, operate, tick
from flowkeel.engine.compensation.questions import question
from flowkeel.engine.compensation.records import MARK, owns
from flowkeel.engine.compensation.replay import recorded, repeat
from flowkeel.engine.compensation.resuming import claim, is_unsettled_resume, refuse_resume, refused_resumes
from flowkeel.engine.effects import AskCompensationService, Effect
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Applier, Step, no_change
from flowkeel.model import attention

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
    "summary",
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
    CompensationDecided: take_decision,
    CedeEffect: cede,
    ChildCompensated: child_compensated,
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
    compensation = state.compensation
    if compensation is None or compensation.replayed_id:
        return []
    if state.awaits_source:
        return [claim(state)]
    effects = [effect_of(state, compensation, delivery) for delivery in compensation.out.values()]
    if compensation.terminated:
        effects += stops(compensation)
    return [*effects, AskCompensationService()] if compensation.undecided else effects


def summary(state: RunState) -> tuple[str, int, bool, int | None, bool]:
    """The rollup, attention bits, whether work is out, the next due time, and whether an approval is open."""
    compensation = state.compensation
    if compensation is None:
        return "none", 0, False, None, False
    if compensation.replayed_id:
        return compensation.status, 0, False, None, False
    bits = attention.WAITS_FOR_INPUT if compensation.open_approvals else 0
    if compensation.unplanned or (
        compensation.tally.held if compensation.terminated else compensation.tally.owed
    ):
        bits |= attention.OWES_UNDO
    if compensation.dead_lettered and (compensation.tally.failed or compensation.tally.held):
        bits |= attention.DEAD_LETTER
    busy = compensation.undecided or bool(compensation.out) or state.awaits_source
    return compensation.status, bits, busy, due_at_ms(compensation), bool(compensation.open_approvals)
