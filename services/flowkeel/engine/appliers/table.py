"""Gathers the applier of every type of record, and rebuilds a run from its log with them."""

from collections.abc import Iterable
from typing import Final

from flowkeel.engine import record_types
from flowkeel.engine.compensation import hooks
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.engine.step import OWN_APPLIERS, PLANLESS_APPLIERS, Applier, Sliced, count, no_change
from flowkeel.model.records import Record

# isort: split
# Importing a module registers its behaviours, handlers and appliers.
from flowkeel.engine.appliers import nodes  # noqa: F401
from flowkeel.engine.forks import reopening  # noqa: F401
from flowkeel.engine.lifecycle import advance, controls, start  # noqa: F401
from flowkeel.engine.nodes import (  # noqa: F401
    basic,
    child_workflow,
    conditional,
    delay,
    gate_answers,
    gate_signals,
    map,
    merge,
    task,
)

_ONLY_INFORM: Final = (
    "cap.breached",
    "replay.diverged",
    "workflow.loopback-limit",
    "node.suspended",
    "node.resumed",
    record_types.APPROVER_ASKED,
)
_COMPENSATION_WRITES_TOO: Final = ("run.dead-lettered", "interrupt.requested", "interrupt.resolved")


def _shared(ours: Applier) -> Applier:
    def apply(state: RunState, record: Record) -> None:
        (hooks.APPLIERS.get(record.type, no_change) if hooks.owns(record) else ours)(state, record)

    return apply


APPLIERS: Final = hooks.APPLIERS | dict.fromkeys(_ONLY_INFORM, no_change) | PLANLESS_APPLIERS | OWN_APPLIERS
APPLIERS.update({name: _shared(APPLIERS[name]) for name in _COMPENSATION_WRITES_TOO})


def rebuild(run_id: str, program: Program, records: Iterable[Record]) -> Sliced[RunState]:
    state = RunState(run_id, program)
    for record in records:
        yield 1
        count(state, record)
        if program.trusted:
            APPLIERS[record.type](state, record)
        else:
            PLANLESS_APPLIERS.get(record.type, no_change)(state, record)
    return state
