"""Every type of record, with its applier."""

from collections.abc import Iterable
from typing import Final

from flowkeel.engine import vocabulary as words
from flowkeel.engine.appliers import budgets, executions, loops, nodes, run, waits
from flowkeel.engine.compensation import hooks
from flowkeel.engine.forks import reopening
from flowkeel.engine.program import Program
from flowkeel.engine.slices import Sliced
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Applier, count, no_change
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
    words.ADMITTED: run.admitted,
    words.STOPPING: run.stopping,
    words.SWEPT: run.swept,
    words.YIELDED: run.yielded,
    words.CONTINUED: run.continued,
    words.ENDING: run.ending,
    words.FORKED: reopening.forked,
    words.RESUME_RESERVED: run.resume_reserved,
    words.RESUME_CONFIRMED: run.resume_confirmed,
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
    words.VOTED: waits.voted,
    words.ANSWER_TAKEN: waits.answer_taken,
    words.APPROVER_ASKED: no_change,
    words.SIGNAL_RECEIVED: waits.signal_received,
    words.ITEM_STARTED: nodes.item_started,
    words.ITEM_RETRIED: executions.retried,
    words.ITEM_COMPLETED: nodes.item_completed,
    words.ITEM_FAILED: nodes.item_failed,
    words.ITEM_SKIPPED: nodes.item_skipped,
    words.ITEM_CANCELLED: nodes.item_cancelled,
    words.ECHOED: executions.echoed,
    words.LENT: budgets.lent,
    words.GRANTS_SENT: budgets.grants_sent,
    words.ASKED: budgets.asked,
    words.GRANTED: budgets.granted,
    words.PARENT_ENDED: run.parent_ended,
    words.CHUNK: executions.chunk,
    words.REDELIVERED: executions.redelivered,
    words.NEVER_DELIVERED: executions.never_delivered,
    words.DELAYED: executions.delayed,
    words.PARKED: executions.parked,
    words.HALTED: executions.halted,
    words.LOOP_REPEATED: loops.repeated,
    words.LOOP_ENDED: loops.ended,
    words.COPIED_FROM: reopening.copied_from,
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
