"""A worker's malformed message is never taken for something else."""

from contextlib import asynccontextmanager

import grpc
import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, FlowkeelError, Worker, node
from flowkeel.v1.worker_pb2 import Hello, TaskResult, WorkRequest, WorkResponse
from flowkeel.v1.worker_pb2_grpc import WorkerServiceStub
from flowkeel.wire.channels import Endpoint
from tests.sdk.harness import one_step


@pytest.fixture
async def client():
    async with embedded("sqlite://:memory:") as engine, Client(engine.address) as opened:
        await opened.register(one_step("t.step"), nodes=[node("t.step")(lambda: None)])
        yield opened


@asynccontextmanager
async def stream(client, **hello):
    async with Endpoint(client.address).open() as channel:
        call = WorkerServiceStub(channel).Work()
        await call.write(WorkRequest(hello=Hello(**{"type_ids": ["t.step"], "capacity": 1} | hello)))
        await call.read()
        yield call


async def news(call):
    """The next message that is more than a sign of life."""
    while (response := await call.read()) == WorkResponse():
        pass
    return response


@pytest.mark.parametrize("outcome", [{}, {"outputs_json": ""}])
async def test_a_result_with_no_outcome_fails_the_step_with_its_effect_unknown(client, outcome):
    async with stream(client) as call:
        run = await client.start("w")
        (task,) = (await news(call)).tasks
        await call.write(WorkRequest(results=[TaskResult(token=task.token, **outcome)]))
        result = await client.result(run.run_id)
    assert (result.error.code, "found neither" in result.error.message) == ("flowkeel.invalid_output", True)
    assert [effect.state for effect in await client.get_effects(run.run_id)] == ["escaped"]


async def test_a_result_does_not_complete_a_task_that_is_still_queued(client):
    async with stream(client) as call:
        first, second = await client.start("w"), await client.start("w")
        (task,) = (await news(call)).tasks
        token = task.token.replace(first.run_id, second.run_id)
        await call.write(WorkRequest(results=[TaskResult(token=token, outputs_json='"wrong"')]))
        assert (await news(call)).acknowledged == [token]
    async with Worker([node("t.step")(lambda: "right")], client.address):
        assert (await client.result(second.run_id)).outputs == {"step": "right"}


async def test_a_second_hello_is_refused(client):
    async with stream(client) as call:
        await call.write(WorkRequest(hello=Hello(type_ids=["t.other"], capacity=1)))
        with pytest.raises(grpc.aio.AioRpcError, match="found a second"):
            await news(call)


async def test_no_room_for_a_type_is_refused(client):
    with pytest.raises(grpc.aio.AioRpcError, match="type_capacities"):
        async with stream(client, type_capacities={"t.step": 0}):
            pass


async def test_a_workers_new_stream_ends_its_old_one(client):
    async with stream(client, instance_id="one") as old, stream(client, instance_id="one") as new:
        assert await news(old) == grpc.aio.EOF
        run = await client.start("w")
        assert [task.run_id for task in (await news(new)).tasks] == [run.run_id]


async def test_a_pooled_node_that_cannot_be_imported_is_refused_at_the_start(client):
    with pytest.raises(FlowkeelError, match="top level of a file"):
        async with Worker([node("t.step", processes=1)(lambda: None)], client.address):
            pass
