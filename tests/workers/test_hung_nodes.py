"""A worker's dealings with nodes that outlive their timeouts."""

import asyncio
import threading

import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, FlowkeelError, Worker, node
from flowkeel.sdk._worker import runners, worker
from flowkeel.sdk._worker.held_tasks import HeldTasks
from flowkeel.v1.worker_pb2 import Task, WorkResponse
from tests.sdk.harness import one_step


@pytest.fixture
def release(monkeypatch):
    monkeypatch.setattr(runners, "_CLEAN_UP_S", 0.01)
    event = threading.Event()
    yield event
    event.set()


async def test_a_worker_with_too_many_hung_nodes_leaves_and_says_why(monkeypatch, release):
    monkeypatch.setattr(worker, "_MOST_HUNG", 2)
    hang = node("t.hang")(lambda: release.wait())
    settings = {"timeoutMs": 50, "retry": {"maxAttempts": 100, "backoffMs": 0}}
    async with embedded("sqlite://:memory:") as engine, Client(engine.address) as client:
        await client.register(one_step("t.hang", settings=settings), nodes=[hang])
        await client.start("w")
        with pytest.raises(FlowkeelError, match="2 nodes never stopped"):
            await Worker([hang], engine.address, capacity=1).run()


async def test_a_success_is_reported_even_after_its_place_was_given_back(release):
    loop, started = asyncio.get_running_loop(), asyncio.Event()

    @node("t.slow")
    def slow():
        loop.call_soon_threadsafe(started.set)
        return release.wait()

    holdings = HeldTasks({"t.slow": slow}, lambda: None)
    holdings.receive(WorkResponse(tasks=[Task(token="a", type_id="t.slow")]))
    await started.wait()
    holdings.receive(WorkResponse(stop=["a"], abandoned=["a"]))
    assert (await holdings.next_request()).results[0].failure.code == "flowkeel.task_stopped"
    holdings.receive(WorkResponse(acknowledged=["a"]))

    release.set()
    assert (await holdings.next_request()).results[0].outputs_json == "true"
    assert not holdings.runners.hung
    await holdings.abandon()
