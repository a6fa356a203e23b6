import asyncio
import logging
import signal
import sys
import threading
from decimal import Decimal

import pytest
import structlog

from flowkeel.hosting.single_process import embedded
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.sdk import Client, FlowkeelError, NodeError, Sensitive, SkipIfMissing, TaskContext, Worker, node
from flowkeel.sdk._connection import MAX_VALUE_BYTES
from tests.sdk.harness import Link, first_event, one_step

THREE_TRIES = {"retry": {"maxAttempts": 3, "backoffMs": 1}}


async def run_step(client, function, **fields):
    """The run's result, and the states of its attempts."""
    async with Worker([node("t.step")(function)], client.address):
        await client.register(one_step("t.step", **fields))
        result = await client.run("w")
    return result, [effect.state for effect in await client.get_effects(result.run_id)]


async def chunks_of(client, run_id):
    return [event.payload["chunk"] async for event in client.events(run_id) if event.type == "flowkeel.chunk"]


async def test_both_kinds_of_function_run_and_values_come_back_exact(client):
    @node("t.first")
    async def first(task: TaskContext, value):
        return {
            "value": value,
            "task": [task.run_id, task.workflow_id, task.node_id, task.attempt, task.item],
        }

    @node("t.second")
    def second(earlier: dict):
        return earlier | {"own_thread": threading.current_thread() is not threading.main_thread()}

    @node("t.skipped")
    def skipped(email: SkipIfMissing[str]):
        raise AssertionError

    value = [2**80, Decimal("0.1234567890123456789012345"), None, "null\0é😀", {"z": 1.0, "a": {}}]
    nodes = [
        {"id": "a", "typeId": "t.first", "inputs": {"value": "{{ inputs.value }}"}},
        {"id": "b", "typeId": "t.second", "inputs": {"earlier": "{{ run.outputs.a }}"}},
        {"id": "c", "typeId": "t.skipped"},
    ]
    async with Worker([first, second, skipped], client.address):
        await client.register({"id": "w", "nodes": nodes})
        result = await client.run("w", {"value": value})
    assert result.outputs == {
        "b": {"value": value, "task": [result.run_id, "w", "a", 1, None], "own_thread": True}
    }


async def test_a_node_error_is_declared_and_final_by_default(client):
    def decline():
        raise NodeError("card_declined", "over the limit", details={"limit": 5})

    result, attempts = await run_step(client, decline, settings=THREE_TRIES)
    assert (result.error.code, result.error.message) == ("card_declined", "over the limit")
    assert attempts == ["released"]


@pytest.mark.parametrize("error", [ValueError("\ud800"), SystemExit(1), asyncio.CancelledError()])
async def test_any_other_exception_is_undeclared_and_retried_under_one_effect_id(client, error):
    seen = []

    async def fail(task: TaskContext):
        seen.append((task.attempt, task.effect_id))
        raise error

    result, attempts = await run_step(client, fail, settings=THREE_TRIES)
    assert type(error).__name__ in result.error.message
    assert attempts == ["escaped"] * 3
    assert seen == [(attempt, seen[0][1]) for attempt in (1, 2, 3)]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"a": [None, float("nan")]}, "NaN"),
        (lambda: float("inf"), "infinity"),
        (lambda: object(), "expected JSON"),
        (lambda: "x" * (MAX_VALUE_BYTES - 1), f"is {MAX_VALUE_BYTES}, found {MAX_VALUE_BYTES + 1}"),
    ],
)
async def test_a_result_that_cannot_be_carried_fails_once_with_its_outcome_unknown(client, make, cause):
    result, attempts = await run_step(client, make, settings=THREE_TRIES)
    assert cause in result.error.message
    assert attempts == ["escaped"]


async def test_a_sensitive_value_reaches_no_log_line_or_error(client, caplog, capfd):
    card = "4111\n" + "9" * 12

    @node("t.pay")
    def pay(card: Sensitive[str]):
        try:
            int(card[3:])
        except ValueError as error:
            raise KeyError(card[5:]) from error

    definition = one_step("t.pay", inputs={"card": "{{ inputs.card }}"})
    async with Worker([pay], client.address):
        await client.register(definition | {"variables": [{"name": "card", "sensitive": True}]})
        with caplog.at_level(logging.DEBUG), structlog.testing.capture_logs() as lines:
            result = await client.run("w", {"card": card})
    written = repr([lines, caplog.text, capfd.readouterr(), (await client.list_events(result.run_id)).events])
    assert "KeyError" in result.error.message
    assert "in pay" in written
    assert "9" * 12 not in written


async def test_both_kinds_of_function_stream_in_order(client):
    async def awaiting(task: TaskContext):
        for number in range(20):
            await task.stream(number)

    def blocking(task: TaskContext):
        for number in range(20):
            task.stream(number)

    for function in (awaiting, blocking):
        result, _ = await run_step(client, function)
        assert await chunks_of(client, result.run_id) == list(range(20))


async def test_a_stop_cancels_an_async_node_and_tells_a_blocking_one(client):
    loop, started = asyncio.get_running_loop(), asyncio.Semaphore(0)

    @node("t.awaiting")
    async def awaiting():
        started.release()
        await asyncio.Event().wait()

    @node("t.blocking")
    def blocking(task: TaskContext):
        loop.call_soon_threadsafe(started.release)
        return {"told": task.wait_for_stop(30) and task.stop_requested}

    async with Worker([awaiting, blocking], client.address):
        nodes = [{"id": "a", "typeId": "t.awaiting"}, {"id": "b", "typeId": "t.blocking"}]
        await client.register({"id": "w", "nodes": nodes})
        run = await client.start("w")
        await started.acquire(), await started.acquire()
        await client.cancel(run.run_id)
        assert (await client.result(run.run_id)).status == "cancelled"
    effects = await client.get_effects(run.run_id)
    assert {effect.node_id: effect.state for effect in effects} == {"a": "escaped", "b": "completed"}
    assert (await client.get_run(run.run_id, node_id="b")).nodes[0].outputs == {"told": True}


async def test_a_worker_outlives_the_engine_and_presents_what_it_holds(tmp_path):
    calls, started = [], asyncio.Semaphore(0)
    release = {"finished": asyncio.Event(), "running": asyncio.Event()}

    @node("t.step")
    async def step(task: TaskContext, name: str):
        calls.append(name)
        await task.stream("before")
        started.release()
        await release[name].wait()
        await task.stream("after")
        return {"padding": "x" * 3_000_000}

    database = f"sqlite://{tmp_path}/flowkeel.db"
    async with Link() as link, Client(link.address) as client:
        worker = Worker([step], link.address)
        serving = asyncio.create_task(worker.run())  # before there is any engine
        async with embedded(database) as engine:
            link.target = engine.address
            await client.register(one_step("t.step", inputs={"name": "{{ inputs.name }}"}), nodes=[step])
            runs = [await client.start("w", {"name": name}) for name in ("finished", "finished", "running")]
            results = asyncio.gather(*(client.result(run.run_id) for run in runs))
            streamed = asyncio.gather(*(chunks_of(client, run.run_id) for run in runs))
            for _ in runs:
                await started.acquire()
            link.target = None
        release["finished"].set()
        async with embedded(database) as engine:
            link.target = engine.address
            await client.result(runs[1].run_id)
            release["running"].set()
            assert [result.status for result in await results] == ["completed"] * 3
            assert await streamed == [["before", "after"]] * 3
            worker.drain()
            await serving
    assert sorted(calls) == ["finished", "finished", "running"]


async def test_what_outlasts_the_drain_goes_to_another_worker(client):
    started = asyncio.Event()

    async def stuck():
        started.set()
        await asyncio.Event().wait()

    async with Worker([node("t.step")(stuck)], client.address, drain_timeout_s=0.05):
        await client.register(one_step("t.step"))
        run = await client.start("w")
        await started.wait()
    async with Worker([node("t.step")(lambda: "done")], client.address):
        assert (await client.result(run.run_id)).outputs == {"step": "done"}


async def test_sigterm_finishes_the_running_task_and_takes_no_more(client):
    program = f"""
import asyncio, sys
from flowkeel.sdk import TaskContext, Worker, node
@node("t.step")
def step(task: TaskContext):
    task.stream("started")
    return sys.stdin.readline()
asyncio.run(Worker([step], "{client.address}", capacity=1).run())
"""
    await client.register(one_step("t.step"), nodes=[node("t.step")(lambda: None)])
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, stdin=asyncio.subprocess.PIPE
    )
    try:
        first = await client.start("w")
        await first_event(client, first.run_id, "flowkeel.chunk")
        process.send_signal(signal.SIGTERM)
        second = await client.start("w")
        await process.communicate(b"finished")
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0
    assert (await client.result(first.run_id)).outputs == {"step": "finished"}
    assert (await client.get_run(second.run_id)).status == "running"


async def test_a_refused_declaration_ends_the_worker(client):
    @node("t.step", parameters={"x": {"schema": {"type": "strung"}}})
    def step(x): ...

    with pytest.raises(FlowkeelError) as refused:
        async with Worker([step], client.address):
            pass
    assert refused.value.code == "validation_error"
    assert refused.value.message.startswith("node t.step: parameters.x")


async def test_heartbeats_keep_a_quiet_worker_connected():
    async def slow():
        await asyncio.sleep(1.3)  # longer than the engine bears silence

    settings = SchedulerSettings(worker_heartbeat_ms=400)
    async with embedded("sqlite://:memory:", settings=settings) as engine, Client(engine.address) as client:
        with structlog.testing.capture_logs() as lines:
            result, attempts = await run_step(client, slow)
    assert (result.status, attempts) == ("completed", ["completed"])
    assert [line for line in lines if line["log_level"] != "info"] == []
