"""An unwind as the API shows it. Sensitive values are masked."""

from collections.abc import Iterator

from msgspec.structs import replace

from flowkeel.model.unwind import GONE, UNDO_UNKNOWN
from flowkeel.model.values import to_text
from flowkeel.scheduler.core import masking
from flowkeel.scheduler.core.slices import Sliced
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.unwind import approvals, findings, inputs
from flowkeel.scheduler.core.unwind.state import Unwind
from flowkeel.v1 import compensation_pb2, run_pb2
from flowkeel.wire.enums import COMPENSATION_STATUS, EFFECT_STATE, ENTRY_STATE
from flowkeel.wire.errors import failure_message
from flowkeel.wire.times import timestamp


def compensation_message(state: RunState) -> Sliced[compensation_pb2.Compensation]:
    unwind = state.unwind or Unwind()
    # A waiver is raised after the approval of its entry's inverse, so it is the one that shows.
    open_ids = {each.approval.ordinal: each.interrupt_id for each in unwind.open_approvals.values()}
    if unwind.replayed_id:
        open_ids = {}
    message = compensation_pb2.Compensation(
        run_id=state.run_id,
        status=COMPENSATION_STATUS.number[unwind.status],
        plan_version=unwind.plan_version,
        trigger=unwind.trigger,
        ordering_model=state.program.plan.unwind.ordering_model,
        interrupt_id=open_ids.get(None, ""),
    )
    for ordinal in range(len(unwind.entries)):
        yield 2
        message.entries.append(_entry(state, unwind, ordinal, open_ids.get(ordinal, "")))
    for each in unwind.outcomes:
        yield 1
        message.attempts.add(
            ordinal=each.ordinal,
            node_id=unwind.undos[each.ordinal].node_id,
            attempt=each.attempt,
            outcome=each.outcome,
            at=timestamp(each.at_ms),
            reason=each.reason,
        )
    for node_id, count in unwind.kept.items():
        message.kept.add(node_id=node_id, count=count)
    for doubt in findings.doubts(state):
        yield 1
        if doubt.effect_id not in unwind.findings:
            message.unknown_outcomes.add(
                effect_id=doubt.effect_id,
                node_id=doubt.node_id,
                visit=doubt.visit,
                item=doubt.item,
                ordinal=doubt.ordinal,
                of_undo=doubt.of_undo,
            )
    return message


def _entry(
    state: RunState, unwind: Unwind, ordinal: int, interrupt_id: str
) -> compensation_pb2.CompensationEntry:
    entry, undo = unwind.entries[ordinal], unwind.undos[ordinal]
    stands = entry.state not in GONE
    error = unwind.errors.get(ordinal) or (undo.problem if stands else None)
    return compensation_pb2.CompensationEntry(
        ordinal=ordinal,
        node_id=undo.node_id,
        visit=undo.visit,
        item=undo.item,
        type_id=undo.type_id,
        state=ENTRY_STATE.number["running" if entry.state == "waiting" else entry.state],
        reason=entry.reason,
        effect_id=unwind.effect_ids[ordinal],
        forward_effect_id=undo.forward_effect_id,
        child_run_id=undo.child_id,
        inputs_json=to_text(inputs.masked(state, undo)) if undo.type_id and not undo.problem else "",
        attempts=entry.attempts,
        error=None
        if error is None
        else failure_message(replace(error, message=masking.shown(state, error.message))),
        interrupt_id=interrupt_id,
        outcome_unknown=undo.outcome_unknown and entry.state != "dismissed",
        undo_outcome_unknown=stands and (entry.maybe_undone or entry.reason == UNDO_UNKNOWN),
    )


def audit_entries(state: RunState) -> Sliced[list[compensation_pb2.AuditEntry]]:
    entries = []
    for each in state.unwind.audit if state.unwind is not None else ():
        yield 1
        entry = compensation_pb2.AuditEntry(
            at=timestamp(each.at_ms),
            principal=each.principal,
            action=each.action,
            resource=each.resource,
            allowed=each.allowed,
            reason=each.reason,
            justification=each.justification,
        )
        entries.append(entry)
    return entries


def inverse_effects(state: RunState) -> Iterator[run_pb2.GetRunEffectsResponse.Effect]:
    """The effect ledger's rows for inverses. A child's stand in its own ledger, and a replay has none."""
    unwind = state.unwind
    if unwind is None or unwind.replayed_id:
        return
    for each in unwind.deliveries:
        if not (undo := unwind.undos[each.ordinal]).child_id:
            yield run_pb2.GetRunEffectsResponse.Effect(
                effect_id=unwind.effect_ids[each.ordinal],
                node_id=undo.node_id,
                attempt=each.attempt,
                state=EFFECT_STATE.number[each.state],
                at=timestamp(each.at_ms),
                forward_effect_id=undo.forward_effect_id,
            )


def open_interrupts(state: RunState) -> list[run_pb2.Interrupt]:
    unwind = state.unwind
    if unwind is None or unwind.replayed_id:
        return []
    return [
        run_pb2.Interrupt(
            interrupt_id=asked.interrupt_id,
            node_id=approvals.node_of(unwind, asked) or "",
            kind="approval",
            payload_json=to_text(approvals.payload_of(state, unwind, asked)),
            requested_at=timestamp(asked.at_ms),
            compensation=True,
        )
        for asked in unwind.open_approvals.values()
    ]
