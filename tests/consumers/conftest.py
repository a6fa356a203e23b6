"""Programs in other languages against one engine with authentication on. Run by `make test-consumers`."""

import os
from pathlib import Path

import pytest

from tests.observability.scraping import ANY_PORT
from tests.support.cluster import Cluster

PROGRAMS = Path(__file__).parents[2] / ".venv" / "consumers" / "bin"


@pytest.fixture(scope="session")
def cluster(postgres):
    # A short heartbeat, so that a worker which sent none would be dropped during a test.
    settings = {"FLOWKEEL_METRICS": ANY_PORT, "FLOWKEEL_WORKER_HEARTBEAT_MS": 500}
    with Cluster(postgres.start().create_database(), authentication=True, environment=settings) as started:
        yield started


@pytest.fixture(scope="session")
def environment(cluster):
    with cluster.client(blocking=True) as client:
        key = client.create_key("shop", "examples", ["read", "run", "author", "worker", "approve"])
    return {
        "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        "FLOWKEEL_ADDRESS": cluster.address,
        "FLOWKEEL_API_KEY": key.secret,
    }
