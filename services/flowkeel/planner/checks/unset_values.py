"""Refuses a value that cannot be there when it is read, and a variable that is assigned under a typo."""

from collections import defaultdict
from collections.abc import Iterator

from flowkeel.model import core_types
from flowkeel.model.bindings import paths_of
from flowkeel.planner.checks.plan_graph import PlanGraph
from flowkeel.planner.drafting.draft import Draft
from flowkeel.planner.report import Place, quoted


def check_unset_values(draft: Draft, graph: PlanGraph) -> None:
    if draft.variables and draft.assigned.difference(draft.variables):
        _check_undeclared_variables(draft, graph)
    if any(node.compensation for node in draft.plan.nodes):
        _check_undo_mappings(draft, graph)


def _assignments(draft: Draft) -> Iterator[tuple[str, str, Place]]:
    """Each variable that a node assigns, with that node and the place."""
    for node in draft.nodes.values():
        for name in node.call.output_mapping if node.call else ():
            yield name, node.id, (*node.place, "config", "outputMapping", name)
        if node.call and node.type_id == core_types.SET_VARIABLE:
            yield from ((name, node.id, argument.place) for name, argument in node.call.inputs.items())


def _check_undeclared_variables(draft: Draft, graph: PlanGraph) -> None:
    """No input can supply one of these, so it has a value only after a node has assigned it."""
    report = draft.report
    reads = [use for use in draft.uses if use.path.root == "vars" and use.path.steps]
    read = {use.path.steps[0] for use in reads}
    declared_and_read = [name for name in draft.variables if name in read]
    assigners: dict[str, int] = defaultdict(int)
    for name, node_id, place in _assignments(draft):
        if name not in draft.variables:
            assigners[name] |= 1 << graph.rank[node_id]
            if name not in read and (hint := report.suggest(name, declared_and_read)):
                reason = f"{quoted(name)} is neither declared nor read"
                report.ignored(place, reason, f"{hint} If not, declare it")

    before = graph.along(draft.plan.edges, optional_reads=True).before
    earlier = {node.id: before[rank] & ~(1 << rank) for rank, node in enumerate(graph.nodes)}
    for body in (edge.loopback.body for edge in draft.plan.edges if edge.loopback):
        members = graph.bits(body)
        earlier.update((node_id, earlier[node_id] | members) for node_id in body)
    for use in reads:
        name, (section, number, *_) = str(use.path.steps[0]), use.place
        if name in assigners and section == "nodes" and not use.path.optional:
            reader = draft.definition.nodes[int(number)].id
            if not assigners[name] & earlier[reader]:
                message = f"{reader} may read {quoted(name)} before any node has assigned it"
                hint = f"lead {graph.first(assigners[name])} to {reader}, or declare it with a defaultValue"
                report.refuse_new("dangling_ref", use.place, message, hint)


def _check_undo_mappings(draft: Draft, graph: PlanGraph) -> None:
    taken, passed_over = _branches_above(graph)
    for node in draft.plan.nodes:
        for name, binding in node.compensation.inputs.items() if node.compensation else ():
            place = (*draft.nodes[node.id].place, "compensation", "inputMapping", name)
            for other in {str(path.steps[0]) for path in paths_of(binding) if path.root == "outputs"}:
                if other == node.id and node.compensate_unknown:
                    message = (
                        f"{other} has no outputs when its outcome is unknown, so this undo could not run"
                    )
                    hint = "find the effect by forward_effect_id, or take out onUnknownOutcome: compensate"
                    draft.report.refuse_new("invalid_compensation", place, message, hint)
                elif taken.get(other, 0) & passed_over.get(node.id, 0):
                    message = f"{other} and {node.id} are on different branches, so this undo could never run"
                    hint = f"read {node.id}, or a node before it"
                    draft.report.refuse_new("invalid_compensation", place, message, hint)


def _branches_above(graph: PlanGraph) -> tuple[dict[str, int], dict[str, int]]:
    """For each node, the conditionals' edges that were taken, and those that were not, whenever it runs."""
    taken: dict[str, int] = {}
    passed_over: dict[str, int] = {}
    count = 0
    for node in graph.nodes:
        edges = [edge for edge in graph.edges_from[node.id] if not edge.loopback]
        targets = dict.fromkeys(edge.target for edge in edges if edge.branches)
        bits = {target: 1 << number for number, target in enumerate(targets, count)}
        count, every = count + len(bits), sum(bits.values())
        for edge in edges:
            own = bits[edge.target] if edge.branches else 0
            for above, added in (taken, own), (passed_over, own and every - own):
                # These two rules let a node run although the edge into it is dead.
                known = 0 if edge.rule in ("none_failed", "all_complete") else above.get(node.id, 0) | added
                above[edge.target] = above.get(edge.target, known) & known
    return taken, passed_over
