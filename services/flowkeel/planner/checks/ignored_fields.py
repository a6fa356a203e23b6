"""Refuses what reads like an order and would have no effect."""

from collections.abc import Iterator, Mapping
from typing import Final

from flowkeel.model import core_types, shapes
from flowkeel.model.gate_questions import gates_that_route_refine
from flowkeel.model.node_types import NodeType
from flowkeel.model.parameters import DYNAMIC_KEY, takes_input
from flowkeel.model.plan import SubWorkflow
from flowkeel.model.values import ABSENT, Json, by_value, encode_canonical
from flowkeel.planner.checks.unevaluated_templates import (
    AS_TEXT,
    OUR_TEMPLATE,
    check_constant,
    check_input,
    check_mapping,
)
from flowkeel.planner.drafting.bindings import Argument
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.drafting.nodes import DraftNode
from flowkeel.planner.report import Place, Report, quoted

_DATA_FIELDS: Final = {
    "external-event": {"eventType", "correlation"},
    "approval": {*core_types.DECLARATIONS[core_types.APPROVAL_GATE].parameters} - {"timeoutMs"},
    "clarification": {"questions", "profile"},
}
_FORMATS: Final = frozenset(
    ("date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")
)


def check_ignored(draft: Draft, node_types: Mapping[str, NodeType]) -> None:
    if draft.report.stored:
        return
    _check_top_level(draft.definition, draft.report)
    _check_triggers(draft.definition, draft.report)
    _check_variables(draft.definition, draft.report)
    _check_edges(draft)
    for step in draft.steps.values():
        _check_node(step, node_types, draft.report)
    _check_refine(draft)


def _refuse(report: Report, place: Place, found: str, hint: str | None) -> None:
    report.refuse_new("invalid_field", place, f"{found}, so it would have no effect", hint, at_key=True)


def _check_top_level(definition: shapes.Definition, report: Report) -> None:
    instead = "to stop its schedules, give each trigger enabled: false, or pause them"
    if definition.is_active is False:
        _refuse(report, ("isActive",), "a registered workflow is always active", instead)
    if definition.status not in (None, "active"):
        _refuse(report, ("status",), "a registered workflow is always active", instead)
    if definition.defaults:
        hint = "give a variable a defaultValue, or use settings"
        _refuse(report, ("defaults",), "Flowkeel does not read defaults", hint)
    if definition.accepts_inherited_artifacts:
        _refuse(report, ("acceptsInheritedArtifacts",), "runs inherit no artifacts", "pass them as inputs")
    if definition.settings and definition.settings.log_level:
        _refuse(report, ("settings", "logLevel"), "every event is always recorded", "remove it")


def _check_triggers(definition: shapes.Definition, report: Report) -> None:
    for number, trigger in enumerate(definition.triggers or ()):
        place = ("triggers", number)
        if trigger.type == "schedule":
            check_constant((trigger.config or {}).get("inputs"), (*place, "config", "inputs"), report)
        if trigger.type == "manual" and not trigger.enabled:
            hint = "limit who may start runs with the scopes of their keys"
            _refuse(report, (*place, "enabled"), "any workflow can be started by a call", hint)
        if trigger.type == "manual" and trigger.config:
            _refuse(
                report, (*place, "config"), "a manual trigger has no config", "did you mean type: schedule?"
            )
        if trigger.type in ("manual", "schedule") and trigger.event_type:
            _refuse(report, (*place, "eventType"), f"no event fires a {trigger.type} trigger", "remove it")


def _check_variables(definition: shapes.Definition, report: Report) -> None:
    for number, variable in enumerate(definition.variables or ()):
        place = ("variables", number)
        check_constant(variable.default_value, (*place, "defaultValue"), report)
        if variable.format and variable.format not in _FORMATS:
            hint = report.suggest(variable.format, _FORMATS) or f"use one of {', '.join(sorted(_FORMATS))}"
            _refuse(report, (*place, "format"), f"{quoted(variable.format)} is no known format", hint)
        elif variable.format and variable.type not in (None, "string"):
            _refuse(report, (*place, "format"), "only text has a format", "give it type: string")


def _check_edges(draft: Draft) -> None:
    most = draft.definition.settings and draft.definition.settings.max_loopback_iterations
    for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True):
        if edge.condition is not None and edge.condition.type != "regex":
            hint = "to compare with another value, use a condition of type expression"
            check_constant(edge.condition.right, (*place, "condition", "right"), draft.report, hint)
        if edge.loopback and isinstance(most, int) and edge.loopback.max_iterations > most:
            message = f"expected a maxIterations within settings.maxLoopbackIterations, which is {most}"
            draft.report.refuse_new("invalid_field", place, message)


def _check_node(step: DraftNode, node_types: Mapping[str, NodeType], report: Report) -> None:
    node = step.node
    has_effects = (
        step.runs_on_worker or isinstance(step.action, SubWorkflow) or node.type_id == core_types.MAP
    )
    for name, value in (
        ("compensation", node.compensation),
        ("irreversibleEffect", node.irreversible_effect),
    ):
        if value and not has_effects:
            message = f"expected {name} on a node that has an effect, found it on {node.type_id}"
            hint = "put it on the worker's node, map or child workflow that acts"
            report.refuse_new("invalid_compensation", (*step.place, name), message, hint, at_key=True)
    for name, value in (node.inputs or {}).items():
        if not (isinstance(value, dict) and "type" in value):
            check_input(value, (*step.place, "inputs", name), report)
    for name, value in ((node.compensation and node.compensation.input_mapping) or {}).items():
        check_mapping(value, (*step.place, "compensation", "inputMapping", name), report)
    if isinstance(step.structure, shapes.ConditionalConfig):
        _check_branches(step.structure, (*step.place, "config", "branches"), report)
    if step.call is not None:
        _check_config(step.call.config, node_types.get(node.type_id), report)
    if step.call is not None and node.type_id in core_types.GATES:
        _check_gate(node.type_id, step.call.config | step.call.inputs, report)


def _check_config(config: dict[str, Argument], node_type: NodeType | None, report: Report) -> None:
    for name, argument in config.items():
        parameter = node_type.parameters.get(name) if node_type else None
        if parameter is not None and not takes_input(name, parameter):
            # It cannot move to inputs, and may be a template for the node's own use.
            check_constant(argument.constant, argument.place, report, template=OUR_TEMPLATE)
        elif name != DYNAMIC_KEY:
            hint = f"move {quoted(name)} from config to inputs; {AS_TEXT}"
            check_constant(argument.constant, argument.place, report, hint)


def _check_branches(config: shapes.ConditionalConfig, place: Place, report: Report) -> None:
    seen = set()
    for number, branch in enumerate(config.branches):
        at = (*place, number, "when")
        check_constant(branch.when, at, report, "compare in the conditional's expression instead")
        if (when := encode_canonical(by_value(branch.when))) in seen:
            hint = "to start several nodes, lead the branch to a core.parallel"
            _refuse(report, at, "an earlier branch has the same when", hint)
        seen.add(when)


def _check_gate(type_id: str, arguments: dict[str, Argument], report: Report) -> None:
    given = {name: (each.constant, each.place) for name, each in arguments.items()}
    if type_id == core_types.INTERRUPT and "kind" in given and "data" in given:
        kind, data = given["kind"][0], arguments["data"]
        given = dict(_members(data))
        for name, (_, place) in given.items():
            if isinstance(kind, str) and name not in _DATA_FIELDS.get(kind, given):
                hint = "put it beside data" if name in ("timeoutMs", "resumeSchema") else None
                found = f"an {kind} interrupt does not read data.{name:.128}"
                _refuse(report, place, found, hint or report.suggest(name, _DATA_FIELDS[kind]))
    if "onTimeout" in given and given["onTimeout"][0] != "reject":
        hint = "route the timeout with onError: its error has the details {reason: timeout}"
        _refuse(report, given["onTimeout"][1], "an approval that times out is always rejected", hint)


def _members(argument: Argument) -> Iterator[tuple[str, tuple[Json, Place]]]:
    """Of an object that may hold templates. One that is not constant is ABSENT."""
    if isinstance(argument.constant, dict):
        for name, value in argument.constant.items():
            yield name, (value, (*argument.place, name))
    for name, binding in getattr(argument.binding, "members", {}).items():
        yield name, (getattr(binding, "value", ABSENT), (*argument.place, name))


def _check_refine(draft: Draft) -> None:
    gates = [step for step in draft.steps.values() if step.node.type_id in core_types.GATES and step.call]
    routed = gates_that_route_refine(draft.plan) | {*draft.plan.terminals} if gates else set()
    for step in gates:
        assert step.call is not None
        arguments = step.call.config | step.call.inputs
        given = {name: (each.constant, each.place) for name, each in arguments.items()}
        actions, place = (given | dict(_members(arguments["data"])) if "data" in given else given).get(
            "actions", (None, ())
        )
        if isinstance(actions, list) and "refine" in actions and step.node.id not in routed:
            message = f"expected a loopback out of {step.node.id}, for refine to send the work back along"
            hint = "add an edge with loopback: {on: refine, maxIterations: 3}, or take refine out of actions"
            draft.report.refuse_new("invalid_field", place, message, hint)
