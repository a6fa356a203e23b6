"""A plan as a table and as a Mermaid flowchart."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.model.plan import Conditional, Node, Plan
from flowkeel.model.wording import count, duration, edge_label, node_kind, reads_without_edge, undo_text

_NOT_PLAIN_IN_MERMAID: Final = re.compile(r"[^A-Za-z0-9 .,_-]")
_MOST_NAMED: Final = 8


def plan_lines(plan: Plan) -> list[Line]:
    nodes = {node.id: node for node in plan.nodes}
    sources: defaultdict[str, list[str]] = defaultdict(list)
    for edge in plan.edges:
        label = edge_label(edge, nodes[edge.source])
        sources[edge.target].append(f"{edge.source} ({label})" if label else edge.source)
    for source, target in reads_without_edge(plan):
        sources[target].append(f"{source} (read)")
    rows: list[list[Span]] = [
        [
            (str(position), "dim"),
            (node_id, "bold"),
            node_kind(nodes[node_id]),
            _some(sources[node_id]),
            undo_text(nodes[node_id]),
            (", ".join(_settings(nodes[node_id])), "dim"),
        ]
        for position, node_id in enumerate(plan.order, 1)
    ]
    size = f"  {count(len(plan.nodes), 'node')}, {count(len(plan.edges), 'edge')}"
    lines: list[Line] = [[(plan.workflow_id, "bold"), (size, "dim")], ""]
    lines += columns(rows, ("#", "node", "type", "after", "undo", "settings"))
    lines += ["", f"Terminals: {_some(list(plan.terminals)) or 'none'}"]
    if any(node.compensation for node in plan.nodes):
        policy = plan.compensation
        lines.append(f"Undone on {', '.join(policy.triggers)}, in {policy.ordering_model} order.")
    lines += [f"Schedule {each.trigger_id}: {each.cron} ({each.timezone})" for each in plan.schedules]
    return lines


def mermaid_lines(plan: Plan) -> list[Line]:
    """Users' text appears only in quoted labels, as entity codes unless it is plainly harmless."""
    nodes = {node.id: node for node in plan.nodes}
    names = {node_id: f"n{position}" for position, node_id in enumerate(plan.order)}
    lines: list[Line] = ["flowchart TD"]
    for node_id, name in names.items():
        node = nodes[node_id]
        undo = undo_text(node)
        label = _label(node_id, node_kind(node), f"undo {undo}" if node.compensation else undo)
        lines.append(f"  {name}{{{label}}}" if isinstance(node.action, Conditional) else f"  {name}[{label}]")
    for edge in plan.edges:
        text = edge_label(edge, nodes[edge.source])
        arrow = "-.->" if edge.loopback or edge.rule == "any_failed" else "-->"
        lines.append(
            f"  {names[edge.source]} {arrow}{f'|{_label(text)}|' if text else ''} {names[edge.target]}"
        )
    lines += [
        f'  {names[source]} -.->|"read"| {names[target]}' for source, target in reads_without_edge(plan)
    ]
    return lines


def _label(*parts: str) -> str:
    escaped = (_NOT_PLAIN_IN_MERMAID.sub(lambda found: f"#{ord(found[0])};", part) for part in parts if part)
    return '"' + "<br>".join(escaped) + '"'


def _settings(node: Node) -> Iterator[str]:
    if node.disabled:
        yield "disabled"
    if node.retry and node.retry.max_attempts > 1:
        yield count(node.retry.max_attempts, "attempt")
    if node.timeout_ms:
        yield f"timeout {duration(node.timeout_ms)}"


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
