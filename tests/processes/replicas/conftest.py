"""Three schedulers, two planners and two compensation services, on servers that these tests may kill."""

import asyncio
import uuid
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import pytest

from flowkeel.model.ids import DEFAULT_TENANT, keyed_run_id, partition_of
from tests.support import records
from tests.support.cluster import Cluster
from tests.support.downstream import NODES
from tests.support.servers import Nats, Postgres

MAX_LIVE_RUNS = 200


@dataclass
class Fleet:
    cluster: Cluster
    postgres: Postgres
    bus: Nats
    database_url: str
    owners: dict = field(default_factory=dict)
    clients: dict = field(default_factory=dict)

    @property
    def home(self):
        """The scheduler that hands out the default tenant's tasks."""
        return self.owners[partition_of(DEFAULT_TENANT)]

    def others(self, scheduler):
        return [each for each in self.cluster.schedulers if each is not scheduler]

    def client_beside(self, scheduler):
        return self.clients[self.others(scheduler)[0]]

    def key_on(self, scheduler, tenant=DEFAULT_TENANT):
        """An idempotency key whose run that scheduler owns."""
        while self.owners[partition_of(keyed_run_id(tenant, key := uuid.uuid4().hex))] is not scheduler:
            pass
        return key

    async def shared_among(self, schedulers):
        self.owners = await records.shared_among(self.database_url, schedulers)

    async def assert_all_is_published(self):
        assert await records.publishers_caught_up(self.database_url)
        assert await records.published_events(self.bus.url) == await records.logged_events(self.database_url)


@pytest.fixture(scope="package")
def shared_fleet(environment):
    environment = environment | {"FLOWKEEL_MAX_LIVE_RUNS": MAX_LIVE_RUNS}
    options = {"schedulers": 3, "planners": 2, "compensations": 2, "balanced": True, "authentication": True}
    with Postgres() as postgres, Nats() as bus:
        database_url = postgres.create_database()
        with Cluster(database_url, bus.url, nodes=[NODES], environment=environment, **options) as cluster:
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(records.watch_writers(database_url))
            yield Fleet(cluster, postgres, bus, database_url)


@pytest.fixture
async def fleet(shared_fleet, downstream):
    """With everything running, and a client on each scheduler."""
    cluster = shared_fleet.cluster
    for part in (shared_fleet.postgres, shared_fleet.bus, cluster):
        part.start()
    await shared_fleet.shared_among(cluster.schedulers)
    async with AsyncExitStack() as stack:
        for scheduler in cluster.schedulers:
            shared_fleet.clients[scheduler] = await stack.enter_async_context(cluster.client(scheduler))
            stack.callback(scheduler.thaw)
        yield shared_fleet
    print(cluster.logs())
