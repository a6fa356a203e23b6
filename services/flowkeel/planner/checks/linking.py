"""Checks a draft against what it calls: node types, compensators and child workflows."""

from collections.abc import Collection, Mapping, Sequence

from flowkeel.model import core_types
from flowkeel.model.node_types import NodeType
from flowkeel.planner.catalogue import is_reserved
from flowkeel.planner.checks.error_routes_and_loops import ErrorRoutesAndLoops
from flowkeel.planner.checks.gates import check_gates
from flowkeel.planner.checks.ignored_fields import check_ignored
from flowkeel.planner.checks.parameters import ParameterChecker
from flowkeel.planner.checks.secret_leaks import Sensitivity, check_leaks
from flowkeel.planner.checks.secret_sources import check_sources
from flowkeel.planner.checks.unevaluated_templates import check_unevaluated
from flowkeel.planner.checks.unset_values import check_unset_values
from flowkeel.planner.drafting.bindings import NodeCall
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.report import Report, quoted
from flowkeel.planner.types.workflows import TypeChecker


class Linker:
    """Where `node_types` or `workflow_ids` is None, the checks that need it are deferred."""

    def __init__(
        self,
        drafts: Mapping[str, Draft],
        node_types: Mapping[str, NodeType] | None,
        workflow_ids: Collection[str] | None,
    ) -> None:
        self._drafts = drafts
        self._knows_types = node_types is not None
        self._node_types = {**(node_types or {}), **core_types.DECLARATIONS}
        self._type_ids = {*self._node_types, *core_types.CORE_TYPES}
        self._workflow_ids = workflow_ids
        self._checkers: dict[str, ParameterChecker] = {}
        self._routes = ErrorRoutesAndLoops(drafts)

    def link(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            self._link(draft)
        TypeChecker(self._drafts, self._node_types).check(drafts)

    def _link(self, draft: Draft) -> None:
        for call in draft.calls:
            if draft.report.full:
                return
            if call.type_id:
                self._check_typed(call, call.type_id, draft)
            elif call.workflow_id:
                self._check_child(call, call.workflow_id, draft.report)
        secrets = Sensitivity(draft, self._drafts, self._node_types)
        check_leaks(secrets)
        if not draft.report.stored:  # these only stop a registration
            check_sources(secrets)
            check_ignored(draft)
            check_unevaluated(draft, self._node_types)
            check_gates(draft)
            self._routes.check(draft)
            if graph := self._routes.graph_of(draft):
                check_unset_values(draft, graph)

    def _check_typed(self, call: NodeCall, type_id: str, draft: Draft) -> None:
        report = draft.report
        if node_type := self._node_types.get(type_id):
            if type_id not in self._checkers:
                self._checkers[type_id] = ParameterChecker(node_type)
            self._checkers[type_id].check(call, report)
        elif self._knows_types or is_reserved(type_id):
            hint = report.suggest(type_id, self._type_ids)
            if not hint and not is_reserved(type_id):
                hint = "start a worker that serves it, or register its file with --nodes"
            report.add(
                "dangling_ref", call.place, f"expected a known node type, found {quoted(type_id)}", hint
            )
        else:
            report.defer(call.place, f"the node type {type_id} and its parameters")

    def _check_child(self, call: NodeCall, workflow_id: str, report: Report) -> None:
        if child := self._drafts.get(workflow_id):
            child.input_checker.check(call.inputs, call.inputs_place, report)
            for parent_name, name in call.output_mapping.items():
                place = (*call.place[:-1], "outputMapping", parent_name)
                message = f"expected a variable of {workflow_id}, found {quoted(name)}"
                is_set = name in child.variables or name in child.assigned or name in call.inputs
                if not child.has_variable(name):
                    report.add("dangling_ref", place, message, report.suggest(name, child.variables))
                elif not is_set and (hint := report.suggest(name, {*child.assigned, *call.inputs})):
                    report.refuse_new("dangling_ref", place, message, hint)
        elif self._workflow_ids is None:
            report.defer(call.place, f"the workflow {workflow_id} and its variables")
        elif workflow_id not in self._workflow_ids:
            hint = (
                report.suggest(workflow_id, self._workflow_ids)
                or "register it first, or together with this one"
            )
            report.add(
                "dangling_ref", call.place, f"expected a known workflow, found {quoted(workflow_id)}", hint
            )
