"""A fresh deployment for one measurement: PostgreSQL with fsync, NATS, three services and a worker."""

import asyncio
import gc
import os
import sqlite3
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import asyncpg
import nats
import psutil
import uvloop

from tests.support.cluster import FLOWKEEL, Cluster
from tests.support.servers import Nats, Postgres

NODES = Path(__file__).with_name("nodes.py")
KEEPING_UP_S = 1.0

_EVENTS_LOGGED = """
SELECT coalesce(sum(n), 0)
FROM (SELECT max(next_sequence) AS n FROM flowkeel.log WHERE published GROUP BY run_id) AS runs
"""


class _OneProcess(Cluster):
    """`flowkeel dev` beside the worker, since only one process may open a SQLite file."""

    def __init__(self, database_url, nats_url, **options):
        super().__init__(database_url, nats_url, **options)
        stores = ["--database", database_url, "--nats", nats_url]
        self.scheduler.command = [*FLOWKEEL, "dev", "--listen", self.address, "--http", "", *stores]

    @property
    def processes(self):
        return [self.scheduler, self.worker]


@dataclass
class Rig:
    cluster: Cluster
    database_url: str
    nats_url: str
    client: object = None

    async def prepare(self, workload):
        await self.client.register(*workload.definitions)
        return workload.through(self.client)

    def cpu_seconds(self):
        """By program. PostgreSQL's count includes its backends."""
        own = psutil.Process()
        names = {process.pid: process.name.partition("-")[0] for process in self.cluster.processes}
        used = Counter(client=sum(own.cpu_times()[:2]))
        for process in own.children(recursive=True):
            try:
                used[names.get(process.pid) or process.name()] += sum(process.cpu_times()[:2])
            except psutil.NoSuchProcess:
                continue
        return used

    async def check_published(self):
        """Fails unless the stream holds every event, a replay's aside, within a second of the load's end."""
        async with await nats.connect(self.nats_url) as bus:
            deadline = perf_counter() + KEEPING_UP_S
            published = None
            while perf_counter() < deadline:
                earlier, published = published, (await bus.jetstream().stream_info("FLOWKEEL")).state.last_seq
                if published == earlier:
                    break
                await asyncio.sleep(0.1)
        if published != (logged := await self._events_logged()):
            raise AssertionError(f"the publisher fell behind: {published} of {logged} events are on NATS")

    async def _events_logged(self):
        if self.database_url.startswith("sqlite:"):
            self.cluster.scheduler.kill()  # it holds the file's lock
            with closing(sqlite3.connect(self.database_url.removeprefix("sqlite://"))) as connection:
                return connection.execute(_EVENTS_LOGGED.replace("flowkeel.", "")).fetchone()[0]
        connection = await asyncpg.connect(self.database_url)
        logged = await connection.fetchval(_EVENTS_LOGGED)
        await connection.close()
        return logged


@asynccontextmanager
async def deployed(postgres_settings=None, *, sqlite=False, **options):
    """`options` are those of Cluster."""
    with ExitStack() as stack:
        if sqlite:
            database_url = f"sqlite://{stack.enter_context(TemporaryDirectory())}/flowkeel.db"
        else:
            database_url = stack.enter_context(Postgres(**postgres_settings or {})).create_database()
        bus = stack.enter_context(Nats())
        kind = _OneProcess if sqlite else Cluster
        cluster = stack.enter_context(kind(database_url, bus.url, nodes=[NODES], **options))
        async with cluster.client() as client:
            yield Rig(cluster, database_url, bus.url, client)


def run(coroutine):
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
    gc.freeze()
    return uvloop.run(coroutine)
