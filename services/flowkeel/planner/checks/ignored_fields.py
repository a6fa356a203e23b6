"""Refuses a field that reads like an order and would have no effect."""

from typing import Final

from flowkeel.model import core_types, shapes
from flowkeel.model.values import by_value, encode_canonical
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.drafting.nodes import DraftNode
from flowkeel.planner.report import Report, quoted

_FORMATS: Final = frozenset(
    ("date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid")
)


def check_ignored(draft: Draft) -> None:
    _check_top_level(draft.definition, draft.report)
    _check_triggers(draft.definition, draft.report)
    _check_formats(draft.definition, draft.report)
    _check_loop_limits(draft)
    for node in draft.nodes.values():
        if not node.kind.has_effects:
            _check_no_effects(node, draft.report)
        if isinstance(node.structure, core_types.ConditionalConfig):
            _check_branches(node, node.structure, draft.report)


def _check_top_level(definition: shapes.Definition, report: Report) -> None:
    instead = "to stop its schedules, give each trigger enabled: false, or pause them"
    if definition.is_active is False:
        report.ignored(("isActive",), "a registered workflow is always active", instead)
    if definition.status not in (None, "active"):
        report.ignored(("status",), "a registered workflow is always active", instead)
    if definition.defaults:
        hint = "give a variable a defaultValue, or use settings"
        report.ignored(("defaults",), "Flowkeel does not read defaults", hint)
    if definition.accepts_inherited_artifacts:
        report.ignored(("acceptsInheritedArtifacts",), "runs inherit no artifacts", "pass them as inputs")
    if definition.settings and definition.settings.log_level:
        report.ignored(("settings", "logLevel"), "every event is always recorded", "remove it")


def _check_triggers(definition: shapes.Definition, report: Report) -> None:
    for number, trigger in enumerate(definition.triggers or ()):
        place = ("triggers", number)
        if trigger.type == "manual" and not trigger.enabled:
            hint = "limit who may start runs with the scopes of their keys"
            report.ignored((*place, "enabled"), "any workflow can be started by a call", hint)
        if trigger.type == "manual" and trigger.config:
            report.ignored(
                (*place, "config"), "a manual trigger has no config", "did you mean type: schedule?"
            )
        if trigger.type in ("manual", "schedule") and trigger.event_type:
            report.ignored((*place, "eventType"), f"no event fires a {trigger.type} trigger", "remove it")


def _check_formats(definition: shapes.Definition, report: Report) -> None:
    for number, variable in enumerate(definition.variables or ()):
        place = ("variables", number)
        if variable.format and variable.format not in _FORMATS:
            hint = report.suggest(variable.format, _FORMATS) or f"use one of {', '.join(sorted(_FORMATS))}"
            report.ignored((*place, "format"), f"{quoted(variable.format)} is no known format", hint)
        elif variable.format and variable.type not in (None, "string"):
            report.ignored((*place, "format"), "only text has a format", "give it type: string")


def _check_loop_limits(draft: Draft) -> None:
    most = draft.definition.settings and draft.definition.settings.max_loopback_iterations
    for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True):
        if edge.loopback and isinstance(most, int) and edge.loopback.max_iterations > most:
            message = f"expected a maxIterations within settings.maxLoopbackIterations, which is {most}"
            draft.report.refuse_new("invalid_field", place, message)


def _check_no_effects(node: DraftNode, report: Report) -> None:
    for name, value in (
        ("compensation", node.written.compensation),
        ("irreversibleEffect", node.written.irreversible_effect),
    ):
        if value:
            message = f"expected {name} on a node that has an effect, found it on {node.type_id}"
            hint = "put it on the worker's node, map or child workflow that acts"
            report.refuse_new("invalid_compensation", (*node.place, name), message, hint, at_key=True)


def _check_branches(node: DraftNode, config: core_types.ConditionalConfig, report: Report) -> None:
    seen = set()
    for number, branch in enumerate(config.branches):
        if (when := encode_canonical(by_value(branch.when))) in seen:
            place = (*node.place, "config", "branches", number, "when")
            hint = "to start several nodes, lead the branch to a core.parallel"
            report.ignored(place, "an earlier branch has the same when", hint)
        seen.add(when)
