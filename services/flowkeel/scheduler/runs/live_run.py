"""A run in its owner's memory."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flowkeel.engine import machine
from flowkeel.engine.effects import Effect
from flowkeel.engine.program import Program
from flowkeel.engine.state import RunState
from flowkeel.model.operator import OperatorAction
from flowkeel.model.records import Record
from flowkeel.scheduler.cluster.requests import Begin, Queued, Reply
from flowkeel.store.rows import BUSY, SummaryColumns


@dataclass(slots=True)
class Aside:
    """Why a run is set aside, and the requests that are held until it moves again."""

    cause: str
    summary: SummaryColumns  # for its row, since its state may be only a placeholder
    program: Program  # its own, if that can be read
    is_terminated: bool
    held: Queued = field(default_factory=list)


@dataclass(slots=True, eq=False)
class LiveRun:
    """`state` is ahead of the database by the changes that wait for their commit."""

    run_id: str
    state: RunState
    tenant: str
    partition: int
    stored: SummaryColumns | None = None  # its row; None until the commit that creates it
    size_bytes: int = 0  # of its log
    revision: int | None = None  # of the catalogue that a new run's plan came from
    changes: int = 0  # how many are not committed yet
    discarded: bool = False  # it has left memory, and this copy must not be used
    aside: Aside | None = None
    consults: list[tuple[OperatorAction | None, Reply]] | None = None  # for the compensation service
    timer: asyncio.TimerHandle | None = None
    timer_due_ms: int | None = None
    to_reissue: Iterator[Effect] | None = None  # what did not fit into the last commit


@dataclass(slots=True, eq=False)
class RunChange:
    """What one commit does to one run, and what must wait for that commit."""

    run: LiveRun
    first_sequence: int
    records: list[Record] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    reissued: list[Effect] | None = None  # performed after `effects`, which it may repeat
    answers: list[tuple[Reply, Any]] = field(default_factory=list)
    begins: list[tuple[Reply, Begin, bool]] | None = None  # with whether the run existed
    data: bytes | None = None  # the encoded records
    summary: SummaryColumns = field(init=False)
    due_at_ms: int | None = field(init=False)
    next_sequence: int = field(init=False)

    def seal(self) -> None:
        """Note where the run stands after exactly these records."""
        state = self.run.state
        self.next_sequence = state.next_sequence
        if aside := self.run.aside:
            self.summary, self.due_at_ms = aside.summary, None
            return
        now = machine.summary(state)
        self.due_at_ms = now.due_at_ms
        wake_at_ms = BUSY if now.busy else now.due_at_ms
        # The log's length reveals a lost tail. It is not noted while busy, or each step would write the row.
        stored = self.run.stored
        least_records = state.record_count if not now.busy else stored.least_records if stored else 0
        self.summary = SummaryColumns(
            now.status, now.compensation_status, now.attention, wake_at_ms, now.ended_at_ms, least_records
        )
