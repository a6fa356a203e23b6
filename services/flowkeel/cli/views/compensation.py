"""A run's compensation: what was undone, what is still owed and why, and its audit trail."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.run import MOST_OF_A_STATE, SMALL_RUN, failure_text
from flowkeel.cli.views.words import facts, mark, moment, state, value_text
from flowkeel.model.wording import count
from flowkeel.sdk import AuditEntry, Compensation, CompensationEntry, UnknownOutcome


def entry_word(entry: CompensationEntry) -> str:
    return {"completed": "undone", "running": "undoing"}.get(entry.state, entry.state)


def undone_nodes(compensation: Compensation) -> dict[str, str]:
    """A note for each node whose effects were undone or kept, wholly or in part."""
    outcomes: defaultdict[str, list[bool]] = defaultdict(list)
    for entry in compensation.entries:
        outcomes[entry.node_id].append(entry.state == "completed")
    notes = {node: "undone" if all(each) else "partly undone" for node, each in outcomes.items() if any(each)}
    notes |= {
        entry.node_id: "may have been undone" for entry in compensation.entries if entry.undo_outcome_unknown
    }
    for each in compensation.kept:
        rest = f", the rest {notes[each.node_id]}" if each.node_id in notes else ""
        notes[each.node_id] = f"{count(each.count, 'effect')} kept{rest}"
    return notes


def compensation_lines(compensation: Compensation, every: bool = False) -> list[Line]:
    plan = (
        _plan_lines(compensation, every)
        if compensation.status != "none"
        else ["No undo has been planned for this run."]
    )
    listed = compensation.kept if every else compensation.kept[:MOST_OF_A_STATE]
    kept = ", ".join(f"{each.node_id} ({each.count:,})" for each in listed)
    more = (
        f" and {len(compensation.kept) - len(listed):,} more" if len(listed) < len(compensation.kept) else ""
    )
    return [*plan, f"  Kept for good: {kept}{more}"] if kept else [*plan]


def unknown_outcome_text(outcome: UnknownOutcome) -> str:
    name = outcome.node_id + ("" if outcome.item is None else f"[{outcome.item}]")
    what = f"The undo of {name}" if outcome.of_undo else f"The effect of {name}"
    return f"{what} may or may not have happened. Look for {outcome.effect_id} downstream, then say which:"


def _plan_lines(compensation: Compensation, every: bool) -> list[Line]:
    every = every or len(compensation.entries) <= SMALL_RUN
    counts: Counter[str] = Counter()
    rows = []
    for entry in compensation.entries:
        word = entry_word(entry)
        counts[word] += 1
        if every or (word != "undone" and counts[word] <= MOST_OF_A_STATE):
            rows.append(_entry_row(entry, word))
    totals = ", ".join(f"{number:,} {word}" for word, number in counts.items())
    about = f"  ({compensation.trigger}, plan version {compensation.plan_version})"
    unlisted = len(compensation.entries) - len(rows)
    return [
        [
            mark(compensation.status),
            " ",
            ("Undo", "bold"),
            " ",
            state(compensation.status),
            f": {totals}",
            (about, "dim"),
        ],
        *columns(rows, ("", "entry", "node", "undone by", "state", "notes"), "  "),
        *([f"  ({unlisted:,} not listed)"] if unlisted else []),
    ]


def _entry_row(entry: CompensationEntry, word: str) -> list[Span]:
    name = entry.node_id + ("" if entry.item is None else f"[{entry.item}]")
    is_unknown = entry.outcome_unknown and word != "undone"
    notes = [
        f"visit {entry.visit + 1}" if entry.visit else "",
        entry.reason,
        "the effect may or may not have happened" if is_unknown else "",
        "the undo may or may not have happened" if entry.undo_outcome_unknown else "",
        count(entry.attempts, "attempt") if entry.attempts > 1 else "",
        failure_text(entry.error) if word != "undone" else "",
        "its waiver waits for approval" if entry.interrupt_id and word != "awaiting-approval" else "",
    ]
    undone_by = f"child {entry.child_run_id}" if entry.child_run_id else entry.type_id or ""
    return [
        mark(word),
        str(entry.ordinal),
        (name, "bold"),
        undone_by,
        state(word),
        "; ".join(filter(None, notes)),
    ]


def entry_detail_lines(entry: CompensationEntry) -> list[Line]:
    named = {
        "Inputs": value_text(entry.inputs),
        "Effect id": entry.effect_id,
        "Undoes": entry.forward_effect_id,
    }
    return [[(f"Entry {entry.ordinal}: {entry.node_id}", "bold")], *facts(named, "  ")]


def stuck_entries(compensation: Compensation) -> list[CompensationEntry]:
    return [entry for entry in compensation.entries if entry.state in ("held", "failed")]


def audit_lines(entries: Iterable[AuditEntry]) -> list[Line]:
    rows: list[list[Span]] = [
        [
            moment(entry.at),
            entry.principal,
            entry.action,
            state("allowed" if entry.allowed else "refused"),
            entry.resource,
            entry.reason or "",
            entry.justification or "",
        ]
        for entry in entries
    ]
    return columns(rows, ("time", "principal", "action", "decision", "resource", "reason", "justification"))
