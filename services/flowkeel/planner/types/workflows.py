"""Checks each use of a value against the type that is declared where it comes from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Final

from flowkeel.expressions import value_types as types
from flowkeel.expressions.schema_types import outputs_from, type_from
from flowkeel.expressions.value_types import (
    ANY,
    ARRAY,
    BOOLEAN,
    NOTHING,
    OBJECT,
    STRING,
    Comparer,
    Type,
    union,
)
from flowkeel.model import core_types, plan
from flowkeel.model.bindings import Binding, Condition, Constant, Path, Root
from flowkeel.model.node_types import NodeType
from flowkeel.model.parameters import BUNDLE_PORT, DYNAMIC_KEY
from flowkeel.planner.drafting.bindings import NodeCall
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.drafting.nodes import DraftNode
from flowkeel.planner.report import Place, quoted
from flowkeel.planner.types import core_outputs
from flowkeel.planner.types.arguments import ArgumentChecker, Given, variable_type
from flowkeel.planner.types.core_outputs import FAILED, single, value_of
from flowkeel.planner.types.expressions import Names, type_of_binding
from flowkeel.planner.types.messages import TypeReport

_SEARCHABLE: Final = union([STRING, ARRAY])


class TypeChecker:
    def __init__(self, drafts: Mapping[str, Draft], node_types: Mapping[str, NodeType]) -> None:
        self.drafts = drafts
        self.node_types = node_types
        self.comparer = Comparer()
        self.results: dict[Draft, Type] = {}  # each workflow's outputs, where they are known
        self.incomplete: set[Draft] = set()  # those that call something unknown, at any depth
        self.outputs_of = cache(self._outputs_of)
        self.arguments = ArgumentChecker(drafts, node_types)

    def check(self, drafts: Iterable[Draft]) -> None:
        for draft in self._children_first(drafts):
            if any(map(self._is_unknown, draft.calls)):
                self.incomplete.add(draft)
            result = _Workflow(draft, self).check()
            # Recursion leaves outputs unknown, so that no plan depends on which workflow was checked first.
            if all(child in self.results for child in self._children(draft)):
                self.results[draft] = result

    def _children(self, draft: Draft) -> Iterator[Draft]:
        return (child for call in draft.calls if (child := self.child_of(call)))

    def _children_first(self, drafts: Iterable[Draft]) -> Iterator[Draft]:
        seen = set()
        pending = [(draft, False) for draft in drafts]
        while pending:
            draft, is_ready = pending.pop()
            if is_ready:
                yield draft
            elif draft not in seen:
                seen.add(draft)
                pending.append((draft, True))
                pending += ((child, False) for child in self._children(draft))

    def child_of(self, call: NodeCall) -> Draft | None:
        return self.drafts.get(call.workflow_id or "")

    def _is_unknown(self, call: NodeCall) -> bool:
        if call.workflow_id:
            return (child := self.child_of(call)) is None or child in self.incomplete
        return not call.undoes and call.type_id not in self.node_types

    def _outputs_of(self, type_id: str | None) -> Type:
        if schema := core_types.kind_of(type_id or "").outputs:
            return type_from(schema)
        declared = self.node_types.get(type_id or "")
        return OBJECT if declared is None or declared.outputs is True else outputs_from(declared.outputs)


class _Workflow:
    def __init__(self, draft: Draft, checker: TypeChecker) -> None:
        self._draft = draft
        self._checker = checker
        self._report = TypeReport(draft.report, checker.comparer, is_complete=draft not in checker.incomplete)
        self._outputs: dict[str, Type] = {}
        # For each map: the names that an item sees, and the type of an item's outputs.
        self._item_scopes: dict[int, tuple[dict[Root, Type], Type]] = {}
        self._variables = {name: variable_type(draft, name) for name in draft.variables}
        variables = types.object_of(self._variables, rest=ANY)  # the draft has checked their names
        self._roots: dict[Root, Type] = {"inputs": variables, "vars": variables, "run_id": STRING}
        self._incoming: dict[str, list[tuple[plan.Edge, Place]]] = defaultdict(list)
        for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True):
            self._incoming[edge.target].append((edge, place))

    def check(self) -> Type:
        """Returns the type of the run's outputs."""
        draft = self._draft
        reads = {node.id: node.reads for node in draft.plan.nodes}
        for node_id in dict.fromkeys([*draft.plan.order, *reads]):  # a graph with a cycle has no full order
            self._outputs[node_id] = self._check_node(draft.nodes[node_id], reads[node_id])
        for edge, place in zip(draft.plan.edges, draft.edge_places, strict=True):
            if edge.condition:
                self._check_condition(edge, edge.condition, (*place, "condition"))
        by_place = {node.place: node for node in draft.nodes.values()}
        for call in draft.calls:
            if call.undoes and (node := by_place.get(call.place[:2])):
                self._check_undo(call, node)
        if concurrency := draft.plan.concurrency:
            names = Names(self._roots, self._settled)
            self._type_of(concurrency.key, names, ("settings", "concurrency", "key"))
        results = [node.id for node in draft.plan.nodes if node.type_id == core_types.OUTPUT]
        return types.object_of(
            {each: value_of(self._completed(each)) for each in results or draft.plan.terminals}
        )

    def _completed(self, node_id: str) -> Type:
        return self._outputs.get(node_id, OBJECT)

    def _settled(self, node_id: str) -> Type:
        return union([self._completed(node_id), FAILED])

    def _type_of(self, binding: Binding, names: Names, place: Place) -> Type:
        return type_of_binding(binding, names, place, self._report)

    def _check_node(self, node: DraftNode, reads: tuple[plan.Read, ...]) -> Type:
        """Returns the type of its outputs."""
        # A reader that requires a node is skipped if that one failed, so it never sees an error.
        required = {read.node for read in reads if read.required}
        names = Names(
            self._roots, lambda read: self._completed(read) if read in required else self._settled(read)
        )
        action, place = node.action, (*node.place, "config")
        if isinstance(action, plan.Map) and node.call:
            return self._check_map(action, node, node.call, names)
        if node.call:
            given = self._check_call(node.call, names, self._wired(node.id))
            outputs = self._outputs_of_call(node, node.call, given)
            self._check_sensitivity(node, node.call, outputs)
            return outputs
        if isinstance(action, plan.Transform | plan.Conditional):
            result = self._type_of(action.expression, names, (*place, "expression"))
            for number, when in enumerate(action.whens if isinstance(action, plan.Conditional) else ()):
                when_place = (*place, "branches", number, "when")
                self._report.may_equal(result, types.constant(when), "the expression", when_place)
            return single(result)
        if isinstance(action, plan.Merge):
            branches = [value_of(self._completed(branch)) for branch in action.branches]
            if action.expression is None:
                return single(core_outputs.merged(action.strategy, branches))
            names = names._replace(roots=self._roots | {"branches": core_outputs.merged("concat", branches)})
            return single(self._type_of(action.expression, names, (*place, "expression")))
        if node.type_id == core_types.OUTPUT:
            feeders = {
                edge.source: value_of(self._completed(edge.source)) for edge, _ in self._incoming[node.id]
            }
            return single(core_outputs.captured(feeders))
        if node.type_id == core_types.INPUT and self._variables:
            return types.object_of(self._variables)
        return self._checker.outputs_of(node.type_id)

    def _check_map(self, action: plan.Map, node: DraftNode, call: NodeCall, names: Names) -> Type:
        place = (*node.place, "config", "items")
        items = self._type_of(action.items, names, place)
        if not isinstance(action.items, Constant):  # the draft has checked a constant
            self._report.fits(ARRAY, items, "the items", place)
        item = items.only("array").children() or ANY
        roots: dict[Root, Type] = {**self._roots, "item": item, "index": types.INTEGER}
        self._check_call(call, names._replace(roots=roots), self._wired(node.id))
        outputs = (
            single(self._result_of(call)) if call.workflow_id else self._checker.outputs_of(call.type_id)
        )
        self._item_scopes[node.number] = roots, outputs
        self._check_sensitivity(node, call, outputs)
        skipped, failed = types.NULL, FAILED if action.max_failures else NOTHING
        declared = self._checker.node_types.get(call.type_id or "")
        if not declared or all(each.when_missing != "skip" for each in declared.parameters.values()):
            skipped = NOTHING
        return single(types.array_of(union([value_of(outputs), failed, skipped])))

    def _result_of(self, call: NodeCall) -> Type:
        child = self._checker.child_of(call)
        return self._checker.results.get(child, OBJECT) if child else OBJECT

    def _outputs_of_call(self, node: DraftNode, call: NodeCall, given: list[Given]) -> Type:
        if node.type_id == core_types.SUB_WORKFLOW:
            return core_outputs.of_child(self._result_of(call))
        if call.type_id == core_types.IDENTITY and DYNAMIC_KEY not in call.config:
            ports: dict[str, list[Type]] = defaultdict(list)
            for each in given:  # several edges may feed one input
                ports[each.name].append(each.type)
            return types.object_of({name: union(each) for name, each in ports.items()})
        if call.type_id in (core_types.CLARIFICATION_GATE, core_types.INTERRUPT):
            # An input outranks config, and one named `input` may supply anything.
            is_sure = BUNDLE_PORT not in call.inputs and not self._draft.report.findings
            config = {
                name: value for name, value in node.config.items() if is_sure and name not in call.inputs
            }
            return core_outputs.answered(call.type_id, config)
        return self._checker.outputs_of(call.type_id)

    def _source_of(self, edge: plan.Edge) -> Type:
        if edge.rule == "any_failed":
            return FAILED
        return self._settled(edge.source) if edge.rule == "all_complete" else self._completed(edge.source)

    def _wired(self, node_id: str) -> Iterator[Given]:
        for edge, place in self._incoming.get(node_id, ()):
            if edge.loopback and edge.loopback.history_input:
                yield Given(edge.loopback.history_input, ARRAY, (*place, "loopback", "historyInput"))
            elif edge.target_input is not None and not edge.loopback:
                source, port = self._source_of(edge), edge.source_output
                carried = value_of(source) if port is None else source.child(port)
                if port is not None and not carried:
                    what = f"the outputs of {edge.source}"
                    self._report.missing(port, source, what, (*place, "sourceOutput"))
                yield Given(edge.target_input, carried or ANY, (*place, "targetInput"))

    def _check_call(self, call: NodeCall, names: Names, wired: Iterable[Given] = ()) -> list[Given]:
        given = list(wired)
        on_edges = {each.name for each in given}
        for name, argument in call.inputs.items():
            # The linker checks a constant against the whole of its schema, unless it is spread.
            is_checked = isinstance(argument.binding, Constant) and name != BUNDLE_PORT
            if name not in on_edges and (not is_checked or call.type_id == core_types.IDENTITY):
                given.append(
                    Given(name, self._type_of(argument.binding, names, argument.place), argument.place)
                )
        self._checker.arguments.check(call, given, self._draft, self._report)
        return given

    def _check_sensitivity(self, node: DraftNode, call: NodeCall, outputs: Type) -> None:
        stated = node.written.output_sensitivity or {}
        declared = self._checker.node_types.get(call.type_id or "")
        if call.per_item:  # any mark makes a map's whole result sensitive
            outputs = union([outputs, single(ANY)])
        for port in declared.sensitive_outputs if declared else ():
            if port not in stated and not (call.per_item and any(stated.values())):
                message = (
                    f"expected a mark on {quoted(port)}, a sensitive output of {call.type_id}, found none"
                )
                hint = f"add outputSensitivity: {{{quoted(port)}: true}}"
                self._draft.report.refuse_new("secret_leak", call.place, message, hint)
        for port in stated:
            if node.runs_on_worker and not outputs.child(port):
                place = (*node.place, "outputSensitivity", port)
                self._report.missing(port, outputs, f"the outputs of {node.id}", place, at_key=True)

    def _check_undo(self, call: NodeCall, node: DraftNode) -> None:
        """A map's undo is for one item, and sees that item's outputs as the node's."""
        roots, own = self._item_scopes.get(node.number, (self._roots, self._completed(node.id)))
        self._check_call(call, Names(roots, lambda read: own if read == node.id else self._settled(read)))

    def _check_condition(self, edge: plan.Edge, condition: Condition, place: Place) -> None:
        source = self._source_of(edge)
        names = Names(
            self._roots | {"source": source},
            lambda read: source if read == edge.source else self._settled(read),
        )
        if condition.type == "expression":
            place = (*place, "expression")
            self._report.fits(BOOLEAN, self._type_of(condition.left, names, place), "the condition", place)
            return
        assert isinstance(condition.left, Path)
        left_place, right_place = (*place, "left"), (*place, "right")
        left, right = self._type_of(condition.left, names, left_place), types.constant(condition.right)
        what = quoted(".".join(map(str, condition.left.steps)))
        if condition.type in ("equals", "notEquals"):
            self._report.may_equal(left, right, what, right_place)
        elif condition.type == "regex":
            self._report.fits(STRING, left, f"{what} in a regex condition", left_place)
        elif condition.type == "contains" and self._report.fits(
            _SEARCHABLE, left, f"{what} in a contains condition", left_place
        ):
            parts = union([left.only("array").children(), STRING if "string" in left.kinds else NOTHING])
            self._report.may_equal(parts, right, f"a part of {what}", right_place)
