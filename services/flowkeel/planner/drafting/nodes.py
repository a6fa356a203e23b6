"""What each node does: its config as a plan's action, and its inputs as bindings."""

from typing import Final

from msgspec import Struct, field

from flowkeel.expressions.templates import NODE_ROOTS
from flowkeel.model import core_types, plan, shapes
from flowkeel.model.bindings import Binding, Constant, Path
from flowkeel.model.values import JsonObject
from flowkeel.planner.drafting.bindings import ITEM_ROOTS, MERGE_ROOTS, Argument, Binder, Call, by_name
from flowkeel.planner.reading.fields import conform
from flowkeel.planner.report import Place, Report, quoted

_TASK: Final = plan.WorkerTask()
_BUILTIN: Final = plan.Builtin()
_DELAY_NAMES: Final = ("delayMs", "durationMs", "ms")


class DraftNode(Struct, gc=False):
    """A node on its way into the plan. `call` is None for a type that takes no inputs."""

    number: int
    node: shapes.Node
    action: plan.Action = _BUILTIN
    structure: shapes.Shape | None = None
    call: Call | None = None
    config: JsonObject = field(default_factory=dict)
    inputs: dict[str, Binding] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return ("nodes", self.number)

    @property
    def runs_on_worker(self) -> bool:
        return self.action is _TASK or (isinstance(self.action, plan.Map) and not self.action.workflow_id)


def step_of(number: int, node: shapes.Node, binder: Binder) -> DraftNode:
    step = DraftNode(number, node)
    report = binder.report
    if shape := shapes.CONFIGS.get(node.type_id):
        step.structure = conform(node.config or {}, shape, (*step.place, "config"), report)
        step.action = _structural_action(step, binder)
    else:
        step.action = _BUILTIN if node.type_id in core_types.CORE_TYPES else _TASK
        step.call = Call((*step.place, "typeId"), type_id=node.type_id)
        if node.config:
            _configure(step, step.call, node.config, report)
    if step.call:
        step.call.inputs_place = (*step.place, "inputs")
        step.call.disabled = node.disabled
        binder.calls.append(step.call)
    if node.inputs:
        _bind_inputs(step, node.inputs, binder)
    if node.credentials_ref is not None:
        unsupported(report, (*step.place, "credentialsRef"), "stored credentials")
    if node.agent is not None:
        unsupported(report, (*step.place, "agent"), "the agent field")
    return step


def unsupported(report: Report, place: Place, feature: str) -> None:
    report.add("capability_required", place, f"Flowkeel does not implement {feature}", at_key=True)


def _configure(step: DraftNode, call: Call, config: JsonObject, report: Report) -> None:
    type_id = step.node.type_id
    for written, value in by_name(config).items():
        place = (*step.place, "config", written)
        name = "delayMs" if type_id == core_types.DELAY and written in _DELAY_NAMES else written
        if name in call.config:
            report.add(
                "invalid_field", place, "expected one duration, found two", also=call.config[name].place
            )
        elif type_id == core_types.APPROVAL_GATE and name == "overrideBypassesQuorum":
            if value is not False:
                unsupported(report, place, "overriding a quorum")
        else:
            step.config[name] = value
            call.config[name] = Argument(place, Constant(value))


def _bind_inputs(step: DraftNode, inputs: JsonObject, binder: Binder) -> None:
    roots = ITEM_ROOTS if step.node.type_id == core_types.MAP else NODE_ROOTS
    for name, value in by_name(inputs).items():
        place = (*step.place, "inputs", name)
        if accepts_input(step, name, place, binder.report) and step.call:
            step.inputs[name] = binding = binder.node_input(value, place, roots)
            binder.supply(step.call, name, binding, place, step.number)


def accepts_input(step: DraftNode, name: str, place: Place, report: Report) -> bool:
    if step.call is None:
        message = f"expected no inputs on a {step.node.type_id} node, found {quoted(name)}"
        report.add("unknown_parameter", place, message, at_key=True)
        return False
    if earlier := step.call.inputs.get(name):
        message = f"expected one source for the input {quoted(name)}, found two"
        report.add("invalid_field", place, message, also=earlier.place)
    return not earlier


def _structural_action(step: DraftNode, binder: Binder) -> plan.Action:
    place = (*step.place, "config")
    expression_place = (*place, "expression")
    match step.structure:
        case shapes.TransformConfig(expression=source):
            return plan.Transform(binder.expression(source, expression_place, NODE_ROOTS, step.number))
        case shapes.ConditionalConfig(expression=source, branches=branches):
            expression = binder.expression(source, expression_place, NODE_ROOTS, step.number)
            return plan.Conditional(expression, tuple(branch.when for branch in branches))
        case shapes.MergeConfig(strategy="custom", expression=str(source)):
            return plan.Merge(
                "custom", (), binder.expression(source, expression_place, MERGE_ROOTS, step.number)
            )
        case shapes.MergeConfig(strategy=strategy, expression=source):
            if strategy == "custom" or (strategy and source):
                message = 'expected an expression with the strategy "custom", and with no other'
                binder.report.add("invalid_field", expression_place, message)
            return plan.Merge(strategy, ())
        case shapes.MapConfig() as config:
            return _map(step, config, place, binder)
        case shapes.SubWorkflowConfig() as config:
            return _sub_workflow(step, config, place, binder)
    return _BUILTIN


def _map(step: DraftNode, config: shapes.MapConfig, place: Place, binder: Binder) -> plan.Map:
    report = binder.report
    items = binder.expression(config.items, (*place, "items"), NODE_ROOTS, step.number)
    if isinstance(items, Constant) and not isinstance(items.value, list):
        report.add("invalid_expression", (*place, "items"), "expected an expression that gives a list")
    written = step.node.config or {}
    step.call = Call((*place, "workflowId" if config.workflow_id else "typeId"), per_item=True)
    if (written.get("typeId") is None) == (written.get("workflowId") is None):
        report.add("invalid_field", place, "expected either typeId or workflowId", at_key=True)
    elif config.type_id in core_types.CORE_TYPES:
        hint = "put the core node in a workflow of its own, and name that in workflowId"
        report.add("invalid_field", step.call.place, "expected a worker's type, found a core type", hint)
    else:
        step.call.type_id, step.call.workflow_id = config.type_id, config.workflow_id
    return plan.Map(items, config.type_id, config.workflow_id, config.max_parallel, config.max_failures)


def _sub_workflow(
    step: DraftNode, config: shapes.SubWorkflowConfig, place: Place, binder: Binder
) -> plan.SubWorkflow:
    if (step.node.config or {}).get("waitForCompletion") is False:
        unsupported(binder.report, (*place, "waitForCompletion"), "children that are not waited for")
    inputs, outputs = by_name(config.input_mapping or {}), by_name(config.output_mapping or {})
    step.call = Call((*place, "workflowId"), workflow_id=config.workflow_id, output_mapping=outputs)
    for name, variable in inputs.items():
        binder.supply(step.call, name, Path("vars", (variable,)), (*place, "inputMapping", name), None)
    absorb = config.on_child_failure == "absorb"
    return plan.SubWorkflow(config.workflow_id, inputs, outputs, absorb, config.propagate_cancellation)
