"""An unwind: what was undone, what is still owed and why, and its audit trail."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Final

from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.run import SMALL_RUN, failure_text, undo_word
from flowkeel.cli.views.words import count, mark, moment, state
from flowkeel.v1.compensation_pb2 import AuditEntry, Compensation, CompensationEntry
from flowkeel.wire.enums import ENTRY_STATE

_MOST_OF_A_STATE: Final = 10


def entry_word(entry: CompensationEntry) -> str:
    word = ENTRY_STATE.word[entry.state]
    return "undone" if word == "completed" else word


def undone_nodes(unwind: Compensation) -> dict[str, str]:
    """A note for each node whose effects were undone, wholly or in part."""
    outcomes: defaultdict[str, list[bool]] = defaultdict(list)
    for entry in unwind.entries:
        outcomes[entry.node_id].append(entry_word(entry) == "undone")
    return {node: "undone" if all(each) else "partly undone" for node, each in outcomes.items() if any(each)}


def unwind_lines(unwind: Compensation, every: bool = False) -> list[Line]:
    status = undo_word(unwind.status)
    every = every or len(unwind.entries) <= SMALL_RUN
    counts: Counter[str] = Counter()
    rows = []
    for entry in unwind.entries:
        word = entry_word(entry)
        counts[word] += 1
        if every or (word != "undone" and counts[word] <= _MOST_OF_A_STATE):
            rows.append(_entry_row(entry, word))
    totals = ", ".join(f"{number:,} {word}" for word, number in counts.items())
    about = f"  plan version {unwind.plan_version}, after {unwind.trigger}, in {unwind.ordering_model} order"
    unlisted = len(unwind.entries) - len(rows)
    return [
        [mark(status), " ", ("Undo", "bold"), " ", state(status), f": {totals}", (about, "dim")],
        *columns(rows, ("", "entry", "node", "inverse", "state", "notes"), "  "),
        *([f"  ({unlisted:,} not listed)"] if unlisted else []),
    ]


def _entry_row(entry: CompensationEntry, word: str) -> list[Span]:
    name = entry.node_id + (f"[{entry.item}]" if entry.HasField("item") else "")
    notes = [
        f"visit {entry.visit + 1}" if entry.visit else "",
        entry.reason,
        "the effect may or may not have happened" if entry.outcome_unknown and word != "undone" else "",
        count(entry.attempts, "attempt") if entry.attempts > 1 else "",
        failure_text(entry.error) if word != "undone" else "",
        "its waiver waits for approval" if entry.interrupt_id and word != "awaiting-approval" else "",
    ]
    inverse = entry.type_id or (entry.child_run_id and f"child {entry.child_run_id}")
    return [
        mark(word),
        str(entry.ordinal),
        (name, "bold"),
        inverse,
        state(word),
        "; ".join(filter(None, notes)),
    ]


def entry_detail_lines(entry: CompensationEntry) -> list[Line]:
    facts = {
        "Inputs": entry.inputs_json,
        "Effect id": entry.effect_id,
        "Undoes effect": entry.forward_effect_id,
    }
    rows: list[list[Span]] = [[(name, "dim"), text] for name, text in facts.items() if text]
    return [f"Entry {entry.ordinal}, {entry.node_id}:", *columns(rows, indent="  ")]


def stuck_entries(unwind: Compensation) -> list[CompensationEntry]:
    return [entry for entry in unwind.entries if entry_word(entry) in ("held", "failed")]


def audit_lines(entries: Iterable[AuditEntry]) -> list[Line]:
    rows: list[list[Span]] = [
        [
            moment(entry.at.ToMilliseconds()),
            entry.principal,
            entry.action,
            state("allowed" if entry.allowed else "refused"),
            entry.resource,
            entry.reason,
            entry.justification,
        ]
        for entry in entries
    ]
    return columns(rows, ("time", "principal", "action", "decision", "resource", "reason", "justification"))
