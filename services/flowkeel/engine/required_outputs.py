"""Holds a task to the declared outputs that its workflow counts on.

Registration trusts a declaration. If a result then lacked `fraud`, a `falsy` test of it would hold, and a
parameter would take its default. Outputs that nothing reads are not checked, so they can fail no run.
"""

from collections import defaultdict
from collections.abc import Iterator

from flowkeel.expressions.schema_types import outputs_from
from flowkeel.expressions.value_types import Type
from flowkeel.model.bindings import paths_of
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.integrity import bindings_of
from flowkeel.model.plan import Bundle, Plan, WorkerTask
from flowkeel.model.values import JsonObject

Members = tuple[str, ...]  # a way down through nested objects


def required_outputs(plan: Plan, bundle: Bundle) -> dict[str, list[Members]]:
    """By node, the members that the plan reads and that the node's type always gives."""
    types = {node.id: node.type_id for node in plan.nodes if isinstance(node.action, WorkerTask)}
    declared = {type_id: outputs_from(bundle.node_types[type_id].outputs) for type_id in set(types.values())}
    required = defaultdict(list)
    for node_id, *steps in dict.fromkeys(_reads(plan)):
        if node_id in types and (members := _always_there(declared[types[node_id]], steps)):
            required[node_id].append(members)
    return required


def _reads(plan: Plan) -> Iterator[Members]:
    tests = [(edge.source, edge.condition.left) for edge in plan.edges if edge.condition]
    inputs = [(node.id, binding) for node in plan.nodes for binding in bindings_of(node)]
    for node_id, binding in tests + inputs:
        for path in paths_of(binding):
            if path.root in ("source", "outputs") and not path.optional:
                yield (*((node_id,) if path.root == "source" else ()), *map(str, path.steps))
    yield from ((edge.source, edge.source_output) for edge in plan.edges if edge.source_output)


def _always_there(holder: Type, steps: list[str]) -> Members:
    for depth, step in enumerate(steps):
        if not holder.forms or not all(step in form.required for form in holder.forms):
            return tuple(steps[:depth])
        holder = holder.child(step)
    return tuple(steps)


def check_outputs(outputs: JsonObject, required: list[Members]) -> None:
    for members in required:
        value = outputs
        for name in members:
            if type(value) is not dict or name not in value:
                message = (
                    f"the result has no {'.'.join(members)}, which its type declares and the workflow reads"
                )
                raise FlowkeelError("flowkeel.invalid_output", message)
            value = value[name]
