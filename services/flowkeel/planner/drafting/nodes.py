"""What each node does: its config as a plan's action, and its inputs as bindings."""

from typing import Final

from msgspec import Struct, field

from flowkeel.expressions.templates import NODE_ROOTS
from flowkeel.model import core_types, plan, shapes
from flowkeel.model.bindings import Binding, Constant, Path
from flowkeel.model.values import JsonObject
from flowkeel.planner.drafting.bindings import ITEM_ROOTS, MERGE_ROOTS, Argument, Binder, NodeCall, by_name
from flowkeel.planner.reading.fields import conform
from flowkeel.planner.report import Place, Report, quoted

_TASK: Final = plan.WorkerTask()
_BUILTIN: Final = plan.Builtin()


class DraftNode(Struct, gc=False):
    """A node on its way into the plan. `call` is None for a type that takes no inputs."""

    number: int
    written: shapes.Node
    id: str
    type_id: str
    kind: core_types.Kind
    action: plan.Action = _BUILTIN
    structure: shapes.Shape | None = None
    call: NodeCall | None = None
    config: JsonObject = field(default_factory=dict)
    inputs: dict[str, Binding] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return ("nodes", self.number)

    @property
    def runs_on_worker(self) -> bool:
        return self.action is _TASK or (isinstance(self.action, plan.Map) and not self.action.workflow_id)


def draft_node(number: int, written: shapes.Node, binder: Binder) -> DraftNode:
    kind, report = core_types.kind_of(written.type_id), binder.report
    node = DraftNode(number, written, written.id, written.type_id, kind)
    if kind.config:
        node.structure = conform(written.config or {}, kind.config, (*node.place, "config"), report)
        node.action = _structural_action(node, binder)
    else:
        node.action = _TASK if kind.action is plan.WorkerTask else _BUILTIN
        node.call = NodeCall((*node.place, "typeId"), type_id=node.type_id)
        if written.config:
            _configure(node, node.call, written.config, report)
    if node.call:
        node.call.inputs_place = (*node.place, "inputs")
        node.call.disabled = written.disabled
        binder.calls.append(node.call)
    if written.inputs:
        _bind_inputs(node, written.inputs, binder)
    if written.credentials_ref is not None:
        unsupported(report, (*node.place, "credentialsRef"), "stored credentials")
    if written.agent is not None:
        unsupported(report, (*node.place, "agent"), "the agent field")
    return node


def unsupported(report: Report, place: Place, feature: str) -> None:
    report.add("capability_required", place, f"Flowkeel does not implement {feature}", at_key=True)


def _configure(node: DraftNode, call: NodeCall, config: JsonObject, report: Report) -> None:
    for written, value in by_name(config).items():
        place = (*node.place, "config", written)
        name = node.kind.aliases.get(written, written)
        if name in call.config:
            report.add(
                "invalid_field",
                place,
                f"expected {name} once, found it under two names",
                also=call.config[name].place,
            )
        elif node.type_id == core_types.APPROVAL_GATE and name == "overrideBypassesQuorum":
            if value is not False:
                unsupported(report, place, "overriding a quorum")
        else:
            node.config[name] = value
            call.config[name] = Argument(place, Constant(value))


def _bind_inputs(node: DraftNode, inputs: JsonObject, binder: Binder) -> None:
    roots = ITEM_ROOTS if node.type_id == core_types.MAP else NODE_ROOTS
    for name, value in by_name(inputs).items():
        place = (*node.place, "inputs", name)
        if accepts_input(node, name, place, binder.report) and node.call:
            node.inputs[name] = binding = binder.node_input(value, place, roots)
            binder.supply(node.call, name, binding, place, node.number)


def accepts_input(node: DraftNode, name: str, place: Place, report: Report) -> bool:
    if node.call is None:
        message = f"expected no inputs on a {node.type_id} node, found {quoted(name)}"
        report.add("unknown_parameter", place, message, at_key=True)
        return False
    if earlier := node.call.inputs.get(name):
        message = f"expected one source for the input {quoted(name)}, found two"
        report.add("invalid_field", place, message, also=earlier.place)
    return not earlier


def _structural_action(node: DraftNode, binder: Binder) -> plan.Action:
    place = (*node.place, "config")
    expression_place = (*place, "expression")
    match node.structure:
        case core_types.TransformConfig(expression=source):
            return plan.Transform(binder.expression(source, expression_place, NODE_ROOTS, node.number))
        case core_types.ConditionalConfig(expression=source, branches=branches):
            expression = binder.expression(source, expression_place, NODE_ROOTS, node.number)
            return plan.Conditional(expression, tuple(branch.when for branch in branches))
        case core_types.MergeConfig(strategy="custom", expression=str(source)):
            return plan.Merge(
                "custom", (), binder.expression(source, expression_place, MERGE_ROOTS, node.number)
            )
        case core_types.MergeConfig(strategy=strategy, expression=source):
            if strategy == "custom" or (strategy and source):
                message = 'expected an expression with the strategy "custom", and with no other'
                binder.report.add("invalid_field", expression_place, message)
            return plan.Merge(strategy, ())
        case core_types.MapConfig() as config:
            return _map(node, config, place, binder)
        case core_types.SubWorkflowConfig() as config:
            return _sub_workflow(node, config, place, binder)
    return _BUILTIN


def _map(node: DraftNode, config: core_types.MapConfig, place: Place, binder: Binder) -> plan.Map:
    report = binder.report
    items = binder.expression(config.items, (*place, "items"), NODE_ROOTS, node.number)
    if isinstance(items, Constant) and not isinstance(items.value, list):
        report.add("invalid_expression", (*place, "items"), "expected an expression that gives a list")
    written = node.written.config or {}
    node.call = NodeCall((*place, "workflowId" if config.workflow_id else "typeId"), per_item=True)
    if (written.get("typeId") is None) == (written.get("workflowId") is None):
        report.add("invalid_field", place, "expected either typeId or workflowId", at_key=True)
    elif config.type_id in core_types.CORE_TYPES:
        hint = "put the core node in a workflow of its own, and name that in workflowId"
        report.add("invalid_field", node.call.place, "expected a worker's type, found a core type", hint)
    else:
        node.call.type_id, node.call.workflow_id = config.type_id, config.workflow_id
    return plan.Map(items, config.type_id, config.workflow_id, config.max_parallel, config.max_failures)


def _sub_workflow(
    node: DraftNode, config: core_types.SubWorkflowConfig, place: Place, binder: Binder
) -> plan.SubWorkflow:
    if (node.written.config or {}).get("waitForCompletion") is False:
        unsupported(binder.report, (*place, "waitForCompletion"), "children that are not waited for")
    inputs, outputs = by_name(config.input_mapping or {}), by_name(config.output_mapping or {})
    node.call = NodeCall((*place, "workflowId"), workflow_id=config.workflow_id, output_mapping=outputs)
    for name, variable in inputs.items():
        binder.supply(node.call, name, Path("vars", (variable,)), (*place, "inputMapping", name), None)
    absorb = config.on_child_failure == "absorb"
    return plan.SubWorkflow(config.workflow_id, inputs, outputs, absorb, config.propagate_cancellation)
