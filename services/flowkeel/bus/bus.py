"""What the scheduler needs of a bus, and the one that stays inside the process."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import structlog

from flowkeel.model.ids import tenant_of
from flowkeel.model.records import TERMINAL_TYPES, decode_events
from flowkeel.store.rows import LogRow

log = structlog.get_logger()

T = TypeVar("T")
OnEnding = Callable[[str], object]


class Bus(Protocol):
    @property
    def connected(self) -> bool:
        """Events are getting through, so terminal events can be expected."""

    @property
    def has_stream(self) -> bool:
        """It keeps what is published."""

    @property
    def trouble(self) -> str:
        """Why events are not getting through. Empty while they are."""

    def on_reconnect(self, callback: Callable[[], object]) -> None:
        """Called after each reconnection, since runs' terminal events may have been missed."""

    async def watch_endings(self, tenant: str, workflow_id: str, callback: OnEnding) -> None:
        """From now on, call back with the id of each run of the workflow that ends."""

    async def publish(self, rows: Sequence[LogRow]) -> int:
        """Publish the rows' events in order, waiting out any failure. Returns how many there were."""

    async def close(self) -> None: ...


class LocalBus:
    connected = True
    has_stream = False
    trouble = ""

    def __init__(self) -> None:
        self._watchers: dict[tuple[str, str], OnEnding] = {}

    def on_reconnect(self, callback: Callable[[], object]) -> None:
        """It never disconnects."""

    async def watch_endings(self, tenant: str, workflow_id: str, callback: OnEnding) -> None:
        self._watchers[tenant, workflow_id] = callback

    async def publish(self, rows: Sequence[LogRow]) -> int:
        count = 0
        for row in rows:
            events = unless_damaged(lambda row: decode_events(row.data), row)
            count += len(events)
            watcher = self._watchers.get((tenant_of(row.run_id), row.workflow_id))
            if watcher and any(event.type in TERMINAL_TYPES for event in events):
                watcher(row.run_id)
        return count

    async def close(self) -> None:
        self._watchers.clear()


def unless_damaged(read: Callable[[LogRow], list[T]], row: LogRow) -> list[T]:
    """One damaged row must not hold back every other run of its partition."""
    try:
        return read(row)
    except (ValueError, OverflowError, OSError, RecursionError):
        log.error("a log row is damaged and is not published", run_id=row.run_id, record=row.first_record)
        return []
