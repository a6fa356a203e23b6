"""Checks that a stored bundle still describes a graph that can be run exactly as it stands."""

from collections.abc import Iterator
from typing import Final

from flowkeel.model import core_types
from flowkeel.model import plan as plans
from flowkeel.model.bindings import Binding, paths_of
from flowkeel.model.errors import Issue
from flowkeel.model.limits import Limits
from flowkeel.model.plan import Bundle, Edge, Node, Plan
from flowkeel.model.topology import survey

# The limits applied when the plan was admitted. Lowering them later must not fail the runs that pin it.
_UNLIMITED: Final = Limits(edges=2**62)


def child_of(node: Node) -> str | None:
    return node.action.workflow_id if isinstance(node.action, plans.SubWorkflow | plans.Map) else None


def children_of(plan: Plan) -> Iterator[str]:
    return filter(None, map(child_of, plan.nodes))


def types_of(plan: Plan) -> Iterator[str]:
    """The node types whose declarations the plan needs."""
    for node in plan.nodes:
        if node.type_id in core_types.DECLARATIONS or node.type_id not in core_types.CORE_TYPES:
            yield node.type_id
        if isinstance(node.action, plans.Map) and node.action.type_id is not None:
            yield node.action.type_id
        if node.compensation:
            yield node.compensation.type_id


def check_bundle(bundle: Bundle) -> list[Issue]:
    return [
        Issue(issue.kind, issue.path, issue.message, document=workflow_id)
        for workflow_id, plan in bundle.plans.items()
        for issue in _plan_issues(workflow_id, plan, bundle)
    ]


def _plan_issues(workflow_id: str, plan: Plan, bundle: Bundle) -> Iterator[Issue]:
    if plan.workflow_id != workflow_id or not plan.nodes:
        yield Issue("invalid_field", "", "expected a plan with nodes, under its own workflow id")
    if not _positive(
        plan.max_parallel, plan.timeout_ms, plan.concurrency.limit if plan.concurrency else None
    ):
        yield Issue("invalid_field", "", "expected every limit to be positive")
    for child in dict.fromkeys(children_of(plan)):
        if child not in bundle.plans:
            yield Issue("dangling_ref", "nodes", f"expected the plan of the child {child} in the bundle")
    for type_id in dict.fromkeys(types_of(plan)):
        if type_id not in bundle.node_types or bundle.node_types[type_id].type_id != type_id:
            yield Issue("dangling_ref", "nodes", f"expected the node type {type_id} in the bundle")
    for number, node in enumerate(plan.nodes):
        for kind, message in _node_faults(node):
            yield Issue(kind, f"nodes[{number}]", message)
    yield from list(_name_issues(plan)) or _graph_issues(plan)


def _positive(*numbers: int | None) -> bool:
    return all(number is None or number > 0 for number in numbers)


def _node_faults(node: Node) -> Iterator[tuple[str, str]]:
    action = node.action
    if type(action) is not core_types.kind_of(node.type_id).action:
        yield "invalid_field", f"expected the action of {node.type_id}, found another"
    if isinstance(action, plans.Map) and (
        (action.type_id is None) == (action.workflow_id is None) or not _positive(action.max_parallel)
    ):
        yield "invalid_field", "expected a map of either a node type or a workflow, with room for an item"
    if isinstance(action, plans.Merge) and (action.strategy == "custom") != (action.expression is not None):
        yield "invalid_field", "expected an expression in a custom merge, and in no other"
    if node.compensation and (node.irreversible or node.compensation.type_id in core_types.CORE_TYPES):
        yield "invalid_compensation", "expected a worker's type that undoes a reversible node"
    declared = {read.node for read in node.reads}
    for binding in bindings_of(node):
        for path in paths_of(binding):
            if path.root == "outputs" and not (path.steps and path.steps[0] in declared):
                yield "dangling_ref", f"expected {node.id} to be ordered after every node that it reads"


def bindings_of(node: Node) -> Iterator[Binding]:
    yield from node.inputs.values()
    match node.action:
        case plans.Transform(binding) | plans.Conditional(binding) | plans.Map(binding):
            yield binding
        case plans.Merge(expression=expression) if expression:
            yield expression


def _name_issues(plan: Plan) -> Iterator[Issue]:
    ids: set[str] = set()
    for number, node in enumerate(plan.nodes):
        if node.id in ids:
            yield Issue("duplicate_id", f"nodes[{number}]", f"expected each id once, found {node.id} again")
        ids.add(node.id)
    for number, edge in enumerate(plan.edges):
        if edge.source not in ids or edge.target not in ids:
            message = f"expected an edge between two nodes, found {edge.source} → {edge.target}"
            yield Issue("unknown_edge_target", f"edges[{number}]", message)
    for number, node in enumerate(plan.nodes):
        for read in node.reads:
            if read.node not in ids:
                yield Issue(
                    "dangling_ref", f"nodes[{number}]", f"expected a read of a node, found {read.node}"
                )


def _graph_issues(plan: Plan) -> Iterator[Issue]:
    topology = survey(plan.nodes, plan.edges, _UNLIMITED)
    for fault in topology.faults:
        yield Issue(fault.kind, "nodes" if fault.edge is None else f"edges[{fault.edge}]", fault.message)
    if topology.faults:
        return
    for name, stored, derived in (
        ("order", plan.order, topology.order),
        ("terminals", plan.terminals, topology.terminals),
    ):
        if stored != derived:
            yield Issue(
                "invalid_field", name, f"expected the {name} that the graph gives, found something else"
            )
    actions = {node.id: node.action for node in plan.nodes}
    feeders: dict[str, set[str]] = {
        node_id: set() for node_id, action in actions.items() if isinstance(action, plans.Merge)
    }
    for number, edge in enumerate(plan.edges):
        if not _handle_fits(edge, actions[edge.source]):
            message = "expected branches on the edges that a conditional chooses, and on no other"
            yield Issue("invalid_handle", f"edges[{number}]", message)
        if edge.loopback and (
            edge.loopback.body != topology.bodies[number] or edge.loopback.max_iterations < 1
        ):
            yield Issue(
                "invalid_field",
                f"edges[{number}]",
                "expected a bounded loop with the body that the graph gives",
            )
        if any(not 0 <= n < len(plan.edges) or plan.edges[n].target != edge.target for n in edge.guard or ()):
            yield Issue("invalid_field", f"edges[{number}]", "expected a guard among the edges into one node")
        if edge.target in feeders and edge.rule != "any_failed" and not edge.loopback:
            feeders[edge.target].add(edge.source)
    for node_id, action in actions.items():
        if isinstance(action, plans.Merge) and sorted(action.branches) != sorted(feeders[node_id]):
            yield Issue(
                "invalid_field", "nodes", f"expected the branches of {node_id} to be the nodes that feed it"
            )


def _handle_fits(edge: Edge, source: plans.Action) -> bool:
    if not isinstance(source, plans.Conditional) or edge.rule == "any_failed":
        return edge.branches is None
    return bool(edge.branches) and all(-1 <= branch < len(source.whens) for branch in edge.branches or ())
