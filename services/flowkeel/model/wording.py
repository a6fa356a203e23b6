"""Counts, times and parts of a plan in words, the same in the terminal and the console."""

from datetime import datetime
from typing import Final

from flowkeel.model.plan import Conditional, Edge, Map, Node, Plan, SubWorkflow
from flowkeel.model.values import to_text

_UNITS: Final = ((86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(ms: int) -> str:
    for size, unit in _UNITS:
        if ms >= size:
            return f"{round(ms / size, 1):g} {unit}"
    return f"{ms} ms"


def elapsed(start: datetime | None, end: datetime | None) -> str:
    return duration(round((end - start).total_seconds() * 1000)) if start and end else ""


def clipped(text: str, most: int = 300) -> str:
    """Says how much is left out, so that a cut number is never taken for a whole one."""
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"


def node_kind(node: Node) -> str:
    match node.action:
        case SubWorkflow(workflow_id=target):
            return f"{node.type_id} {target}"
        case Map(type_id=type_id, workflow_id=workflow_id):
            return f"{node.type_id} {type_id or workflow_id}"
    return node.type_id


def undo_text(node: Node) -> str:
    if node.compensation is None:
        return "irreversible" if node.irreversible else ""
    return node.compensation.type_id + (", with approval" if node.compensation.requires_approval else "")


def edge_label(edge: Edge, source: Node) -> str:
    parts: list[str] = []
    if edge.rule != "all_success":
        parts.append("on error" if edge.rule == "any_failed" else edge.rule)
    if edge.branches and isinstance(source.action, Conditional):
        whens = source.action.whens
        choices = ("default" if index < 0 else clipped(to_text(whens[index]), 40) for index in edge.branches)
        parts.append("when " + " or ".join(choices))
    if edge.condition:
        parts.append(f"if {edge.condition.type}")
    if edge.loopback:
        parts.append(f"loop of up to {edge.loopback.max_iterations}")
    return ", ".join(parts)


def reads_without_edge(plan: Plan) -> list[tuple[str, str]]:
    joined = {(edge.source, edge.target) for edge in plan.edges}
    reads = ((read.node, node.id) for node in plan.nodes for read in node.reads)
    return [pair for pair in reads if pair not in joined]
