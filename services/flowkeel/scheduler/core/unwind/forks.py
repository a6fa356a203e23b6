"""Effects that a fork inherits. Whatever forks there are, only one run may undo each effect."""

from collections.abc import Iterable
from typing import Final

from flowkeel.model.errors import conflict
from flowkeel.model.unwind import Entry
from flowkeel.model.values import JsonObject
from flowkeel.scheduler.core.commands import CedeEffect
from flowkeel.scheduler.core.effects import Consult
from flowkeel.scheduler.core.state import EffectFact, RunState
from flowkeel.scheduler.core.step import Step
from flowkeel.scheduler.core.unwind.audit import audit
from flowkeel.scheduler.core.unwind.records import CEDED, HANDED_OVER
from flowkeel.scheduler.core.unwind.state import PARENT_PREFIX, Unwind, unwind_of

_WAIVED: Final = ("skipped", "terminated")


def inherit(state: RunState, seam: JsonObject) -> None:
    """The facts so far are the source's. A resumed source hands over those that it held."""
    unwind, source_id, mode = unwind_of(state), seam["source"], seam["mode"]
    state.awaits_source, unwind.resumer = "resumer" in seam and state.program.trusted, seam.get("resumer", "")
    unwind.visit_cursors = {}
    unwind.replayed_id, unwind.recorded = (
        (seam.get("recorded") or (source_id, [])) if mode == "replay" else ("", [])
    )
    if mode == "branch":
        for fact in state.effect_facts:
            unwind.holders.setdefault(fact.effect_id, source_id)


def check_reusable(source: RunState, effect_ids: Iterable[str] | None, fork_id: str) -> None:
    """Refuse a fork that would build on effects that may no longer stand. None stands for all."""
    unwind = source.unwind
    if unwind is None or unwind.heir_id == fork_id:
        return
    wanted = None if effect_ids is None else set(effect_ids)
    touched = _touched(unwind)
    for fact in source.effect_facts:
        if (wanted is None or fact.effect_id in wanted) and (
            why := _why_not(unwind, fact.effect_id, touched)
        ):
            message = f"expected effects that still stand, but that of {fact.node_id} {why}"
            raise conflict(message, details={"nodeId": fact.node_id})


def held_elsewhere(state: RunState, facts: Iterable[EffectFact]) -> dict[str, list[str] | None]:
    """Those effects that another run may have undone, by that run. None stands for all of a child's."""
    holders = state.unwind.holders if state.unwind else {}
    borrowed: dict[str, list[str]] = {}
    children = []
    for fact in facts:
        if holder := holders.get(fact.effect_id):
            borrowed.setdefault(holder, []).append(fact.effect_id)
        if fact.child_has_effects and (fact.child_rollup == "none" or fact.child_status == "completed"):
            children.append(fact.child_id)
    return {**borrowed, **dict.fromkeys(children)}


def undoes_child(state: RunState, child_id: str) -> bool:
    """The node that called the child has an inverse of its own, which has undone all of it or yet may."""
    if execution := (state.children or {}).get(child_id):
        return execution.vertex.node.compensation is not None
    fact = next((each for each in state.effect_facts if each.child_id == child_id), None)
    if fact is None or fact.part == "child" or state.program.by_id[fact.node_id].node.compensation is None:
        return False
    entry = entry_of(state, fact.effect_id)
    waived = entry is not None and entry.state in _WAIVED and entry.reason != "ceded"
    return not waived and (fact.unknown or fact.child_status == "completed")


def kept_child(state: RunState, child_id: str) -> bool:
    return state.unwind is not None and child_id in state.unwind.kept_children


def entry_of(state: RunState, effect_id: str) -> Entry | None:
    ordinal = state.unwind.ordinals.get(effect_id) if state.unwind else None
    return state.unwind.entries[ordinal] if state.unwind and ordinal is not None else None


def bars_resume(unwind: Unwind) -> bool:
    """For a run that owes nothing: some effect was undone, was waived, or went to a branch."""
    if unwind.heir_id:  # a resume that was cut short is finished by asking again
        return False
    return bool(unwind.ceded) or any(
        entry.kind != "irreversible" and entry.state != "dismissed" for entry in unwind.entries
    )


def _touched(unwind: Unwind) -> set[int]:
    """Entries whose inverse took effect, or may have."""
    return {delivery.ordinal for delivery in unwind.deliveries if delivery.state != "released"}


def _why_not(unwind: Unwind, effect_id: str, touched: set[int]) -> str:
    if holder := unwind.ceded.get(effect_id) or unwind.heir_id:
        return f"now belongs to {holder}"
    ordinal = unwind.ordinals.get(effect_id)
    if ordinal is None:
        return "is being undone" if unwind.unplanned or (unwind.requested and not unwind.entries) else ""
    entry = unwind.entries[ordinal]
    if entry.state == "completed":
        return "was undone"
    if entry.state == "dismissed":
        return ""
    if ordinal in unwind.active or (entry.state == "pending" and not unwind.resting):
        return "is being undone"
    if entry.state in _WAIVED and entry.kind != "irreversible":
        return "was waived, so it may have been undone by hand"
    return "may have been undone" if ordinal in touched else ""


def hand_over(step: Step, fork_id: str) -> None:
    unwind = step.state.unwind
    if step.state.effect_facts and (unwind is None or not unwind.heir_id):
        step.note(HANDED_OVER, fork_id)
        _consult_if_changed(step)


def cede(step: Step, command: CedeEffect) -> None:
    state, effect_id = step.state, command.effect_id
    unwind = state.unwind or Unwind()
    if unwind.ceded.get(effect_id) == command.fork_id:
        return
    if effect_id in unwind.holders or unwind.replayed_id:
        why = f"belongs to {unwind.holders.get(effect_id, unwind.replayed_id)}"
    elif all(fact.effect_id != effect_id for fact in state.effect_facts):
        why = "was kept for good" if unwind.kept else "is not one of this run's"
    else:
        why = _why_not(unwind, effect_id, _touched(unwind))
    principal, resource = PARENT_PREFIX + command.fork_id, f"{state.run_id}/effects/{effect_id}"
    if why:
        step.refusal = conflict(f"{state.run_id} cannot cede the effect: it {why}")
        private = {"message": step.refusal.message}
        audit(step, principal, "compensation.cede", resource, False, step.refusal.code, private)
        return
    audit(step, principal, "compensation.cede", resource, True)
    step.note(CEDED, [effect_id, command.fork_id])
    _consult_if_changed(step)


def _consult_if_changed(step: Step) -> None:
    if unwind_of(step.state).undecided:
        step.effects.append(Consult())
