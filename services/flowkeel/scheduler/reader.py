"""Rebuilds runs from their stored logs. Any replica may: it sees only what is committed."""

import asyncio
from typing import NamedTuple

from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.records import Record, decode_records
from flowkeel.scheduler.core import machine
from flowkeel.scheduler.core.state import RunState
from flowkeel.scheduler.plans import Plans
from flowkeel.scheduler.shared_reads import SharedReads
from flowkeel.store.rows import RunRow
from flowkeel.store.runs import StoredRun
from flowkeel.store.store import Store


class Rebuilt(NamedTuple):
    row: RunRow
    state: RunState
    size_bytes: int
    fault: Failure | None


def no_such_run(run_id: str) -> FlowkeelError:
    return FlowkeelError("not_found", f"there is no run {run_id}")


def records_of(stored: StoredRun) -> list[Record]:
    return [record for chunk in stored.chunks for record in decode_records(chunk)]


class Reader:
    def __init__(self, store: Store, plans: Plans) -> None:
        self._plans = plans
        self.whole_runs = SharedReads(store.runs.load)
        self.short_logs = SharedReads(store.runs.short_logs)

    def stored(self, run_id: str) -> asyncio.Future[StoredRun | None]:
        return self.whole_runs.get(run_id)

    async def rebuilt(self, run_id: str) -> Rebuilt | None:
        stored = await self.stored(run_id)
        return None if stored is None else await self.rebuild(stored)

    async def rebuild(self, stored: StoredRun) -> Rebuilt:
        row = stored.row
        loaded = await self._plans.get(row.tenant, row.workflow_id, row.plan_digest)
        state = machine.rebuild(row.run_id, loaded.program, records_of(stored))
        return Rebuilt(row, state, sum(map(len, stored.chunks)), loaded.fault)

    async def existing(self, run_id: str) -> Rebuilt:
        if rebuilt := await self.rebuilt(run_id):
            return rebuilt
        raise no_such_run(run_id)
