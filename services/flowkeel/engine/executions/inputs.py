"""What a node is given: its bindings, the data on its edges, and its parameters resolved from both."""

from itertools import chain

from msgspec import UNSET

from flowkeel.engine.graph import edges
from flowkeel.engine.program import Link, ProgramNode
from flowkeel.engine.secrets.masking import passed_on
from flowkeel.engine.state import PARAMETER_MISSING, READ_UNAVAILABLE, SKIPPED, Execution, RunState
from flowkeel.expressions.cel.budget import Meter
from flowkeel.expressions.evaluation import gather_within
from flowkeel.expressions.scope import Scope
from flowkeel.model.bindings import paths_of
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.parameters import BUNDLE_PORT, SKIP
from flowkeel.model.values import ABSENT, Json, JsonObject, to_text, value_of


def scope_for(state: RunState, node: ProgramNode, item: int | None) -> Scope:
    scope = state.scope()
    scope.meter = Meter()  # one budget for all of a node's inputs, which are computed in one go
    if item is not None:
        items = state.nodes[node.index].map
        assert items is not None
        scope.item, scope.index = items.items[item], item
    return scope


def bound(state: RunState, node: ProgramNode, item: int | None) -> JsonObject:
    """An absent value leaves its key out."""
    values = _wired(state, node) if node.wires else {}
    for index in node.histories:
        assert state.loops is not None
        values[state.program.loops[index].declared.history_input or ""] = list(state.loops[index].rounds)
    if node.many_inputs:
        scope = scope_for(state, node, item)
        own = ((name, evaluate(scope)) for name, evaluate in node.inputs)
        return gather_within(chain(values.items(), own), "the node's inputs", state.program.limits)
    if node.inputs:
        scope = scope_for(state, node, item)
        for name, evaluate in node.inputs:
            if (value := evaluate(scope)) is not ABSENT:
                values[name] = value
    return values


def resolved(state: RunState, node: ProgramNode, item: int | None) -> Json:
    """The node's parameters, or SKIP."""
    values = bound(state, node, item)
    return values if node.resolver is None else node.resolver.resolve(values)


def reason_to_skip(state: RunState, node: ProgramNode, item: int | None) -> tuple[str, str] | None:
    """For a node whose inputs are at fault: why it should be skipped instead, and because of which node."""
    values: JsonObject = {}
    lost: dict[str, str] = {}  # inputs that were to come from a node that was skipped
    for link in node.wires:
        name, source = (link.edge and link.edge.target_input) or "", state.program.nodes[link.source]
        if (value := _carried(state, link)) is not ABSENT:
            values[name] = value
        elif state.nodes[source.index].status == SKIPPED:
            lost[name] = source.id
    scope = scope_for(state, node, item)
    for name, evaluate in node.inputs:
        read = (path for path in paths_of(node.spec.inputs[name]) if path.root == "outputs")
        sources = (state.program.by_id[str(path.steps[0])] for path in read)
        skipped = next((each.id for each in sources if state.nodes[each.index].status == SKIPPED), "")
        try:
            value = evaluate(scope)
        except FlowkeelError:
            if skipped:
                return READ_UNAVAILABLE, skipped
            value = None  # supplied, though at fault
        if value is not ABSENT:
            values[name] = value
        elif skipped:
            lost[name] = skipped
    if node.resolver is not None and node.resolver.resolve(values, check=False) is SKIP:
        return PARAMETER_MISSING, ""
    for name in _missing(state, node, values):
        if source_id := lost.get(name) or lost.get(BUNDLE_PORT):
            return READ_UNAVAILABLE, source_id
    return None


def _missing(state: RunState, node: ProgramNode, values: JsonObject) -> list[str]:
    if node.child_workflow is None:
        return node.resolver.missing(values) if node.resolver else []
    variables = state.program.bundle.plans[node.child_workflow].variables
    return [
        each.name for each in variables if each.required and each.default is UNSET and each.name not in values
    ]


def inputs_json(state: RunState, execution: Execution) -> str:
    """What a task or child was started with.

    Stable inputs are not in the log. They are plain lookups, which are not checked a second time.
    """
    if execution.inputs_json is not None:
        return execution.inputs_json
    node = execution.node
    scope = scope_for(state, node, execution.item)
    found = ((name, find(scope)) for name, find in node.inputs)
    assert node.resolver is not None
    return to_text(
        node.resolver.resolve({name: each for name, each in found if each is not ABSENT}, check=False)
    )


def _wired(state: RunState, node: ProgramNode) -> JsonObject:
    """Of two values for one input, either will do only where the rule says that any one edge will."""
    values: JsonObject = {}
    senders: dict[str, str] = {}
    for link in node.wires:
        if (value := _carried(state, link)) is not ABSENT and link.edge and (name := link.edge.target_input):
            source = state.program.nodes[link.source].id
            if link.rule not in ("any_success", "any_failed") and senders.setdefault(name, source) != source:
                found = f"one from {senders[name]} and one from {source}; join them with a core.merge"
                message = f"input {name!r}: expected a value from one edge, found {found}"
                raise FlowkeelError("flowkeel.invalid_parameter", message)
            values[name] = value
    return values


def _carried(state: RunState, link: Link) -> Json:
    source = state.nodes[link.source]
    if not edges.has_settled(state, link) or source.status == SKIPPED or not edges.fires(link, source):
        return ABSENT
    sender = state.program.nodes[link.source]
    if link.edge is not None and link.edge.source_output is not None:
        return state.outputs[sender.id].get(link.edge.source_output, ABSENT)
    return value_of(passed_on(state, sender))


def evaluated(node: ProgramNode, scope: Scope) -> Json:
    """The value of a node's own expression, such as a transform's or a map's items."""
    assert node.expression is not None
    value = node.expression(scope)
    if value is ABSENT:
        raise FlowkeelError(
            "flowkeel.expression_failed", "expected the node's expression to find a value, found none"
        )
    return value
