"""What a run remembers of each effect, and what a child tells its caller of its own.

A calling node's own undo stands for a child that completed and kept nothing. For any other child the
call makes two facts: the child's declared effects, which it undoes itself, and the rest of its work.
"""

from typing import Final

from msgspec.structs import replace

from flowkeel.engine.compensation.state import NO_COMPENSATION
from flowkeel.engine.state import EffectFact, Execution, RunState
from flowkeel.model.compensation import GONE
from flowkeel.model.plan import Node
from flowkeel.model.values import JsonObject

# What a child reports about its work. Each is true if it is true of any of its descendants.
UNDECLARED: Final = "undeclared"  # a node that declares no effect ran, and was not kept
IRREVERSIBLE: Final = "irreversible"
COMMITTED: Final = "committed"  # also the `part` for the rest of such a child's work

_NOTHING_OWED: Final = ("none", "completed")


def add(state: RunState, execution: Execution, outputs: JsonObject | None, child: JsonObject | None) -> None:
    """For the applier that closes an execution. `outputs` is None unless it completed."""
    node = execution.node
    traits = child.get("traits", ()) if child else ()
    state.committed |= COMMITTED in traits
    has_run = execution.uncertain or (UNDECLARED in traits if child else outputs is not None)
    if has_run and state.parent_id and not node.has_effect:
        state.undeclared = state.undeclared or {}
        state.undeclared[node.id] = execution.visit
    fact = EffectFact(node.id, execution.visit, execution.item, execution.effect_id, outputs)
    fact.origin = "" if state.author_id == state.run_id else state.author_id
    fact.unknown = outputs is None and execution.uncertain
    fact.child_id = execution.child_id
    if execution.item is not None and (items := state.nodes[node.index].map) is not None:
        fact.item_value = items.items[execution.item]
    if child is not None:
        fact.child_status, fact.child_rollup = child["status"], child["rollup"]
        fact.child_has_effects, fact.child_irreversible = child["hasEffects"], IRREVERSIBLE in traits
    if node.has_effect and traits:
        state.effect_facts += _parts(node.spec, fact, traits)
        return
    own = node.has_effect and (outputs is not None or fact.unknown or child is not None)
    if own or fact.child_has_effects or fact.child_rollup != "none":
        state.effect_facts.append(fact)


def _parts(caller: Node, call: EffectFact, traits: list[str]) -> list[EffectFact]:
    """The facts of a call whose node has its own undo. The last is undone first, and has the child's id."""
    completed = call.child_status == "completed"
    committed = COMMITTED in traits and not caller.irreversible
    if completed and not committed:
        is_capped = call.child_irreversible and not caller.irreversible
        return [call, replace(call, effect_id=call.child_id, part="irreversible")] if is_capped else [call]
    parts = []
    if UNDECLARED in traits:
        rest = EffectFact(call.node_id, call.visit, call.item, call.effect_id, call.outputs, not completed)
        rest.item_value, rest.origin, rest.part = call.item_value, call.origin, COMMITTED if committed else ""
        parts.append(rest)
    if _child_owes(call):
        parts.append(replace(call, effect_id=call.child_id, part="child"))
    return parts


def _child_owes(fact: EffectFact) -> bool:
    return fact.child_has_effects or fact.child_rollup not in _NOTHING_OWED


def classify(state: RunState, fact: EffectFact) -> tuple[str, bool]:
    """The kind of entry that a fact makes, if any, and whether the run saw its outcome as unknown."""
    if fact.part in ("child", "irreversible"):
        return fact.part, False
    node = state.program.by_id[fact.node_id].spec
    declared = "inverse" if node.compensation is not None else "irreversible" if node.irreversible else ""
    if fact.unknown and fact.child_has_effects and not declared:
        return "child", True  # the child was left running, and only an operator may stop it
    if not fact.child_id or fact.unknown:
        return declared, fact.unknown
    if declared and fact.child_status == "completed":
        # The node's own declaration covers the whole child, unless that has doubts or undid some itself.
        return declared, fact.child_rollup != "none"
    if _child_owes(fact):
        return "child", False
    # A child that stopped half way, and declares nothing of its own, may have done part of the work.
    return (declared, True) if fact.child_rollup == "none" else ("", False)


def places(state: RunState) -> dict[str, int]:
    """Where each effect's fact is, less those that an operator found never to have happened.

    A resumed run executes an unknown outcome again under the same id, and the later fact stands.
    """
    findings = (state.compensation or NO_COMPENSATION).findings
    return {
        fact.effect_id: place
        for place, fact in enumerate(state.effect_facts)
        if findings.get(fact.effect_id, "") is not None
    }


def _standing(state: RunState) -> list[tuple[EffectFact, str]]:
    """The effects that were neither undone nor kept, each with its kind."""
    compensation = state.compensation or NO_COMPENSATION
    standing = []
    for effect_id, place in places(state).items():
        ordinal, fact = compensation.ordinals.get(effect_id), state.effect_facts[place]
        if (ordinal is None or compensation.entries[ordinal].state not in GONE) and (
            kind := classify(state, fact)[0]
        ):
            standing.append((fact, kind))
    return standing


def has_effects(state: RunState) -> bool:
    return bool(state.effect_facts and _standing(state))


def traits_of(state: RunState) -> tuple[str, ...]:
    irreversible = any(kind == "irreversible" or fact.child_irreversible for fact, kind in _standing(state))
    holds = {UNDECLARED: state.undeclared, IRREVERSIBLE: irreversible, COMMITTED: state.committed}
    return tuple(trait for trait, is_so in holds.items() if is_so)
