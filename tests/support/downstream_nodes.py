"""Node types that act on the tests' downstream service."""

import asyncio
import json
import os
from contextlib import closing

from flowkeel.sdk import NodeError, TaskContext, node


async def call(task, action):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["DOWNSTREAM_PORT"]))
    with closing(writer):
        names = ("run_id", "effect_id", "forward_effect_id")
        request = {"action": action} | {name: getattr(task, name) for name in names}
        writer.write(json.dumps(request).encode() + b"\n")
        reply = (await reader.read()).decode()
    if not reply:
        raise ConnectionError("the reply was lost")
    if reply != "done":
        raise NodeError(reply, f"{action}: {reply}", retryable=reply == "busy")
    return {"id": task.effect_id}


@node("bank.act")
async def act(task: TaskContext, action: str) -> dict:
    return await call(task, action)


@node("bank.act_by_hand")
async def act_by_hand(task: TaskContext, action: str) -> dict:
    return await call(task, f"{action}-by-hand")
