"""Writes runs into a store as a scheduler would, without needing one."""

from collections import Counter

from flowkeel.model.ids import PARTITIONS, partition_of, tenant_of
from flowkeel.model.records import Record, encode_records
from flowkeel.store.rows import BUSY, Commit, LogRow, RunRow, SummaryColumns

EVERY_PARTITION = range(PARTITIONS)


def running(wake_at_ms=BUSY, status="running", attention=0):
    return SummaryColumns(status, "none", attention, wake_at_ms, None)


def ended(at_ms=10, status="completed", compensation="none", attention=0, wake_at_ms=None):
    return SummaryColumns(status, compensation, attention, wake_at_ms, at_ms)


def run_row(run_id, summary=None, at_ms=1, workflow_id="order", **more):
    where = run_id, tenant_of(run_id), partition_of(run_id)
    return RunRow(*where, workflow_id, "digest", at_ms, summary or running(), **more)


class Writer:
    """Owns every partition."""

    @classmethod
    async def of(cls, store, name="one", ttl_ms=60_000):
        await store.leases.join(name, f"{name}:7470", ttl_ms)
        return cls(store, await store.leases.acquire(name, EVERY_PARTITION))

    def __init__(self, store, leases):
        self.store = store
        self.leases = leases
        self.epochs = {lease.partition: lease.epoch for lease in leases}
        self._positions = Counter({lease.partition: lease.head for lease in leases})
        self._records = Counter()

    def row(self, run_id, *types, payload=None, published=True, workflow_id="order"):
        """The run's next log row, with an event of each type."""
        first, partition = self._records[run_id], partition_of(run_id)
        records = [
            Record(kind, sequence, 1_700_000_000_123, "a" if "node" in kind else None, payload or {})
            for sequence, kind in enumerate(types, first)
        ]
        self._records[run_id] += len(records)
        self._positions[partition] += 1
        place = partition, self._positions[partition]
        data = encode_records(records)
        return LogRow(run_id, first, self._records[run_id], *place, workflow_id, published, data)

    def starting(self, *runs, **more):
        log = [self.row(run.run_id, "run.started") for run in runs]
        return Commit(self.epochs, created=list(runs), log=log, **more)

    async def start(self, *runs, **more):
        commit = self.starting(*runs, **more)
        await self.store.runs.commit(commit)
        return commit.log

    async def commit(self, **parts):
        await self.store.runs.commit(Commit(self.epochs, **parts))
        return parts.get("log")
