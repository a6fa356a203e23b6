"""A replay, from its fork point to its end, in one step.

The engine decides everything. Whatever would wait on the world (a task, a child, a gate, a
delay) is given its recorded outcome, in the order in which the source got them, and no effect leaves.
"""

from collections import deque
from heapq import heappop, heappush
from typing import Any, Final

from flowkeel.engine import record_types
from flowkeel.engine.appliers.executions import real_outputs
from flowkeel.engine.appliers.table import APPLIERS
from flowkeel.engine.compensation import hooks
from flowkeel.engine.executions import outcomes
from flowkeel.engine.lifecycle import ending
from flowkeel.engine.lifecycle.advance import advance
from flowkeel.engine.state import RUNNING, Execution
from flowkeel.engine.step import Sliced, Step
from flowkeel.model.errors import Failure
from flowkeel.model.records import PRIVATE, TERMINAL_TYPES, Record, event_id
from flowkeel.model.values import JsonObject, json_equal

Key = tuple[str, int, int | None]  # node, visit, item

_STARTS: Final = frozenset({"node.started", record_types.ITEM_STARTED})
_COMPLETIONS: Final = frozenset({"node.completed", record_types.ITEM_COMPLETED})
_FAILURES: Final = frozenset({"node.failed", record_types.ITEM_FAILED})
_CANCELLATIONS: Final = frozenset({"node.cancelled", record_types.ITEM_CANCELLED})
_FED: Final = {
    *_STARTS,
    *_COMPLETIONS,
    *_FAILURES,
    *_CANCELLATIONS,
    "node.retried",
    "node.resumed",
    "interrupt.resolved",
    "variable.changed",
    record_types.ITEM_RETRIED,
    record_types.CHUNK,
    record_types.REDELIVERED,
    record_types.PARKED,
    record_types.WITHDRAWN,
    record_types.ECHOED,
    record_types.VOTED,
    record_types.APPROVER_ASKED,
}
_COMPARED: Final = TERMINAL_TYPES | {"node.completed", "node.failed", "node.skipped", "node.cancelled"}
_RECORDS_IN_A_SLICE: Final = 32
_COST_OF_A_SLICE: Final = 128  # a record that is decided costs more than one that is applied
_WHOLE_RUN: Final[Key] = ("", 0, None)


def _key(node_id: str | None, payload: JsonObject) -> Key:
    return node_id or "", payload.get("x-visit", 0), payload.get("item")


class _Recording:
    """What the source's log says of each execution. If it ran twice, as in a fork, the later one stands."""

    def __init__(self) -> None:
        self.scripts: dict[Key, deque[tuple[int, Record]]] = {}  # from `cut` on, each with its place
        self.outcomes: dict[Key, Record] = {}

    def read(self, records: list[Record], cut: int) -> Sliced[None]:
        visits: dict[str, int] = {}
        for place, record in enumerate(records):
            yield 1
            if hooks.owns(record):
                continue
            key = _key(record.node_id, record.payload)
            if record.type in (record_types.PARKED, record_types.WITHDRAWN, record_types.ECHOED):
                key = (key[0], visits[key[0]], record.private["item"])
            if record.type in _STARTS and not record.payload["attempt"]:
                visits[key[0]], self.scripts[key] = key[1], deque()
                self.outcomes.pop(key, None)
            elif record.type in _FED and place >= cut:
                self.scripts[key].append((place, record))
            if record.type in _COMPARED:
                self.outcomes[key] = record


class _ReplayStep(Step):
    """Notes each execution as it opens, and says so before any outcome that differs from the source's."""

    __slots__ = ("opened", "recording", "source_id", "unrecorded", "unseen", "yield_at")

    def __init__(self, step: Step, source_id: str, recording: _Recording) -> None:
        super().__init__(step.state, step.now_ms, APPLIERS)
        self.records = step.records
        self.source_id = source_id
        self.yield_at = 0
        self.recording = recording
        self.opened: list[tuple[int, Key]] = []  # a heap, by the place of each one's next record
        self.unrecorded: deque[Key] = deque()
        copied = {_key(each.node_id, each.payload) for each in step.records if each.type in _COMPARED}
        self.unseen = {key: record for key, record in recording.outcomes.items() if key not in copied}

    def emit(self, type: str, payload: JsonObject, node_id: str | None = None, private: Any = None) -> None:
        key = _key(node_id, payload)
        if type in _COMPARED:
            self._compare(key, type, payload)
        elif type in _STARTS and not payload["attempt"]:
            self.expect(key)
        super().emit(type, payload, node_id, private)

    def expect(self, key: Key) -> None:
        if script := self.recording.scripts.get(key):
            heappush(self.opened, (script[0][0], key))
        else:
            self.unrecorded.append(key)

    def is_full(self) -> bool:
        return len(self.records) >= self.yield_at

    def advance(self) -> Sliced[None]:
        """All that the run can do now, with a pause for other runs after each slice."""
        while True:
            self.yield_at = len(self.records) + _RECORDS_IN_A_SLICE
            advance(self)
            self.effects.clear()
            if not self.state.has_unfinished_step():
                return
            yield _COST_OF_A_SLICE

    def _compare(self, key: Key, type: str, payload: JsonObject) -> None:
        self.unseen.pop(key, None)
        if key == _WHOLE_RUN and self.unseen:
            missed = next(iter(self.unseen.values()))
            self._diverge("missing", missed.type, missed)
        original = self.recording.outcomes.get(key)
        if original is None:
            self._diverge("extra", type, None)
        elif original.type != type:
            self._diverge("type-mismatch", type, original)
        elif not all(
            json_equal(original.real_payload().get(name), payload.get(name)) for name in ("outputs", "error")
        ):
            self._diverge("output", type, original)

    def _diverge(self, kind: str, type: str, original: Record | None) -> None:
        sequence = self.state.next_sequence if original is None else original.sequence
        payload = {
            "sourceRunId": self.source_id,
            "atSequence": sequence,
            "divergenceKind": kind,
            "divergencePoint": type,
        }
        if original is not None:
            payload["originalEventId"] = event_id(self.source_id, sequence)
        super().emit("replay.diverged", payload)


def clean_cut(records: list[Record], cut: int) -> int:
    """The first place from `cut` on where no node is half way through starting or settling."""
    node_id = records[cut - 1].node_id
    for place in range(cut, len(records)):
        record = records[place]
        goes_on = node_id is not None and record.node_id == node_id and record.at_ms == records[cut - 1].at_ms
        # A map that the copy showed as halted would never pass that on to its items.
        begins_something = record.sequence != PRIVATE or record.type == record_types.HALTED
        if begins_something and (record.type in _STARTS or not goes_on):
            return place
    return len(records)


def play(outer: Step, source_id: str, source_records: list[Record], cut: int) -> Sliced[None]:
    """Go on from a copy of `source_records[:cut]`."""
    recording = _Recording()
    yield from recording.read(source_records, cut)
    step = _ReplayStep(outer, source_id, recording)
    state = step.state
    for index, run in enumerate(state.nodes):
        if run.status == RUNNING and run.execution is not None:
            for each in run.map.open.values() if run.map else [run.execution]:
                step.expect((each.node.id, each.visit, each.item))
            step.dirty_maps.append(index)
    yield from step.advance()
    while not state.ending:
        yield 4
        recorded = bool(step.opened)
        key = heappop(step.opened)[1] if recorded else step.unrecorded.popleft()
        node = state.program.by_id[key[0]]
        execution = state.execution_at(node.index, key[2])
        if execution is None or execution.visit != key[1] or (node.is_map and key[2] is None):
            continue
        if recorded:
            _feed(step, execution, recording.scripts[key].popleft()[1])
            step.expect(key)
        elif execution.halted:
            outcomes.cancel(step, execution)
        else:
            execution.behaviour.replay_unrecorded(step, execution)
        yield from step.advance()
    yield from hooks.repeat(step)
    ending.finish(step)


def _feed(step: Step, execution: Execution, record: Record) -> None:
    if record.type in _COMPLETIONS:
        outcomes.complete(step, execution, real_outputs(record), _without_routing(record))
    elif record.type in _FAILURES:
        outcomes.fail(step, execution, Failure(**record.real_payload()["error"]), _without_routing(record))
    elif record.type in _CANCELLATIONS:
        if execution.halted:  # a caller's cancel is not replayed
            outcomes.cancel(step, execution, record.private)
    elif record.sequence == PRIVATE:
        step.note(record.type, record.private, record.node_id)
    elif "interruptId" in record.payload:
        step.emit(record.type, record.real_payload(), record.node_id)  # without the signal that it took
    elif not (record.type in _STARTS and execution.token):  # with no pause, a cut attempt restarts by itself
        step.emit(record.type, record.real_payload(), record.node_id, record.private)


def _without_routing(end: Record) -> JsonObject | None:
    """Edge conditions are pure, so they are evaluated again."""
    return {name: value for name, value in (end.private or {}).items() if name != "dead"} or None
