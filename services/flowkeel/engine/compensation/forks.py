"""Effects that a fork inherits. Whatever forks there are, only one run may undo each effect."""

from collections.abc import Iterable
from typing import Final

from flowkeel.engine.commands import CedeEffect
from flowkeel.engine.compensation.audit import audit
from flowkeel.engine.compensation.course import proceed
from flowkeel.engine.compensation.records import CEDED, HANDED_OVER
from flowkeel.engine.compensation.refusals import who_acted
from flowkeel.engine.compensation.state import (
    NO_COMPENSATION,
    PARENT_PREFIX,
    CompensationState,
    compensation_of,
)
from flowkeel.engine.state import EffectFact, RunState
from flowkeel.engine.step import Step
from flowkeel.model.compensation import Entry
from flowkeel.model.errors import conflict
from flowkeel.model.values import JsonObject

_WAIVED: Final = ("skipped", "terminated")


def inherit(state: RunState, seam: JsonObject) -> None:
    """A fork's copied effects stay its source's to undo, until the source hands them over."""
    compensation, source_id, mode = compensation_of(state), seam["source"], seam["mode"]
    state.awaits_source, compensation.resumer = (
        "resumer" in seam and state.program.trusted,
        seam.get("resumer", ""),
    )
    compensation.visit_cursors = {}
    compensation.replayed_id, compensation.recorded = (
        (seam.get("recorded") or (source_id, [])) if mode == "replay" else ("", [])
    )
    if mode == "branch":
        for fact in state.effect_facts:
            compensation.holders.setdefault(fact.effect_id, source_id)


def check_reusable(source: RunState, effect_ids: Iterable[str] | None, fork_id: str) -> None:
    """Refuse a fork that would build on effects that may no longer stand. None stands for all."""
    compensation = source.compensation
    if compensation is None or compensation.successor_id == fork_id:
        return
    wanted = None if effect_ids is None else set(effect_ids)
    touched = _touched(compensation)
    for fact in source.effect_facts:
        if (wanted is None or fact.effect_id in wanted) and (
            why := _why_not(compensation, fact.effect_id, touched)
        ):
            message = (
                f"cannot build a fork on {source.run_id}: the effect of {fact.node_id} {why}"
                f"{who_acted(compensation, compensation.ordinals.get(fact.effect_id))}. "
                f"Branch from before {fact.node_id}, or start a new run"
            )
            raise conflict(message, details={"nodeId": fact.node_id})


def held_elsewhere(state: RunState, facts: Iterable[EffectFact]) -> dict[str, list[str] | None]:
    """Those effects that another run may have undone, by that run. None stands for all of a child's."""
    holders = state.compensation.holders if state.compensation else {}
    borrowed: dict[str, list[str]] = {}
    children = []
    for fact in facts:
        if holder := holders.get(fact.effect_id):
            borrowed.setdefault(holder, []).append(fact.effect_id)
        if fact.child_has_effects and (fact.child_rollup == "none" or fact.child_status == "completed"):
            children.append(fact.child_id)
    return {**borrowed, **dict.fromkeys(children)}


def undoes_child(state: RunState, child_id: str) -> bool:
    """The node that called the child has an undo of its own, which has undone all of it or yet may."""
    if execution := (state.children or {}).get(child_id):
        return execution.node.spec.compensation is not None
    fact = next((each for each in state.effect_facts if each.child_id == child_id), None)
    if fact is None or fact.part == "child" or state.program.by_id[fact.node_id].spec.compensation is None:
        return False
    entry = entry_of(state, fact.effect_id)
    waived = entry is not None and entry.state in _WAIVED and entry.reason != "ceded"
    return not waived and (fact.unknown or fact.child_status == "completed")


def kept_child(state: RunState, child_id: str) -> bool:
    return state.compensation is not None and child_id in state.compensation.kept_children


def entry_of(state: RunState, effect_id: str) -> Entry | None:
    ordinal = state.compensation.ordinals.get(effect_id) if state.compensation else None
    return state.compensation.entries[ordinal] if state.compensation and ordinal is not None else None


def bars_resume(compensation: CompensationState) -> bool:
    """For a run that owes nothing: some effect was undone, was waived, or went to a branch."""
    if compensation.successor_id:  # a resume that was cut short is finished by asking again
        return False
    return bool(compensation.ceded) or any(
        entry.kind != "irreversible" and entry.state != "dismissed" for entry in compensation.entries
    )


def _touched(compensation: CompensationState) -> set[int]:
    """Entries whose undo took effect, or may have."""
    return {delivery.ordinal for delivery in compensation.deliveries if delivery.state != "released"}


def _why_not(compensation: CompensationState, effect_id: str, touched: set[int]) -> str:
    if holder := compensation.ceded.get(effect_id) or compensation.successor_id:
        return f"now belongs to {holder}"
    ordinal = compensation.ordinals.get(effect_id)
    if ordinal is None:
        return (
            "is being undone"
            if compensation.unplanned or (compensation.requested and not compensation.entries)
            else ""
        )
    entry = compensation.entries[ordinal]
    if entry.state == "completed":
        return "was undone"
    if entry.state == "dismissed":
        return ""
    if ordinal in compensation.active or (entry.state == "pending" and not compensation.resting):
        return "is being undone"
    if entry.state in _WAIVED and entry.kind != "irreversible":
        return "was waived, so it may have been undone by hand"
    return "may have been undone" if ordinal in touched else ""


def hand_over(step: Step, fork_id: str) -> None:
    compensation = step.state.compensation
    if step.state.effect_facts and (compensation is None or not compensation.successor_id):
        step.note(HANDED_OVER, fork_id)
        proceed(step)


def cede(step: Step, command: CedeEffect) -> None:
    state, effect_id = step.state, command.effect_id
    compensation = state.compensation or NO_COMPENSATION
    if compensation.ceded.get(effect_id) == command.fork_id:
        return
    if effect_id in compensation.holders or compensation.replayed_id:
        why = f"belongs to {compensation.holders.get(effect_id, compensation.replayed_id)}"
    elif all(fact.effect_id != effect_id for fact in state.effect_facts):
        why = "was kept for good" if compensation.kept else "is not one of this run's"
    else:
        why = _why_not(compensation, effect_id, _touched(compensation))
    principal, resource = PARENT_PREFIX + command.fork_id, f"{state.run_id}/effects/{effect_id}"
    if why:
        who = who_acted(compensation, compensation.ordinals.get(effect_id))
        step.refusal = conflict(f"{state.run_id} cannot hand the effect over: it {why}{who}")
        private = {"message": step.refusal.message}
        audit(step, principal, "compensation.cede", resource, False, step.refusal.code, private)
        return
    audit(step, principal, "compensation.cede", resource, True)
    step.note(CEDED, [effect_id, command.fork_id])
    proceed(step)
