"""Refuses a gate's settings that would be ignored, and a `refine` that would count as an approval."""

from typing import Final

from flowkeel.model import core_types
from flowkeel.model.gate_questions import gates_that_route_refine
from flowkeel.planner.drafting.bindings import Argument
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.report import Report

_DATA_FIELDS: Final = {
    "external-event": {"eventType", "correlation"},
    "approval": {*core_types.DECLARATIONS[core_types.APPROVAL_GATE].parameters} - {"timeoutMs"},
    "clarification": {"questions", "profile"},
}


def check_gates(draft: Draft) -> None:
    report = draft.report
    gates = {node.id: node.call for node in draft.nodes.values() if node.kind.is_gate and node.call}
    may_refine = gates_that_route_refine(draft.plan) | {*draft.plan.terminals} if gates else set()
    for node_id, call in gates.items():
        settings = call.config | call.inputs
        if call.type_id == core_types.INTERRUPT and "kind" in settings and "data" in settings:
            kind, settings = settings["kind"].constant, settings["data"].members()
            if isinstance(kind, str) and kind in _DATA_FIELDS:
                _check_data(kind, settings, report)
        if (on_timeout := settings.get("onTimeout")) and on_timeout.constant != "reject":
            hint = "route the timeout with onError: its error has the details {reason: timeout}"
            report.ignored(on_timeout.place, "an approval that times out is always rejected", hint)
        actions = settings["actions"].constant if "actions" in settings else None
        if isinstance(actions, list) and "refine" in actions and node_id not in may_refine:
            message = f"expected a loopback out of {node_id}, for refine to send the work back along"
            hint = "add an edge with loopback: {on: refine, maxIterations: 3}, or take refine out of actions"
            report.refuse_new("invalid_field", settings["actions"].place, message, hint)


def _check_data(kind: str, data: dict[str, Argument], report: Report) -> None:
    for name, member in data.items():
        if name not in _DATA_FIELDS[kind]:
            is_misplaced = name in ("timeoutMs", "resumeSchema")
            hint = "put it beside data" if is_misplaced else report.suggest(name, _DATA_FIELDS[kind])
            report.ignored(member.place, f"an {kind} interrupt does not read data.{name:.128}", hint)
