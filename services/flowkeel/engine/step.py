"""What one command does to a run. A record is applied as it is written, so decisions see its result."""

from collections.abc import Callable, Generator, Mapping
from typing import Any, Final, TypeVar

from flowkeel.engine.effects import Effect
from flowkeel.engine.secrets.masking import mask_record
from flowkeel.engine.state import RunState
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.records import PRIVATE, Record
from flowkeel.model.values import Json, JsonObject, encode_within

Applier = Callable[[RunState, Record], None]
Deadline = Callable[[], bool]  # whether the step has had its share of time; the engine has no clock

# Work that grows with a run's size. It yields wherever the scheduler may pause it for other runs, and says
# how much work comes next. Applying one record counts as 1.
Result = TypeVar("Result")
Sliced = Generator[int, None, Result]

VALUES_AT_ONCE: Final = 16  # a bound on bytes, as a multiple of the limit on one value
_RECORDS_AT_ONCE: Final = 8192
_RECORDS_AT_LEAST: Final = 2  # one may only say that the run goes on, and every step must make progress
_NO_PAYLOAD: Final[JsonObject] = {}


class Step:
    """`private` must be plain JSON (lists, never tuples), since a rebuild sees it decoded."""

    __slots__ = (
        "_appliers",
        "_is_late",
        "dirty_maps",
        "effects",
        "measured_bytes",
        "now_ms",
        "records",
        "refusal",
        "reply",
        "state",
    )

    def __init__(
        self, state: RunState, now_ms: int, appliers: Mapping[str, Applier], is_late: Deadline | None = None
    ) -> None:
        self.state = state
        self.now_ms = now_ms
        self.records: list[Record] = []
        self.effects: list[Effect] = []
        self.reply: Any = None
        self.refusal: FlowkeelError | None = None  # one that was audited, and so has records
        self.dirty_maps: list[int] = []  # maps that this step must look at again
        self.measured_bytes = 0
        self._appliers = appliers
        self._is_late = is_late

    def emit(self, type: str, payload: JsonObject, node_id: str | None = None, private: Any = None) -> None:
        """Write an event."""
        state = self.state
        record = Record(type, state.next_sequence, self.now_ms, node_id, payload, private)
        if state.echoes is not None:
            mask_record(state.echoes, record)
        state.next_sequence += 1
        state.record_count += 1
        self.records.append(record)
        self._appliers[type](state, record)

    def note(self, type: str, private: Any = None, node_id: str | None = None) -> None:
        """Write a record that never leaves the scheduler."""
        self.append(Record(type, PRIVATE, self.now_ms, node_id, _NO_PAYLOAD, private))

    def measure(self, value: Json, what: str) -> str:
        """Encode a value that this step computed, or refuse it for its size or depth."""
        text = encode_within(value, what, self.state.program.limits)
        self.measured_bytes += len(text)
        return text

    def is_full(self) -> bool:
        """A step is one commit and holds up other runs, so past this it leaves the rest to a tick."""
        written = len(self.records)
        if written < _RECORDS_AT_LEAST:
            return False
        return (
            written >= _RECORDS_AT_ONCE
            or self.measured_bytes >= VALUES_AT_ONCE * self.state.program.limits.value_bytes
            or (self._is_late is not None and self._is_late())
        )

    def append(self, record: Record) -> None:
        """Write a finished record, whose sequence is `PRIVATE` or the next."""
        self.records.append(record)
        count(self.state, record)
        self._appliers[record.type](self.state, record)


Handler = Callable[[Step, Any], None]
_H = TypeVar("_H", bound=Handler)

# Each module fills these as it is imported, and `appliers.table` imports them all.
HANDLERS: Final[dict[type, Handler]] = {}
REPLY_WITH_STATUS: Final[set[type]] = set()
OWN_APPLIERS: Final[dict[str, Applier]] = {}
PLANLESS_APPLIERS: Final[dict[str, Applier]] = {}  # these still work if the run's stored plan is damaged


def handles(command: type, *, replies_with_status: bool = False) -> Callable[[_H], _H]:
    """Marks the function that decides a command. It changes the run only by writing records."""

    def register(handler: _H) -> _H:
        HANDLERS[command] = handler
        if replies_with_status:
            REPLY_WITH_STATUS.add(command)
        return handler

    return register


def applies(*record_types: str, needs_plan: bool = True) -> Callable[[Applier], Applier]:
    """Marks the function that changes a run's state by a record. It evaluates nothing and refuses nothing."""

    def register(applier: Applier) -> Applier:
        (OWN_APPLIERS if needs_plan else PLANLESS_APPLIERS).update(dict.fromkeys(record_types, applier))
        return applier

    return register


def count(state: RunState, record: Record) -> None:
    state.record_count += 1
    if record.sequence != PRIVATE:
        state.next_sequence = record.sequence + 1


def no_change(state: RunState, record: Record) -> None:
    """The applier of an event that only informs."""
