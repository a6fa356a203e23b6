"""The planner, one scheduler and the compensation service, on a database in memory."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, Final, cast

from structlog.testing import capture_logs

from flowkeel.bus.bus import LocalBus
from flowkeel.compensation.decide import answer_all
from flowkeel.hosting.local_planner import LocalPlanner
from flowkeel.hosting.scheduler import Joined, build_scheduler
from flowkeel.model.attention import SET_ASIDE, WAITS_FOR_INPUT
from flowkeel.model.ids import DEFAULT_TENANT
from flowkeel.scheduler.api.capabilities import Capabilities
from flowkeel.scheduler.cluster.requests import Reply, Request
from flowkeel.scheduler.replica import World
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.scheduler.tasks.broker import Broker
from flowkeel.sdk._client import Client
from flowkeel.sdk._connection import Stubs
from flowkeel.store.database import Database
from flowkeel.store.open import Store, open_store
from flowkeel.store.rows import Commit, RunRow, SummaryColumns
from flowkeel.store.runs import Runs
from flowkeel.testing.channel import LocalChannel

# The replica does no periodic work, or skipping a month would have to run all of it. So its lease is never
# renewed and must not expire, and it must evict no run, since nothing would wake that run again.
_SETTINGS: Final = SchedulerSettings(
    lease_ms=10_000 * 365 * 86_400_000, max_live_runs=2**62, max_live_bytes=2**62
)


class _NoPeers:
    def send(self, address: str, key: str, request: Request, reply: Reply) -> None:
        raise RuntimeError("a lone replica holds every partition")

    def probes(self, address: str, replica_id: str) -> AsyncGenerator[str | None, None]:
        raise RuntimeError("a lone replica has no peer")

    def keep(self, addresses: set[str]) -> None:
        """There is no link to close."""


class _RunsInOrder(Runs):
    """Notes the order of creation, which a listing cannot give while the clock stands still."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.created: dict[str, RunRow] = {}

    async def commit(self, commit: Commit) -> None:
        await super().commit(commit)
        self.created |= {row.run_id: row for row in commit.created}


class InMemoryServices:
    broker: Broker

    def __init__(self, store: Store, now_ms: Callable[[], int]) -> None:
        self._store = store
        store.runs = runs = _RunsInOrder(store.database)
        self.created = runs.created
        planner = LocalPlanner(store)
        world = World(store, LocalBus(), planner.get_plan, answer_all, _NoPeers(), now_ms)
        self.replica, services = build_scheduler("sandbox", world, _SETTINGS, cast(Any, planner))
        capabilities = Capabilities(SchedulerSettings())  # those of a real scheduler, not of `_SETTINGS`
        self._channel = LocalChannel(Joined(planner.service, capabilities, *services.values()))

    @classmethod
    async def open(cls, now_ms: Callable[[], int]) -> "InMemoryServices":
        engine = cls(await open_store("sqlite://:memory:", now_ms=now_ms), now_ms)
        with capture_logs():  # log lines about partitions would only clutter a failed test's report
            await engine.replica.start(rounds=False)
        engine.broker = cast(Broker, engine.replica.task_router.broker(DEFAULT_TENANT))
        return engine

    async def close(self) -> None:
        with capture_logs():
            await self.replica.halt()
        await self._store.close()

    def client(self, principal: str | None) -> Client:
        client = Client("sandbox", api_key="", principal=principal)
        client._connection.stubs = Stubs(cast(Any, self._channel))
        return client

    async def needs_only_time(self, run_id: str) -> bool:
        """Whether the run or a descendant will move by itself, and none of them waits for someone."""
        moves = False
        for run in list(self.replica.run_loop.run_cache.live.values()):
            if run.stored and self._descends(run.run_id, run_id):
                if _waits_for_someone(run.stored) or (run.run_id, run.stored.status) == (run_id, "pending"):
                    return False
                moves |= run.stored.wake_at_ms is not None
        return moves

    def _descends(self, run_id: str | None, ancestor_id: str) -> bool:
        while run_id and run_id != ancestor_id:
            run_id = self.created[run_id].parent_id
        return run_id == ancestor_id


def _waits_for_someone(summary: SummaryColumns) -> bool:
    return summary.status.startswith(("waiting", "paused")) or bool(
        summary.attention & (WAITS_FOR_INPUT | SET_ASIDE)
    )
