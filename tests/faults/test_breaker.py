"""The circuit breaker is shared by runs, counts streamed failures, and its refusal is routed."""

import pytest

from flowkeel.sdk import CircuitBreaker, NodeError, TaskContext, Worker, node
from tests.support.core import core, flow, work


@pytest.mark.parametrize(
    ("streams", "retryable", "calls_made"), [(False, True, 2), (True, True, 2), (False, False, 3)]
)
async def test_two_retryable_failures_open_it(client, streams, retryable, calls_made):
    calls = []

    @node("test.work", circuit_breaker=CircuitBreaker(failures=2, open_ms=600_000))
    async def flaky(task: TaskContext) -> None:
        calls.append(task.run_id)
        if streams:
            await task.stream("first words")
        raise NodeError("down", "try later", retryable=retryable)

    recover = core("recover", "transform", {"expression": "run.outputs.call.error.code"})
    async with Worker([flaky], client.address):
        await client.register(flow(work("call", next="go", onError="recover"), core("go", "noop"), recover))
        first, _, third = [await client.run("main") for _ in range(3)]

    assert first.status == ("failed" if streams else "completed")
    assert len(calls) == calls_made
    assert third.outputs == {"recover": "flowkeel.circuit_open" if retryable else "down"}
