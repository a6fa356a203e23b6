"""The node types that the console's tests run, beside those of the trip example."""

import asyncio
from pathlib import Path

from flowkeel.sdk import NodeError, node


@node("t.echo")
async def echo(value: object = None) -> dict:
    return {"value": value}


@node("t.refuse")
async def refuse(message: str = "no") -> None:
    raise NodeError("refused", message, retryable=False)


@node("t.await_file")
async def await_file(path: str) -> None:
    while not Path(path).exists():
        await asyncio.sleep(0.05)
