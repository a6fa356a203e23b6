"""examples/node, which knows Flowkeel only by its protos."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import Process

EXAMPLE = Path(__file__).parents[2] / "examples" / "node"


@pytest.fixture
def worker(environment, tmp_path):
    with Process(
        "worker", ["node", EXAMPLE / "worker.js"], tmp_path, environment, ready="serving"
    ) as process:
        yield process


@pytest.fixture
def book(environment, tmp_path):
    def book(nights):
        command = ["node", EXAMPLE / "client.js", "guest-1", nights]
        return Process(f"client-{nights}", command, tmp_path, environment, ready="")

    return book


def ending(client):
    status = client.wait()
    return status, json.loads(client.log.splitlines()[-1])


def test_a_booking_completes_and_a_declined_one_is_undone(worker, book):
    with book(2) as short, book(30) as long:
        (status, booked), (failed_status, declined) = ending(short), ending(long)

    assert (status, booked["outputs"]) == (0, {"charge": {"cents": 18000}})
    assert (failed_status, declined["error"]) == (1, "card_declined")
    assert declined["compensation"] == "COMPENSATION_STATUS_COMPLETED"
    assert worker.log.count("releasing room-") == 1


def test_a_task_and_its_client_outlast_a_killed_scheduler_and_nothing_runs_twice(cluster, worker, book):
    with book(14) as client:
        worker.wait_for("charging")
        cluster.scheduler.kill()
        cluster.scheduler.start()
        status, booked = ending(client)

    assert (status, booked["outputs"]) == (0, {"charge": {"cents": 126000}})
    assert (worker.log.count("holding"), worker.log.count("charging")) == (1, 1)
    assert worker.log.count("serving") > 1


def test_a_signal_lets_the_task_in_hand_finish(worker, book):
    with book(10) as client:
        worker.wait_for("charging")
        assert worker.terminate() == 0
        assert ending(client)[0] == 0


@pytest.mark.parametrize("program", ["worker.js", "client.js"])
def test_a_wrong_key_is_reported_and_not_retried(program, environment):
    wrong = environment | {"FLOWKEEL_API_KEY": "wrong"}
    done = subprocess.run(["node", EXAMPLE / program], env=wrong, capture_output=True, text=True, timeout=30)

    assert (done.returncode, "API key" in done.stderr) == (2, True)
