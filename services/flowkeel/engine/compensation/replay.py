"""A replay repeats its source's compensation from the record. It decides nothing, and runs no undo."""

from flowkeel.engine.compensation.audit import AUDITED
from flowkeel.engine.compensation.events import SETTLED
from flowkeel.engine.compensation.records import owns
from flowkeel.engine.compensation.state import compensation_of
from flowkeel.engine.state import RunState
from flowkeel.engine.step import Sliced, Step
from flowkeel.model.records import PRIVATE, Record
from flowkeel.model.values import Json


def recorded(source: RunState, source_records: list[Record]) -> Json:
    """What a replay keeps of its source's compensation: all of it if it is settled, or else nothing."""
    compensation = source.compensation
    if compensation is None or compensation.status not in SETTLED or compensation.undecided:
        return [source.run_id, []]
    kept = [
        [record.type, record.sequence != PRIVATE, record.node_id, record.payload, record.private]
        for record in source_records
        if owns(record) and record.type != AUDITED
    ]
    return [compensation.replayed_id or source.run_id, kept]


def repeat(step: Step) -> Sliced[None]:
    for record_type, is_event, node_id, payload, private in compensation_of(step.state).recorded:
        yield 2
        if is_event:
            step.emit(record_type, payload, node_id, private)
        else:
            step.note(record_type, private)
