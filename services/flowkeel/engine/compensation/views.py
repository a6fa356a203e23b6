"""A compensation as the API shows it. Sensitive values are masked."""

from collections.abc import Iterator

from msgspec.structs import replace

from flowkeel.engine.compensation import approvals, inputs, unknown_outcomes
from flowkeel.engine.compensation.state import NO_COMPENSATION, CompensationState
from flowkeel.engine.secrets import masking
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Sliced
from flowkeel.model.compensation import GONE, UNDO_UNKNOWN
from flowkeel.model.values import to_text
from flowkeel.v1 import compensation_pb2, run_pb2
from flowkeel.wire.enums import COMPENSATION_STATUS, EFFECT_STATE, ENTRY_STATE
from flowkeel.wire.errors import failure_message
from flowkeel.wire.timestamps import timestamp


def compensation_message(state: RunState) -> Sliced[compensation_pb2.Compensation]:
    compensation = state.compensation or NO_COMPENSATION
    # A waiver is raised after the approval of its entry's undo, so it is the one that shows.
    open_ids = {each.approval.ordinal: each.interrupt_id for each in compensation.open_approvals.values()}
    if compensation.replayed_id:
        open_ids = {}
    message = compensation_pb2.Compensation(
        run_id=state.run_id,
        status=COMPENSATION_STATUS.number[compensation.status],
        plan_version=compensation.plan_version,
        trigger=compensation.trigger,
        ordering_model=state.program.plan.compensation.ordering_model,
        interrupt_id=open_ids.get(None, ""),
    )
    for ordinal in range(len(compensation.entries)):
        yield 2
        message.entries.append(_entry(state, compensation, ordinal, open_ids.get(ordinal, "")))
    for each in compensation.outcomes:
        yield 1
        message.attempts.add(
            ordinal=each.ordinal,
            node_id=compensation.undos[each.ordinal].node_id,
            attempt=each.attempt,
            outcome=each.outcome,
            at=timestamp(each.at_ms),
            reason=each.reason,
        )
    for node_id, count in compensation.kept.items():
        message.kept.add(node_id=node_id, count=count)
    for doubt in unknown_outcomes.doubts(state):
        yield 1
        if doubt.effect_id not in compensation.findings:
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
    state: RunState, compensation: CompensationState, ordinal: int, interrupt_id: str
) -> compensation_pb2.CompensationEntry:
    entry, undo = compensation.entries[ordinal], compensation.undos[ordinal]
    stands = entry.state not in GONE
    error = compensation.errors.get(ordinal) or (undo.problem if stands else None)
    return compensation_pb2.CompensationEntry(
        ordinal=ordinal,
        node_id=undo.node_id,
        visit=undo.visit,
        item=undo.item,
        type_id=undo.type_id,
        state=ENTRY_STATE.number["running" if entry.state == "waiting" else entry.state],
        reason=entry.reason,
        effect_id=compensation.effect_ids[ordinal],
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
    for each in state.compensation.audit if state.compensation is not None else ():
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


def compensation_effects(state: RunState) -> Iterator[run_pb2.GetRunEffectsResponse.Effect]:
    """The effect ledger's rows for undos. A child's stand in its own ledger, and a replay has none."""
    compensation = state.compensation
    if compensation is None or compensation.replayed_id:
        return
    for each in compensation.deliveries:
        if not (undo := compensation.undos[each.ordinal]).child_id:
            yield run_pb2.GetRunEffectsResponse.Effect(
                effect_id=compensation.effect_ids[each.ordinal],
                node_id=undo.node_id,
                attempt=each.attempt,
                state=EFFECT_STATE.number[each.state],
                at=timestamp(each.at_ms),
                forward_effect_id=undo.forward_effect_id,
            )


def open_interrupts(state: RunState) -> list[run_pb2.Interrupt]:
    compensation = state.compensation
    if compensation is None or compensation.replayed_id:
        return []
    return [
        run_pb2.Interrupt(
            interrupt_id=asked.interrupt_id,
            node_id=approvals.node_of(compensation, asked) or "",
            kind="approval",
            payload_json=to_text(approvals.payload_of(state, compensation, asked)),
            requested_at=timestamp(asked.at_ms),
            compensation=True,
        )
        for asked in compensation.open_approvals.values()
    ]
