"""What a node is given: its bindings, the data on its edges, and its parameters resolved from both."""

from itertools import chain

from flowkeel.model.bindings import Scope
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.evaluation import gather_within
from flowkeel.model.values import ABSENT, Json, JsonObject, to_text
from flowkeel.scheduler.core import edges
from flowkeel.scheduler.core.program import Link, Vertex
from flowkeel.scheduler.core.state import SKIPPED, Execution, RunState
from flowkeel.scheduler.core.vocabulary import value_of


def scope_for(state: RunState, vertex: Vertex, item: int | None) -> Scope:
    scope = state.scope()
    if item is not None:
        items = state.nodes[vertex.index].map
        assert items is not None
        scope.item, scope.index = items.items[item], item
    return scope


def bound(state: RunState, vertex: Vertex, item: int | None) -> JsonObject:
    """An absent value leaves its key out."""
    values = _wired(state, vertex) if vertex.wires else {}
    for index in vertex.histories:
        assert state.loops is not None
        values[state.program.loops[index].declared.history_input or ""] = list(state.loops[index].rounds)
    if vertex.many_inputs:
        scope = scope_for(state, vertex, item)
        own = ((name, evaluate(scope)) for name, evaluate in vertex.inputs)
        return gather_within(chain(values.items(), own), "the node's inputs", state.program.limits)
    if vertex.inputs:
        scope = scope_for(state, vertex, item)
        for name, evaluate in vertex.inputs:
            if (value := evaluate(scope)) is not ABSENT:
                values[name] = value
    return values


def resolved(state: RunState, vertex: Vertex, item: int | None) -> Json:
    """The node's parameters, or SKIP."""
    values = bound(state, vertex, item)
    return values if vertex.resolver is None else vertex.resolver.resolve(values)


def inputs_json(state: RunState, execution: Execution) -> str:
    """What a task or child was started with. Stable inputs are not in the log, and are looked up again."""
    if execution.inputs_json is not None:
        return execution.inputs_json
    return to_text(resolved(state, execution.vertex, execution.item))


def _wired(state: RunState, vertex: Vertex) -> JsonObject:
    """Of two values for one input, either will do only where the rule says that any one edge will."""
    values: JsonObject = {}
    senders: dict[str, str] = {}
    for link in vertex.wires:
        if (value := _carried(state, link)) is not ABSENT and link.edge and (name := link.edge.target_input):
            source = state.program.vertices[link.source].id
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
    outputs = state.outputs[state.program.vertices[link.source].id]
    if link.edge is not None and link.edge.source_output is not None:
        return outputs.get(link.edge.source_output, ABSENT)
    # A sensitive port travels only on an edge that names it.
    return value_of(source.shown_outputs or outputs)
