"""The benchmark worker's node types. Each step gives back its input plus one."""

from typing import Any

from flowkeel.sdk import NodeError, TaskContext, node


@node("bench.step")
async def step(x: int) -> int:
    return x + 1


@node("bench.blocking")
def blocking(x: int) -> int:
    return x + 1


@node("bench.fail")
async def fail(x: int) -> int:
    raise NodeError("planned", "this step always fails", retryable=False)


@node("bench.echo")
async def echo(x: Any) -> dict:
    return {"output": x}


@node("bench.stream")
async def stream(task: TaskContext, x: int) -> int:
    for index in range(x):
        await task.stream(index)
    return x
