"""Refuses a template, reference or binding where it would be taken for plain data."""

import re
from collections.abc import Iterator, Mapping
from typing import Final

from flowkeel.model import core_types
from flowkeel.model.node_types import NodeType
from flowkeel.model.parameters import DYNAMIC_KEY, takes_input
from flowkeel.model.values import Json
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.drafting.nodes import DraftNode
from flowkeel.planner.report import Place, Report, quoted

_TEMPLATE: Final = re.compile(r"\{\{[^{}]++\}\}")
_OUR_NAME: Final = r"(?:(?:inputs|vars|run|nodes|outputs)[.\[]|(?:item|index)\b)"
_OUR_TEMPLATE: Final = re.compile(rf"\{{\{{\s*+{_OUR_NAME}")
_UNDO_REFERENCE: Final = re.compile(rf"\$\{{\s*+{_OUR_NAME}")
_BINDING_KEYS: Final = {"variable": "variableName", "connection": "nodeId", "expression": "expression"}
_AS_TEXT: Final = "for literal text, write {type: static, value: ...} under inputs"


def check_unevaluated(draft: Draft, node_types: Mapping[str, NodeType]) -> None:
    definition, report = draft.definition, draft.report
    for number, trigger in enumerate(definition.triggers or ()):
        if trigger.type == "schedule" and trigger.config:
            _check_constant(trigger.config.get("inputs"), ("triggers", number, "config", "inputs"), report)
    for number, variable in enumerate(definition.variables or ()):
        _check_constant(variable.default_value, ("variables", number, "defaultValue"), report)
    for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True):
        if edge.condition is not None and edge.condition.type != "regex":
            hint = "to compare with another value, use a condition of type expression"
            _check_constant(edge.condition.right, (*place, "condition", "right"), report, hint)
    for node in draft.nodes.values():
        if node.written.inputs or node.written.compensation:
            _check_inputs(node, report)
        if node.written.config:
            _check_config(node, node_types.get(node.type_id), report)


def _check_inputs(node: DraftNode, report: Report) -> None:
    """A node's inputs take `{{ }}` and an undo's take `${ }`. Neither takes a binding inside a value."""
    for name, value in (node.written.inputs or {}).items():
        if isinstance(value, dict) and "type" in value:
            continue
        for at, part in _parts(value, (*node.place, "inputs", name)):
            if isinstance(part, str) and "${" in part and _UNDO_REFERENCE.search(_TEMPLATE.sub("", part)):
                hint = f"write {{{{ inputs.name }}}} or {{{{ run.outputs.node.port }}}}; {_AS_TEXT}"
                _not_evaluated(report, at, "a ${...} reference", hint)
            elif _is_binding(part):
                _not_evaluated(report, at, "a binding inside a value", "write a {{ }} template here")
    undo = node.written.compensation
    for name, value in ((undo and undo.input_mapping) or {}).items():
        for at, part in _parts(value, (*node.place, "compensation", "inputMapping", name)):
            if _is_binding(part):
                _not_evaluated(
                    report, at, "a binding", "write ${nodes.<id>.output.<port>} or ${inputs.<name>}"
                )


def _check_config(node: DraftNode, node_type: NodeType | None, report: Report) -> None:
    if isinstance(node.structure, core_types.ConditionalConfig):
        for number, branch in enumerate(node.structure.branches):
            place = (*node.place, "config", "branches", number, "when")
            _check_constant(branch.when, place, report, "compare in the conditional's expression instead")
    for name, argument in node.call.config.items() if node.call else ():
        parameter = node_type.parameters.get(name) if node_type else None
        if parameter is not None and not takes_input(name, parameter):
            # It cannot move to inputs, and may be a template for the node's own use.
            _check_constant(argument.constant, argument.place, report, template=_OUR_TEMPLATE)
        elif name != DYNAMIC_KEY:
            hint = f"move {quoted(name)} from config to inputs; {_AS_TEXT}"
            _check_constant(argument.constant, argument.place, report, hint)


def _check_constant(
    value: Json, place: Place, report: Report, hint: str | None = None, template: re.Pattern[str] = _TEMPLATE
) -> None:
    for at, part in _parts(value, place):
        if isinstance(part, str) and template.search(part):
            _not_evaluated(report, at, "a {{ }} template", hint)
        elif isinstance(part, str) and _UNDO_REFERENCE.search(part):
            _not_evaluated(report, at, "a ${...} reference", hint)
        elif _is_binding(part):
            _not_evaluated(report, at, "a binding", hint)


def _not_evaluated(report: Report, place: Place, found: str, hint: str | None) -> None:
    report.refuse_new("invalid_expression", place, f"{found} is not evaluated here", hint)


def _parts(value: Json, place: Place) -> Iterator[tuple[Place, Json]]:
    pending = [(place, value)]
    while pending:
        place, value = pending.pop()
        yield place, value
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            pending += [((*place, key), member) for key, member in members]


def _is_binding(value: Json) -> bool:
    kind = value.get("type") if isinstance(value, dict) else None
    return isinstance(kind, str) and _BINDING_KEYS.get(kind) in value and len(value) <= 4
