"""Everything that the rest of the engine calls in compensation.

The compensation service plans a compensation once, and the engine follows that course by itself while undos
succeed. Anything else (a failure, a timer, an approval, a cancel) is recorded, and leaves it `undecided`
until the service's next decision is recorded. So a crash loses nothing: the log says which attempts are
under way, and whether a question is still to be asked.
"""

# Most imports are here for other modules to use.
# ruff: noqa: F401
# mypy: implicit-reexport

from collections.abc import Callable
from typing import Any, Final

from flowkeel.engine.commands import CedeEffect, ChildCompensated, CompensationDecided, NoteRefusal, Operate
from flowkeel.engine.compensation import events, keeping, records, resume_handover, unknown_outcomes
from flowkeel.engine.compensation.approvals import resolve
from flowkeel.engine.compensation.attempts import effect_of, stops
from flowkeel.engine.compensation.audit import AUDITED, apply_audited, audit, note_refusal
from flowkeel.engine.compensation.decisions import take_decision
from flowkeel.engine.compensation.facts import has_effects, traits_of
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
from flowkeel.engine.compensation.inputs import visit_ends
from flowkeel.engine.compensation.keeping import commit, keep_round, visits_of
from flowkeel.engine.compensation.operator_actions import cancel, due_at_ms, operate, tick
from flowkeel.engine.compensation.questions import needs_decision, question
from flowkeel.engine.compensation.records import MARK, owns
from flowkeel.engine.compensation.refusals import who_acted
from flowkeel.engine.compensation.replay import recorded, repeat
from flowkeel.engine.compensation.reports import answered, child_compensated, task_reported
from flowkeel.engine.compensation.resume_handover import (
    claim,
    is_unsettled_resume,
    refuse_resume,
    refused_resumes,
)
from flowkeel.engine.compensation.triggers import begin, declares_effects
from flowkeel.engine.compensation.unknown_outcomes import found_outputs
from flowkeel.engine.effects import AskCompensationService, Effect
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Applier, Step, no_change
from flowkeel.model import attention

COMMANDS: Final[dict[type, Callable[[Step, Any], None]]] = {
    Operate: operate,
    NoteRefusal: note_refusal,
    CompensationDecided: take_decision,
    CedeEffect: cede,
    ChildCompensated: child_compensated,
}

APPLIERS: Final[dict[str, Applier]] = {
    **records.APPLIERS,
    **dict.fromkeys(events.EVENT_TYPES, events.update_status),
    **dict.fromkeys(records.APPROVAL_TYPES, no_change),
    **resume_handover.APPLIERS,
    AUDITED: apply_audited,
    unknown_outcomes.FOUND: unknown_outcomes.apply_found,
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
    """The status, attention bits, whether it is busy, the next due time, and whether an approval is open."""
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
