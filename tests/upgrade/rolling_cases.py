"""A loaded cluster of the last release becomes one of this release, a process at a time."""

import json
import time
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.cluster import FLOWKEEL, Cluster, Process
from tests.support.downstream import NODES, Downstream
from tests.upgrade import load

RELEASED_PYTHON = Path(__file__).parents[2] / ".venv" / "release" / "bin" / "python"
RELEASED = (RELEASED_PYTHON, *FLOWKEEL[1:])
OWNERS = """SELECT coalesce(address, 'nobody')
            FROM flowkeel.partitions LEFT JOIN flowkeel.replicas ON owner = replica_id"""

pytestmark = pytest.mark.timeout(240)


def until(holds):
    deadline = time.monotonic() + 50
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def replace(process):
    process.stop()
    process.command[: len(RELEASED)] = FLOWKEEL
    process.start()


def results_of(client):
    return [json.loads(line) for line in client.log.split("\n")[:-1] if line.startswith("[")]


def let_runs_end(client):
    """More than were under way, so that some also began meanwhile."""
    enough = len(results_of(client)) + 2 * load.AT_ONCE
    until(lambda: len(results_of(client)) >= enough or not client.running)
    assert client.running, client.log[-3000:]


@pytest.mark.parametrize(
    "order",
    [
        "compensation planner scheduler-1 scheduler-2",
        "scheduler-1 scheduler-2 planner compensation",
    ],
)
def test_no_run_fails_in_a_rolling_upgrade(postgres, postgres_url, nats_url, order):
    with (
        Downstream() as downstream,
        Cluster(
            postgres_url,
            nats_url,
            nodes=[NODES],
            schedulers=2,
            workers=2,
            balanced=True,
            environment=downstream.environment,
            flowkeel=RELEASED,
        ) as cluster,
        Process(
            "client",
            [RELEASED_PYTHON, "-u", load.__file__, cluster.address_of()],
            cluster.directory,
            ready="[",
        ) as client,
    ):
        let_runs_end(client)
        upgraded = set()
        for name in order.split():
            [process] = (each for each in cluster.processes if each.name == name)
            replace(process)
            if process in cluster.schedulers:
                upgraded.add(process.address)
                until(lambda: set(postgres.execute(OWNERS, postgres_url).splitlines()) == upgraded)
            time.sleep(1.5)  # the releases stay mixed for longer than workers have to come back
        let_runs_end(client)
        for worker in cluster.workers:
            replace(worker)
        let_runs_end(client)
        client.stop()

        effects = defaultdict(list)
        for request in downstream.ledger.values():
            effects[request.run_id].append(request.action)
        wrong = [
            (kind, run_id, ending, effects[run_id])
            for kind, run_id, ending in results_of(client)
            if (ending, effects[run_id]) != load.KINDS[kind][1:]
        ]
        assert wrong == []
        amiss = "ended_at_ms IS NULL OR compensation_status NOT IN ('none', 'completed')"
        assert postgres.execute(f"SELECT run_id FROM flowkeel.runs WHERE {amiss}", postgres_url) == ""
