"""Every type of record, with its applier."""

from collections.abc import Iterable
from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.appliers import budgets, executions, loops, nodes, run, waits
from flowkeel.engine.compensation import hooks
from flowkeel.engine.forks import reopening
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Applier, Sliced, count, no_change
from flowkeel.model.records import TERMINAL_TYPES, Record


def _shared(ours: Applier) -> Applier:
    """For an event type that an unwind writes too."""

    def apply(state: RunState, record: Record) -> None:
        (hooks.APPLIERS.get(record.type, no_change) if hooks.owns(record) else ours)(state, record)

    return apply


# All that can be applied without a plan.
_PLANLESS: Final[dict[str, Applier]] = {
    "run.started": run.started,
    "run.dead-lettered": run.dead_lettered,
    **dict.fromkeys(TERMINAL_TYPES, run.ended),
    record_types.ADMITTED: run.admitted,
    record_types.STOPPING: run.stopping,
    record_types.SWEPT: run.swept,
    record_types.YIELDED: run.yielded,
    record_types.CONTINUED: run.continued,
    record_types.ENDING: run.ending,
    record_types.FORKED: reopening.forked,
    record_types.RESUME_RESERVED: run.resume_reserved,
    record_types.RESUME_CONFIRMED: run.resume_confirmed,
}

APPLIERS: Final[dict[str, Applier]] = {
    **hooks.APPLIERS,
    **_PLANLESS,
    "run.paused": run.paused,
    "run.resumed": run.resumed,
    "run.dead-lettered": _shared(run.dead_lettered),
    "cap.breached": no_change,
    "replay.diverged": no_change,
    "workflow.loopback-limit": no_change,
    "variable.changed": nodes.variable_changed,
    "node.started": nodes.started,
    "node.retried": executions.retried,
    "node.completed": nodes.completed,
    "node.failed": nodes.failed,
    "node.skipped": nodes.skipped,
    "node.cancelled": nodes.cancelled,
    "node.suspended": no_change,
    "node.resumed": no_change,
    "interrupt.requested": _shared(waits.interrupt_requested),
    "interrupt.resolved": _shared(waits.interrupt_resolved),
    record_types.VOTED: waits.voted,
    record_types.ANSWER_TAKEN: waits.answer_taken,
    record_types.APPROVER_ASKED: no_change,
    record_types.SIGNAL_RECEIVED: waits.signal_received,
    record_types.ITEM_STARTED: nodes.item_started,
    record_types.ITEM_RETRIED: executions.retried,
    record_types.ITEM_COMPLETED: nodes.item_completed,
    record_types.ITEM_FAILED: nodes.item_failed,
    record_types.ITEM_SKIPPED: nodes.item_skipped,
    record_types.ITEM_CANCELLED: nodes.item_cancelled,
    record_types.ECHOED: executions.echoed,
    record_types.LENT: budgets.lent,
    record_types.GRANTS_SENT: budgets.grants_sent,
    record_types.ASKED: budgets.asked,
    record_types.GRANTED: budgets.granted,
    record_types.PARENT_ENDED: run.parent_ended,
    record_types.CHUNK: executions.chunk,
    record_types.REDELIVERED: executions.redelivered,
    record_types.NEVER_DELIVERED: executions.never_delivered,
    record_types.DELAYED: executions.delayed,
    record_types.PARKED: executions.parked,
    record_types.HALTED: executions.halted,
    record_types.LOOP_REPEATED: loops.repeated,
    record_types.LOOP_ENDED: loops.ended,
    record_types.COPIED_FROM: reopening.copied_from,
}


def rebuild(run_id: str, program: Program, records: Iterable[Record]) -> Sliced[RunState]:
    state = RunState(run_id, program)
    for record in records:
        yield 1
        count(state, record)
        if program.trusted:
            APPLIERS[record.type](state, record)
        else:
            _PLANLESS.get(record.type, no_change)(state, record)
    return state
