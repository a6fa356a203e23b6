"""Node types whose only effect is a line in a file, which outlives every process that is killed."""

import asyncio
import json
import os
import random

from flowkeel.sdk import NodeError, TaskContext, node

_LEDGER = os.open(os.environ["CHAOS_LEDGER"], os.O_WRONLY | os.O_APPEND)
_LONGEST_S = 0.1


@node("chaos.act")
async def act(task: TaskContext, order: int, action: str, item: int | None = None) -> int:
    """It lingers on both sides of its effect, so that faults find tasks in each state."""
    await asyncio.sleep(random.uniform(0, _LONGEST_S))
    name = action if item is None else f"{action}-{item}"
    os.write(_LEDGER, json.dumps([order, name, task.effect_id, task.forward_effect_id]).encode() + b"\n")
    await asyncio.sleep(random.uniform(0, _LONGEST_S))
    return order


@node("chaos.flaky")
async def flaky(task: TaskContext, order: int, action: str) -> int:
    await act.function(task, order, action)
    if task.attempt == 1:
        raise NodeError("busy", "the first attempt always says so", retryable=True)
    return order


@node("chaos.decline")
async def decline() -> None:
    raise NodeError("declined", "this step always fails", retryable=False)
