"""Which of a run's effects are to be undone, and the start of its compensation."""

from typing import Final

from msgspec.structs import replace

from flowkeel.engine.compensation import facts, inputs
from flowkeel.engine.compensation.records import GATHERED, Gathered
from flowkeel.engine.compensation.state import NO_COMPENSATION, Undo
from flowkeel.engine.effects import AskCompensationService
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Step
from flowkeel.model.compensation import Entry
from flowkeel.model.errors import Failure
from flowkeel.model.plan import Bundle, CompensationTrigger, Map, Retry, SubWorkflow

_ONCE: Final = Retry()
_CHILD_COMMITTED: Final = Failure(
    "flowkeel.child_committed", "the child kept effects for good, and then did more that it cannot undo"
)


def begin(step: Step, trigger: CompensationTrigger | None) -> bool:
    """The run has stopped for good. True if its terminal event must wait for its compensation."""
    state = step.state
    compensation = state.compensation or NO_COMPENSATION
    if not state.program.trusted or compensation.disowned:
        return False
    if compensation.replayed_id:
        return True  # the replay goes on to repeat the recorded one
    if trigger in state.program.plan.compensation.triggers:
        gathered = effects_to_undo(state, trigger, even_if_irreversible=compensation.requested)
    elif compensation.requested:
        gathered = effects_to_undo(state, "operator-request", even_if_irreversible=True)
    else:
        gathered = effects_to_undo(state, None) if trigger is None else None
    if gathered is None:
        return False
    step.note(GATHERED, gathered)
    step.effects.append(AskCompensationService())
    return True


def effects_to_undo(
    state: RunState, trigger: str | None, *, even_if_irreversible: bool = False
) -> Gathered | None:
    """The effects that no plan holds yet; without a trigger, only those of unknown outcome.

    None if none of them calls for a plan. One that is known to be irreversible does not, by itself.
    """
    compensation = state.compensation or NO_COMPENSATION
    if trigger is None and not any(fact.unknown or fact.child_id for fact in state.effect_facts):
        return None
    gathered = {undo.forward_effect_id for _, undo in compensation.unplanned}
    effects = []
    for effect_id, place in facts.places(state).items():
        if effect_id in compensation.ordinals or effect_id in gathered:
            continue
        kind, unknown = facts.classify(state, state.effect_facts[place])
        is_own_doubt = unknown and kind != "child" and effect_id not in compensation.holders
        if kind and (trigger is not None or is_own_doubt):
            effects.append(_effect(state, place, kind, unknown and effect_id not in compensation.findings))
    needs_plan = ("pending", "irreversible") if even_if_irreversible else ("pending",)
    if not any(entry.state in needs_plan for entry, _ in effects):
        return None
    return Gathered(trigger or "", effects)


def _effect(state: RunState, place: int, kind: str, unknown: bool) -> tuple[Entry, Undo]:
    fact = state.effect_facts[place]
    node = state.program.by_id[fact.node_id].spec
    declared = node.compensation
    # An effect has one undo, so its id holds the ordinal 0 whatever else is in the plan.
    undo = Undo(
        place, fact.node_id, fact.visit, fact.item, fact.effect_id, outcome_unknown=unknown, id_ordinal=0
    )
    if kind == "inverse" and declared is not None:
        committed = fact.part == facts.COMMITTED
        values, references, problem = ({}, (), _CHILD_COMMITTED) if committed else inputs.resolve(state, fact)
        undo = replace(
            undo,
            type_id=declared.type_id,
            timeout_ms=declared.timeout_ms,
            inputs=values,
            references=references,
            problem=problem,
        )
        entry = Entry(0, "inverse", declared.retry)
        entry.needs_approval = declared.requires_approval
        entry.guards_waiver = declared.waive_requires_approval
        entry.unresolved = problem is not None
    else:
        undo = replace(undo, child_id=fact.child_id if kind == "child" or fact.part else "")
        entry = Entry(0, "child" if kind == "child" else "irreversible", _ONCE)

    if fact.part == facts.COMMITTED:
        entry.doubt = "child-committed"
    elif unknown and not node.compensate_unknown:
        entry.doubt = "unknown-outcome"
    elif kind == "irreversible":
        entry.state = "irreversible"
    elif fact.origin:
        entry.doubt = "inherited"
    if fact.effect_id in (state.compensation or NO_COMPENSATION).ceded:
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
