"""What a crash of the engine or of a worker must not change."""

from pathlib import Path

import pytest

from flowkeel.sdk import BlockingClient, load_nodes, node
from tests.sdk.harness import one_step
from tests.workers.support import engine_process, until, worker_process

NODES = Path(__file__).with_name("calling_nodes.py")
ONCE = {"retry": {"maxAttempts": 1}}


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "calls").touch()
    with engine_process(tmp_path) as process:
        yield process


@pytest.fixture
def client(engine):
    with BlockingClient(engine.address) as opened:
        plain = (
            one_step(f"t.{name}", name, settings=ONCE) for name in ("rated", "broken", "poison", "healthy")
        )
        charge = one_step("t.charge", "charge", compensation={"nodeTypeId": "t.refund"})
        opened.register(*plain, charge, nodes=load_nodes(NODES))
        yield opened


def calls(folder):
    return (folder / "calls").read_text().split()


def test_a_rate_limit_and_an_open_breaker_hold_over_kill_9(engine, client, tmp_path):
    with worker_process(engine, NODES):
        assert client.run("broken").error.code == "down"
        assert [client.run("rated").status for _ in range(2)] == ["completed"] * 2
        engine.kill()
        engine.start()
        limited = client.start("rated")
        assert client.run("broken").error.code == "flowkeel.circuit_open"
        assert client.run("healthy").status == "completed"

        assert client.get_run(limited.run_id).status == "running"
        assert calls(tmp_path) == ["broken", "rated", "rated"]


def test_after_kill_9_only_a_task_that_a_worker_may_have_had_is_unknown(engine, client, tmp_path):
    unserved = one_step("t.unserved", "unserved", compensation={"nodeTypeId": "t.refund"})
    client.register(unserved, nodes=[node("t.unserved")(lambda: None)])
    with worker_process(engine, NODES):
        taken = client.start("charge").run_id
        until(lambda: calls(tmp_path))
        queued = [client.start("unserved").run_id for _ in range(20)]
        engine.kill()
    engine.start()
    for run_id in [taken, *queued]:
        client.cancel(run_id)

    assert [client.result(run_id).compensation_status for run_id in queued] == ["none"] * 20
    until(lambda: client.get_run(taken).summary.compensation_status == "manual")


def test_a_task_that_kills_its_worker_fails_alone(engine, client):
    runs = [client.start(name).run_id for name in ["healthy"] * 3 + ["poison"] + ["healthy"]]
    worker, starts = worker_process(engine, NODES), 0

    def statuses():
        return [client.get_run(run_id).status for run_id in runs]

    while "running" in statuses():
        starts += 1
        with worker:
            until(lambda: not worker.running or "running" not in statuses())

    assert statuses() == ["completed"] * 3 + ["failed", "completed"]
    assert client.result(runs[3]).error.code == "flowkeel.worker_lost"
    assert starts <= 8
