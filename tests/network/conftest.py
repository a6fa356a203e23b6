"""Two schedulers, each of which the other reaches through a link that can fail."""

import uuid
from dataclasses import dataclass, field

import pytest

from flowkeel.model.ids import DEFAULT_TENANT, keyed_run_id, partition_of
from tests.observability.scraping import ANY_PORT
from tests.support import records
from tests.support.cluster import Cluster
from tests.support.links import Link
from tests.support.servers import free_port


@dataclass
class Pair:
    cluster: Cluster
    database_url: str
    links: dict  # to each scheduler
    owners: dict = field(default_factory=dict)

    async def shared_among(self, *schedulers):
        held = await records.shared_among(self.database_url, [self.links[each] for each in schedulers])
        by_link = {link: scheduler for scheduler, link in self.links.items()}
        self.owners = {partition: by_link[link] for partition, link in held.items()}

    def key_on(self, scheduler):
        """An idempotency key whose run that scheduler owns."""
        while (
            self.owners[partition_of(keyed_run_id(DEFAULT_TENANT, key := uuid.uuid4().hex))] is not scheduler
        ):
            pass
        return key


@pytest.fixture(scope="package")
def shared_pair(postgres):
    database_url = postgres.start().create_database()
    environment = {
        "FLOWKEEL_METRICS": ANY_PORT,
        "FLOWKEEL_WORKER_GRACE_MS": 2500,
        "https_proxy": f"http://127.0.0.1:{free_port()}",  # nothing listens there, and nothing may call it
        "no_proxy": "",
    }
    cluster = Cluster(database_url, schedulers=0, environment=environment)
    with Link() as first, Link() as second:
        links = {
            cluster.add_scheduler("--advertise", each.address, start=False): each for each in (first, second)
        }
        for scheduler, link in links.items():
            link.target = scheduler.address
        with cluster:
            yield Pair(cluster, database_url, links)


@pytest.fixture
async def pair(shared_pair):
    await shared_pair.shared_among(*shared_pair.cluster.start().schedulers)
    yield shared_pair
    for link in shared_pair.links.values():
        link.heal()
    print(shared_pair.cluster.logs())
