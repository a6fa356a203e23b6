"""A replay repeats its source's unwind from the record. It decides nothing, and fires no inverse."""

from flowkeel.model.records import PRIVATE, Record
from flowkeel.model.values import Json
from flowkeel.scheduler.core.slices import Sliced
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.core.step import Step
from flowkeel.scheduler.core.unwind.audit import AUDITED
from flowkeel.scheduler.core.unwind.records import owns
from flowkeel.scheduler.core.unwind.rollup import SETTLED
from flowkeel.scheduler.core.unwind.state import unwind_of


def recorded(source: RunState, source_records: list[Record]) -> Json:
    """What a replay keeps of its source's unwind: all of one that is settled, and nothing of another."""
    unwind = source.unwind
    if unwind is None or unwind.status not in SETTLED or unwind.undecided:
        return [source.run_id, []]
    kept = [
        [record.type, record.sequence != PRIVATE, record.node_id, record.payload, record.private]
        for record in source_records
        if owns(record) and record.type != AUDITED
    ]
    return [unwind.replayed_id or source.run_id, kept]


def repeat(step: Step) -> Sliced[None]:
    for record_type, is_event, node_id, payload, private in unwind_of(step.state).recorded:
        yield 2
        if is_event:
            step.emit(record_type, payload, node_id, private)
        else:
            step.note(record_type, private)
