"""A run as it stands: each node and why, and how the run ended."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.words import facts, mark, moment, state, value_text
from flowkeel.model.values import to_text
from flowkeel.model.wording import clipped, count, elapsed
from flowkeel.sdk import Failure, NodeState, Run, RunResult, RunSummary

SMALL_RUN: Final = 60  # more nodes, or compensation entries, than this are summarised
MOST_OF_A_STATE: Final = 10
_STATE_ORDER: Final = (
    *("completed", "undone", "undoing", "failed", "cancelled", "skipped"),
    *("running", "retrying", "waiting", "pending"),
)
_LONGEST_REASON: Final = 600
LONGEST_OUTPUTS: Final = 2000


def failure_text(error: Failure | None) -> str:
    return clipped(f"{error.code}: {error.message}", _LONGEST_REASON) if error else ""


def summary_lines(runs: Iterable[RunSummary], indent: str = "") -> list[Line]:
    rows: list[list[Span]] = [
        [
            run.run_id,
            run.workflow_id,
            state(run.status),
            state(run.compensation_status) if run.compensation_status != "none" else "",
            moment(run.created_at),
            (", ".join(run.attention), "yellow"),
            clipped(", ".join(run.tags), 60),
        ]
        for run in runs
    ]
    return columns(rows, ("run", "workflow", "status", "undo", "created", "attention", "tags"), indent)


def heading(run: RunSummary) -> Line:
    took = f" after {elapsed(run.created_at, run.ended_at)}" if run.ended_at else ""
    return [
        mark(run.status),
        " ",
        (run.workflow_id, "bold"),
        " ",
        state(run.status),
        took,
        (f"  {run.run_id}", "dim"),
    ]


def fact_lines(run: Run) -> list[Line]:
    summary = run.summary
    named = {
        "Started": moment(summary.created_at) + (f" by {run.principal}" if run.principal else ""),
        "Inputs": clipped(value_text(run.inputs)),
        "Variables": clipped(value_text(run.variables)) if run.variables != run.inputs else "",
        "Tags": ", ".join(summary.tags),
        "Parent": summary.parent_run_id,
        "Forked from": summary.source_run_id,
    }
    return facts(named, "  ")


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[word]:,} {word}" for word in _STATE_ORDER if counts[word])


def node_lines(nodes: Sequence[NodeState], undone: dict[str, str], every: bool) -> list[Line]:
    """A large run shows only the first few nodes of each state that needs explaining."""
    every = every or len(nodes) <= SMALL_RUN
    counts: Counter[str] = Counter()
    rows = []
    for node in nodes:
        counts[node.status] += 1
        if every or (node.status != "completed" and counts[node.status] <= MOST_OF_A_STATE):
            rows.append(_node_row(node, undone.get(node.node_id, "")))
    total = f"{count(len(nodes), 'node')}: {tally(counts)}"
    if len(rows) < len(nodes):
        total += f" ({len(nodes) - len(rows):,} not listed)"
    return [*columns(rows, indent="  "), [(f"  {total}", "dim")]]


def _node_row(node: NodeState, undone: str) -> list[Span]:
    reason = clipped(node.reason or "", _LONGEST_REASON)
    notes = [undone, reason or (failure_text(node.error) if node.status != "completed" else "")]
    if node.items and "item" not in reason:
        notes.append(f"{node.items_settled:,} of {count(node.items, 'item')}")
    if not node.items and node.attempts > 1 and "attempt" not in reason:
        notes.append(count(node.attempts, "attempt"))
    if node.visit:
        notes.append(f"visit {node.visit + 1}")
    if len(node.child_run_ids) == 1 and node.child_run_ids[0] not in reason:
        notes.append(f"child {node.child_run_ids[0]}")
    took = elapsed(node.started_at, node.ended_at)
    name = (node.node_id, "bold")
    return [mark(node.status), name, state(node.status), (took, "dim"), "; ".join(filter(None, notes))]


def wait_lines(run: Run, command: Callable[..., str]) -> list[Line]:
    rows: list[list[Span]] = [
        [
            (wait.waits_for, "yellow"),
            (wait.node_id or "", "bold"),
            clipped(wait.reason, _LONGEST_REASON) + (f", until {moment(wait.until)}" if wait.until else ""),
        ]
        for wait in run.waits
    ]
    lines: list[Line] = ["", [("Waits for", "bold")], *columns(rows, indent="  ")] if rows else []
    if "set-aside" in run.summary.attention or not (run.nodes or run.result or run.termination):
        lines += [
            "",
            "It is tried again every minute. To try now, or to end it and undo nothing:",
            f"  {command('runs', 'retry', run.run_id)}",
            f"  {command('runs', 'cancel', run.run_id, '--keep-effects')}",
        ]
    return lines


def node_detail_lines(node: NodeState) -> list[Line]:
    named = {
        "Type": node.type_id,
        "Inputs": value_text(node.inputs),
        "Outputs": value_text(node.outputs),
        "Error": f"{node.error.code}: {node.error.message}" if node.error else "",
        "Details": value_text(node.error.details) if node.error else "",
        "Children": " ".join(node.child_run_ids),
    }
    return [*columns([_node_row(node, "")], indent="  "), *facts(named, "     ")]


def result_lines(result: RunResult, whole: bool = False) -> list[Line]:
    lines: list[Line] = []
    if result.error:
        where = f" at {result.failed_node_id}" if result.failed_node_id else ""
        lines.append([(f"Failed{where}", "bold red"), f": {failure_text(result.error)}"])
    if result.skipped_terminals:
        names = clipped(", ".join(result.skipped_terminals))
        lines.append([("Every terminal node was skipped", "yellow"), f": {names}"])
    if result.status == "completed":
        outputs = to_text(result.outputs)
        lines.append([("Outputs", "bold"), f": {outputs if whole else clipped(outputs, LONGEST_OUTPUTS)}"])
    return lines
