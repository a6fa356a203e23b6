"""One deployment for these tests: four processes on PostgreSQL and NATS, with authentication on."""

import uuid

import pytest

from tests.support.cluster import ORDER, Cluster
from tests.support.downstream import NODES, Downstream
from tests.support.servers import Nats


@pytest.fixture(scope="package")
def shared_downstream():
    with Downstream() as server:
        yield server


@pytest.fixture(scope="package")
def environment(shared_downstream):
    """The longer grace keeps a worker on a busy machine from losing the tasks that the tests count."""
    return shared_downstream.environment | {"FLOWKEEL_WORKER_GRACE_MS": 2500}


@pytest.fixture(scope="package")
def bus():
    with Nats() as server:
        yield server


@pytest.fixture(scope="package")
def shared_cluster(postgres, bus, environment):
    database_url = postgres.start().create_database()
    options = {"authentication": True, "environment": environment}
    with Cluster(database_url, bus.url, nodes=[NODES, ORDER / "nodes.py"], **options) as cluster:
        yield cluster


@pytest.fixture
def downstream(shared_downstream):
    shared_downstream.reset()
    return shared_downstream


@pytest.fixture
def cluster(shared_cluster, downstream):
    yield shared_cluster.start()
    print(shared_cluster.logs())


@pytest.fixture
def client(cluster):
    with cluster.client(blocking=True) as opened:
        yield opened


@pytest.fixture
def client_with(cluster, client):
    """Opens a client on a new key."""
    opened = []

    def open_client(*scopes, tenant="default", principal=None):
        key = client.create_key(tenant, principal or uuid.uuid4().hex, scopes)
        opened.append(cluster.client(blocking=True, api_key=key.secret))
        return opened[-1]

    yield open_client
    for each in opened:
        each.close()
