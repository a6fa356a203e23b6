"""A run as it stands: each node and why, what it waits for, and how it ended."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.words import clipped, count, duration, mark, moment, state
from flowkeel.model.values import JsonObject, decode, to_text
from flowkeel.v1 import common_pb2, run_pb2
from flowkeel.wire.enums import ATTENTION, COMPENSATION_STATUS, NODE_STATUS, RUN_STATUS

SMALL_RUN: Final = 60  # a run with more nodes is summarised
_MOST_OF_A_STATE: Final = 10
_STATE_ORDER: Final = (
    "completed",
    "failed",
    "cancelled",
    "skipped",
    "running",
    "waiting",
    "retrying",
    "pending",
)


def failure_text(error: common_pb2.Error) -> str:
    return clipped(f"{error.code}: {error.message}", 600) if error.code else ""


def undo_word(status: int) -> str:
    word = COMPENSATION_STATUS.word.get(status, "none")
    return "" if word == "none" else word


def summary_lines(runs: Iterable[run_pb2.RunSummary], indent: str = "") -> list[Line]:
    rows: list[list[Span]] = [
        [
            run.run_id,
            run.workflow_id,
            state(RUN_STATUS.word[run.status]),
            state(undo_word(run.compensation_status)),
            moment(run.created_at.ToMilliseconds()),
            (", ".join(ATTENTION.word[each] for each in run.attention), "yellow"),
            clipped(", ".join(run.tags), 60),
        ]
        for run in runs
    ]
    return columns(rows, ("run", "workflow", "status", "undo", "created", "attention", "tags"), indent)


def heading(summary: run_pb2.RunSummary) -> Line:
    status = RUN_STATUS.word[summary.status]
    line: list[Span] = [mark(status), " ", (summary.workflow_id, "bold"), " ", state(status)]
    if summary.HasField("ended_at"):
        line.append(
            f" after {duration(summary.ended_at.ToMilliseconds() - summary.created_at.ToMilliseconds())}"
        )
    return [*line, (f"  {summary.run_id}", "dim")]


def fact_lines(run: run_pb2.Run) -> list[Line]:
    summary = run.summary
    by = f" by {run.principal}" if run.principal else ""
    facts = {
        "Started": moment(summary.created_at.ToMilliseconds()) + by,
        "Inputs": clipped(run.inputs_json),
        "Variables": clipped(run.variables_json) if run.variables_json != run.inputs_json else "",
        "Tags": ", ".join(summary.tags),
        "Parent": summary.parent_run_id,
        "Forked from": summary.source_run_id,
    }
    return columns(
        ([(name, "dim"), text] for name, text in facts.items() if text not in ("", "{}")), indent="  "
    )


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[word]:,} {word}" for word in _STATE_ORDER if counts[word])


def node_lines(nodes: Sequence[run_pb2.NodeState], undone: dict[str, str], every: bool) -> list[Line]:
    """A large run shows only the first few nodes of each state that needs explaining."""
    every = every or len(nodes) <= SMALL_RUN
    counts: Counter[str] = Counter()
    rows = []
    for node in nodes:
        word = NODE_STATUS.word[node.status]
        counts[word] += 1
        if every or (word != "completed" and counts[word] <= _MOST_OF_A_STATE):
            rows.append(_node_row(node, word, undone.get(node.node_id, "")))
    total = f"{count(len(nodes), 'node')}: {tally(counts)}"
    if len(rows) < len(nodes):
        total += f" ({len(nodes) - len(rows):,} not listed)"
    return [*columns(rows, indent="  "), [(f"  {total}", "dim")]]


def _node_row(node: run_pb2.NodeState, word: str, undone: str) -> list[Span]:
    took = ""
    if node.HasField("started_at") and node.HasField("ended_at"):
        took = duration(node.ended_at.ToMilliseconds() - node.started_at.ToMilliseconds())
    notes = [undone, clipped(node.reason, 600) or (failure_text(node.error) if word != "completed" else "")]
    if node.items:
        notes.append(f"{node.items_settled:,} of {count(node.items, 'item')}")
    if node.attempts > 1 and not node.items:
        notes.append(count(node.attempts, "attempt"))
    if node.visit:
        notes.append(f"visit {node.visit + 1}")
    if len(node.child_run_ids) == 1 and node.child_run_ids[0] not in node.reason:
        notes.append(f"child {node.child_run_ids[0]}")
    return [mark(word), (node.node_id, "bold"), state(word), (took, "dim"), "; ".join(filter(None, notes))]


def node_detail_lines(node: run_pb2.NodeState) -> list[Line]:
    facts = {
        "Type": node.type_id,
        "Inputs": node.inputs_json,
        "Outputs": node.outputs_json,
        "Error": f"{node.error.code}: {node.error.message}" if node.error.code else "",
        "Details": node.error.details_json,
        "Children": " ".join(node.child_run_ids),
    }
    row = _node_row(node, NODE_STATUS.word[node.status], "")
    rows: list[list[Span]] = [[(name, "dim"), text] for name, text in facts.items() if text]
    return [*columns([row], indent="  "), *columns(rows, indent="    ")]


def result_lines(result: run_pb2.RunResult, most: int) -> list[Line]:
    lines: list[Line] = []
    if result.error.code:
        where = f" at {result.failed_node_id}" if result.failed_node_id else ""
        lines.append([(f"Failed{where}", "bold red"), f": {failure_text(result.error)}"])
    if result.skipped_terminals:
        names = clipped(", ".join(result.skipped_terminals))
        lines.append([("Every terminal node was skipped", "yellow"), f": {names}"])
    if result.status == common_pb2.RUN_STATUS_COMPLETED:
        lines.append([("Outputs", "bold"), f": {clipped(result.outputs_json or '{}', most)}"])
    return lines


def interrupt_data(interrupt: run_pb2.Interrupt) -> JsonObject:
    data = decode(interrupt.payload_json).get("data")
    return data if isinstance(data, dict) else {}


def question_text(interrupt: run_pb2.Interrupt) -> str:
    data = interrupt_data(interrupt)
    match interrupt.kind:
        case "approval":
            text = f"approval: {data.get('title', '')}"
            if data.get("requiredApprovals", 1) != 1:
                text += f" ({data['requiredApprovals']} approvals needed)"
            if data.get("approversList"):
                text += f" (from {', '.join(map(str, data['approversList']))})"
        case "clarification":
            asked = (f"{each.get('id')}: {each.get('question')}" for each in data.get("questions", ()))
            text = "answers: " + "; ".join(asked)
        case "external-event":
            text = f"the event {data.get('eventType')}"
        case _:
            text = f"an answer to {data.get('customKind', interrupt.kind)}"
    return f"{'The undo of ' if interrupt.compensation else ''}{interrupt.node_id} waits for {clipped(text)}"


def answering_words(run_id: str, interrupt: run_pb2.Interrupt) -> list[str]:
    """The arguments of the command that answers it."""
    if interrupt.kind == "external-event":
        data = interrupt_data(interrupt)
        payload = ["--payload", to_text(data["correlation"])] if data.get("correlation") else []
        return ["runs", "signal", run_id, str(data.get("eventType")), *payload]
    named = [run_id, "--interrupt", interrupt.interrupt_id]
    if interrupt.kind == "approval":
        return ["compensation" if interrupt.compensation else "runs", "approve", *named]
    blank = {each.get("id"): "..." for each in interrupt_data(interrupt).get("questions", ())}
    return ["runs", "resolve", *named, "--value", to_text({"answers": blank} if blank else {})]
