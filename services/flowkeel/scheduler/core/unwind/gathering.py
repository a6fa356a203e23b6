"""Which of a run's effects an unwind has to deal with, and the start of that unwind."""

from typing import Final

from flowkeel.model.plan import Bundle, Map, Node, Retry, SubWorkflow, UnwindTrigger
from flowkeel.model.unwind import Entry
from flowkeel.scheduler.core.effects import Consult
from flowkeel.scheduler.core.state import EffectFact, RunState
from flowkeel.scheduler.core.step import Step
from flowkeel.scheduler.core.unwind import inputs
from flowkeel.scheduler.core.unwind.records import GATHERED, Gathered
from flowkeel.scheduler.core.unwind.state import Undo, Unwind

_ONCE: Final = Retry()
_NO_UNWIND: Final = Unwind()
_NOTHING_OWED: Final = ("none", "completed")


def begin(step: Step, trigger: UnwindTrigger | None) -> bool:
    """The run has stopped for good. True if its terminal event must wait for an unwind."""
    state = step.state
    unwind = state.unwind or _NO_UNWIND
    if not state.program.trusted:
        return False
    if unwind.replayed_id:
        return True  # the replay goes on to repeat the recorded one
    if trigger in state.program.plan.unwind.triggers:
        gathered = effects_to_undo(state, trigger, even_if_irreversible=unwind.requested)
    elif unwind.requested:
        gathered = effects_to_undo(state, "operator-request", even_if_irreversible=True)
    else:
        gathered = effects_to_undo(state, None) if trigger is None else None
    if gathered is None:
        return False
    step.note(GATHERED, gathered)
    step.effects.append(Consult())
    return True


def effects_to_undo(
    state: RunState, trigger: str | None, *, even_if_irreversible: bool = False
) -> Gathered | None:
    """The effects that no plan holds yet; without a trigger, only those of unknown outcome.

    None if none of them calls for a plan. One that is known to be irreversible does not, by itself.
    """
    unwind = state.unwind or _NO_UNWIND
    if trigger is None and not any(fact.outputs is None or fact.child_id for fact in state.effect_facts):
        return None
    gathered = {undo.forward_effect_id for _, undo in unwind.unplanned}
    effects = []
    # A resumed run executes an unknown outcome again under the same id, and the later fact stands.
    for effect_id, place in {fact.effect_id: at for at, fact in enumerate(state.effect_facts)}.items():
        if effect_id in unwind.ordinals or effect_id in gathered:
            continue
        fact = state.effect_facts[place]
        node = state.program.by_id[fact.node_id].node
        kind, unknown = _classify(node, fact)
        is_own_doubt = unknown and kind != "child" and effect_id not in unwind.holders
        if kind and (trigger is not None or is_own_doubt):
            effects.append(_effect(state, node, place, kind, unknown))
    needs_plan = ("pending", "irreversible") if even_if_irreversible else ("pending",)
    if not any(entry.state in needs_plan for entry, _ in effects):
        return None
    return Gathered(trigger or "", effects)


def _classify(node: Node, fact: EffectFact) -> tuple[str, bool]:
    """The kind of entry that a fact makes, if any, and whether its outcome is unknown."""
    declared = "inverse" if node.compensation is not None else "irreversible" if node.irreversible else ""
    if fact.unknown and fact.child_has_effects and not declared:
        return "child", True  # it was let go, and only an operator may stop it
    if not fact.child_id or fact.unknown:
        return declared, fact.unknown
    if declared and fact.child_status == "completed":
        # The node's own declaration covers the whole child, unless that has doubts or undid some itself.
        return declared, fact.child_rollup != "none"
    if fact.child_has_effects or fact.child_rollup not in _NOTHING_OWED:
        return "child", False
    # A child that stopped half way, and declares nothing of its own, may have done part of the work.
    return (declared, True) if fact.child_rollup == "none" else ("", False)


def _effect(state: RunState, node: Node, place: int, kind: str, unknown: bool) -> tuple[Entry, Undo]:
    fact = state.effect_facts[place]
    unwind = state.unwind or _NO_UNWIND
    declared = node.compensation
    where = (place, fact.node_id, fact.visit, fact.item, fact.effect_id)
    if kind == "inverse" and declared is not None:
        values, references, problem = inputs.resolve(state, fact)
        undo = Undo(*where, declared.type_id, declared.timeout_ms, values, references, unknown, "", problem)
        entry = Entry(0, "inverse", declared.retry)
        entry.needs_approval = declared.requires_approval
        entry.guards_waiver = declared.waive_requires_approval
        entry.unresolved = problem is not None
    elif kind == "child":
        undo = Undo(*where, outcome_unknown=unknown, child_id=fact.child_id)
        entry = Entry(0, "child", _ONCE)
    else:
        undo = Undo(*where, outcome_unknown=unknown)
        entry = Entry(0, "irreversible", _ONCE)

    if unknown and not node.compensate_unknown:
        entry.doubt = "unknown-outcome"
    elif kind == "irreversible":
        entry.state = "irreversible"
    elif place < unwind.inherited:
        entry.doubt = "inherited"
    if fact.effect_id in unwind.ceded:
        entry.state, entry.reason = "skipped", "ceded"
    return entry, undo


def declares_effects(bundle: Bundle, workflow_id: str) -> bool:
    """The workflow, or one that it calls at any depth, has a compensable or irreversible node."""
    reached = [workflow_id]
    for each in reached:
        for node in bundle.plans[each].nodes:
            if node.compensation is not None or node.irreversible:
                return True
            called = node.action.workflow_id if isinstance(node.action, SubWorkflow | Map) else None
            if called and called not in reached:
                reached.append(called)
    return False


def has_effects(state: RunState) -> bool:
    """Some compensable or irreversible effect of this run still stands."""
    unwind = state.unwind or _NO_UNWIND
    for fact in state.effect_facts:
        ordinal = unwind.ordinals.get(fact.effect_id)
        if ordinal is None:
            if _classify(state.program.by_id[fact.node_id].node, fact)[0]:
                return True
        elif unwind.entries[ordinal].state != "completed":
            return True
    return False
