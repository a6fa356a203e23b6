"""Ends a run that is set aside. The engine cannot step it, so nothing is undone, and its log says so."""

from typing import Final

from msgspec.structs import replace

from flowkeel.engine.compensation import hooks
from flowkeel.engine.compensation.audit import AUDITED
from flowkeel.engine.program import Program, ProgramNode
from flowkeel.engine.state import RunState
from flowkeel.model.attention import OWES_UNDO
from flowkeel.model.ids import effect_id
from flowkeel.model.operator import OperatorAction
from flowkeel.model.records import PRIVATE, Record
from flowkeel.model.values import Json, JsonObject
from flowkeel.model.wording import clipped
from flowkeel.scheduler.cluster.requests import Terminate
from flowkeel.scheduler.runs.live_run import Aside

TERMINATED: Final = "flowkeel.terminated"  # a private record, which holds a sentence on how the run ended
_KEPT_CHARACTERS: Final = 4000


def loses_nothing(program: Program) -> bool:
    """Whether ending a run of this plan at once comes to the same as cancelling it."""
    return program.trusted and not any(each.has_effect or each.child_workflow for each in program.nodes)


def terminate(state: RunState, aside: Aside, request: Terminate, now_ms: int) -> list[Record]:
    """Returns the run's last records, and brings `state` and `aside` up to date with them."""
    before, reason, principal = aside.summary, request.reason, request.principal
    kept = _kept_effects(state, aside.program) if before.compensation_status != "completed" else []
    records = [_audit(state, principal, "run.terminate", reason, now_ms)] if request.is_forced else []
    if before.ended_at_ms is None:
        named = {"reason": reason, "cancelledBy": principal}
        payload: JsonObject = {key: text for key, text in named.items() if text}
        payload["durationMs"] = max(0, now_ms - state.created_at_ms)
        payload |= {"x-effectsUnknown": True} if kept is None else {"x-keptEffects": [n.id for n in kept]}
        records.append(_event(state, "run.cancelled", payload, None, now_ms))
        state.terminal_status, state.terminal, state.ended_at_ms = "cancelled", payload, now_ms
    who = f"{principal or 'its parent'} ended it" + (f" ({reason})" if reason else "")
    aside.cause = f"{who} while it was set aside: {aside.cause}. {_what_stands(state, kept)}"
    aside.is_terminated = True
    state.record_count += 1
    if kept == []:
        compensation_status = "completed" if before.compensation_status == "completed" else "none"
    else:
        compensation_status = "partial" if before.compensation_status == "partial" else "failed"
    aside.summary = replace(
        before,
        status="cancelled" if before.ended_at_ms is None else before.status,
        compensation_status=compensation_status,
        attention=0 if kept == [] else OWES_UNDO,
        wake_at_ms=None,
        ended_at_ms=before.ended_at_ms or now_ms,
    )
    return [*records, Record(TERMINATED, PRIVATE, now_ms, None, {}, aside.cause)]


def write_off(state: RunState, aside: Aside, action: OperatorAction, now_ms: int) -> list[Record]:
    """An operator has settled a terminated run's effects by hand, so it is no longer listed as owing."""
    aside.summary = replace(aside.summary, attention=0)
    return [_audit(state, action.principal, "compensation.terminate", action.justification, now_ms)]


def _audit(state: RunState, principal: str, action: str, justification: str, now_ms: int) -> Record:
    payload = {"principal": principal, "action": action, "resource": state.run_id, "allowed": True}
    return _event(state, AUDITED, payload, {"justification": justification}, now_ms)


def _event(state: RunState, type: str, payload: JsonObject, private: Json, now_ms: int) -> Record:
    state.next_sequence += 1
    state.record_count += 1
    return Record(type, state.next_sequence - 1, now_ms, None, payload, private)


def _kept_effects(state: RunState, program: Program) -> list[ProgramNode] | None:
    """The nodes that may have taken effect, or None if no plan says which have one."""
    if not program.trusted:
        return None
    knows_progress = state.program.trusted
    return [
        node
        for node in program.nodes
        if node.has_effect
        or (node.child_workflow and hooks.declares_effects(program.bundle, node.child_workflow))
        if not knows_progress or (run := state.nodes[node.index]).execution or run.visit
    ]


def _what_stands(state: RunState, kept: list[ProgramNode] | None) -> str:
    if kept is None:
        return "Nothing more was undone, and any node that its events show as started may have taken effect."
    if not kept:
        return "It left nothing to undo."
    named = clipped(", ".join(_named(state, node) for node in kept), _KEPT_CHARACTERS)
    return f"Nothing more was undone, and these may have taken effect: {named}."


def _named(state: RunState, node: ProgramNode) -> str:
    """A damaged log cannot list its effects, but the id of a task that runs once follows from the run's."""
    if node.is_map or node.child_workflow or node.loop is not None or state.source_id:
        return node.id
    return f"{node.id} (effect id {effect_id(state.run_id, node.id, 0, None)})"
