"""Ordinary Python works in a node. One worker process serves every case, and must outlive them all."""

import signal
import uuid
from pathlib import Path

import psutil
import pytest

from flowkeel.sdk import BlockingClient
from tests.sdk.harness import one_step
from tests.workers.support import engine_process, until, worker_process

NODES = Path(__file__).with_name("nodes.py")
ONCE = {"retry": {"maxAttempts": 1}}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with engine_process(tmp_path_factory.mktemp("engine"), FLOWKEEL_WORKER_HEARTBEAT_MS=500) as process:
        yield process


@pytest.fixture(scope="module")
def worker(engine):
    with worker_process(engine, NODES, "--capacity", "2") as process:
        yield process


@pytest.fixture
def client(engine, worker):
    with BlockingClient(engine.address) as opened:
        yield opened
        assert run(opened, "t.pid").outputs == {"step": worker.pid}, worker.log


def start(client, type_id, settings=ONCE, **inputs):
    workflow_id = f"w{uuid.uuid4().hex}"
    client.register(one_step(type_id, workflow_id, inputs=inputs, settings=settings))
    return client.start(workflow_id).run_id


def run(client, type_id, settings=ONCE, **inputs):
    return client.result(start(client, type_id, settings, **inputs))


def attempts(client, run_id):
    return [effect.state for effect in client.get_effects(run_id)]


def first_chunk(client, run_id):
    return next(event.payload["chunk"] for event in client.events(run_id) if event.type == "flowkeel.chunk")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("type_id", "output"),
    [
        ("t.decorated", "hello from the decorator"),
        ("t.partial", "hi from nobody"),
        ("t.object", "hello from nobody"),
        ("t.awaitable", "hello from nobody"),
        ("t.unawaited", "hello from nobody"),
    ],
)
def test_whatever_can_be_awaited_is(client, type_id, output):
    assert run(client, type_id).outputs == {"step": output}


def test_a_decorated_generator_is_told_how_to_stream(client):
    assert "task.stream" in run(client, "t.generator").error.message


def test_a_decorated_async_node_is_cancelled_by_a_stop(client):
    run_id = start(client, "t.decorated_waits")
    first_chunk(client, run_id)
    client.cancel(run_id)
    until(lambda: client.get_run(run_id).status == "cancelled", within_s=20)  # the engine would wait 30 s


@pytest.mark.parametrize("within", ["node", "gather", "group"])
@pytest.mark.parametrize("error", ["SystemExit", "KeyboardInterrupt", "GeneratorExit", "Abort"])
def test_an_exit_fails_only_its_attempt(client, error, within):
    result = run(client, "t.exit", error=error, within=within)
    assert (result.error.code, attempts(client, result.run_id)) == ("flowkeel.node_exception", ["escaped"])
    assert error in result.error.message


def test_a_group_shows_its_causes_and_is_declared_only_if_all_of_them_are(client):
    declined, broken = (run(client, "t.group", also_broken=each) for each in (False, True))
    assert (declined.error.code, declined.error.message) == ("declined", "the bank said no")
    assert "the bank said no" in broken.error.message
    assert "KeyError: 'sku'" in broken.error.message
    assert [attempts(client, each.run_id) for each in (declined, broken)] == [["released"], ["escaped"]]


def test_a_group_from_a_sensitive_node_shows_only_types(client, worker):
    definition = one_step("t.secret_group", inputs={"card": "{{ inputs.card }}"}, settings=ONCE)
    client.register(definition | {"variables": [{"name": "card", "sensitive": True}]})
    message = client.run("w", {"card": "4111999988887777"}).error.message
    assert "KeyError" in message
    assert "999988887777" not in message + worker.log


def test_each_task_starts_from_the_programs_own_context(client):
    for type_id in ["t.meddle_in_thread", "t.meddle_on_loop"] * 2:
        assert run(client, type_id).outputs == {"step": [20, "nobody"]}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_obeys_sigterm_and_the_worker_does_not_hear_it(client, method):
    assert run(client, "t.child", method=method).outputs == {"step": [-signal.SIGTERM, 0]}


def test_a_node_can_use_a_pool_of_its_own(client):
    assert run(client, "t.own_pool").outputs == {"step": 1024}


@pytest.mark.parametrize("type_id", ["t.hang", "t.deaf"])
def test_nodes_that_never_stop_give_their_places_back(client, type_id):
    runs = [start(client, type_id, ONCE | {"timeoutMs": 50}) for _ in range(2)]
    assert [client.result(run_id).error.code for run_id in runs] == ["flowkeel.attempt_timeout"] * 2
    assert run(client, "t.partial").status == "completed"


def test_a_pooled_node_runs_in_one_other_process_and_fails_as_any_node(client, worker):
    first, declined, second = (run(client, "t.pooled", act=act) for act in ("", "decline", ""))
    assert first.outputs == second.outputs != {"step": worker.pid}
    assert (declined.error.code, attempts(client, declined.run_id)) == ("declined", ["released"])
    assert "SystemExit(3)" in run(client, "t.pooled_async").error.message


def test_a_pooled_node_may_hold_the_gil_until_its_timeout_ends_it_and_its_children(client):
    held = start(client, "t.pooled", {"timeoutMs": 2000}, act="hold the GIL")  # past three heartbeats
    pids = first_chunk(client, held)
    behind = start(client, "t.pooled", ONCE | {"timeoutMs": 1000}, act="")  # its clock has not started

    assert client.result(held).error.code == "flowkeel.attempt_timeout"
    assert client.result(behind).status == "completed"
    until(lambda: all(map(is_gone, pids)))


def test_a_pooled_node_that_crashes_fails_alone(client):
    crashed = run(client, "t.pooled", act="crash")
    assert (crashed.error.code, attempts(client, crashed.run_id)) == ("flowkeel.process_ended", ["escaped"])
    assert "status 7" in crashed.error.message
    assert run(client, "t.pooled", act="").status == "completed"


def test_a_pooled_node_hears_of_a_stop_and_its_result_counts(client):
    run_id = start(client, "t.pooled", act="wait")
    first_chunk(client, run_id)
    client.cancel(run_id)
    assert (client.result(run_id).status, attempts(client, run_id)) == ("cancelled", ["completed"])


def test_pool_processes_end_with_a_worker_that_is_killed(client, worker):
    pid = run(client, "t.pooled", act="").outputs["step"]
    worker.kill()
    until(lambda: is_gone(pid))
    worker.start()


def test_a_worker_with_pools_and_hung_nodes_leaves_cleanly(client, worker):
    pid = run(client, "t.pooled", act="").outputs["step"]
    for type_id in ("t.hang", "t.deaf"):
        run(client, type_id, ONCE | {"timeoutMs": 50})
    worker.stop()
    assert is_gone(pid)
    worker.start()
