"""One deployment for these tests, with two schedulers."""

import pytest

from tests.flow import big_map
from tests.support.cluster import Cluster
from tests.support.downstream import NODES, Downstream
from tests.support.servers import Nats


@pytest.fixture(scope="package")
def deployment(postgres):
    with Downstream() as downstream, Nats() as bus:
        options = {"schedulers": 2, "balanced": True, "environment": downstream.environment}
        url = postgres.start().create_database()
        with Cluster(url, bus.url, nodes=[NODES, big_map.NODES], **options) as cluster:
            yield cluster, downstream


@pytest.fixture
def downstream(deployment):
    deployment[1].reset()
    return deployment[1]


@pytest.fixture
def cluster(deployment):
    yield deployment[0].start()
    print(deployment[0].logs())


@pytest.fixture
def clients(cluster):
    """One at each scheduler."""
    first, second = (cluster.client(scheduler, blocking=True) for scheduler in cluster.schedulers)
    with first, second:
        yield first, second
