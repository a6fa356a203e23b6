"""Nodes that note each call in the file `calls`."""

import asyncio
import os
from pathlib import Path

from flowkeel.sdk import CircuitBreaker, NodeError, RateLimit, node


def note(name):
    with Path("calls").open("a") as calls:
        calls.write(f"{name}\n")


@node("t.rated", rate_limit=RateLimit(count=2, per_ms=3_600_000))
def rated():
    note("rated")


@node("t.broken", circuit_breaker=CircuitBreaker(failures=1, open_ms=3_600_000))
def broken():
    note("broken")
    raise NodeError("down", retryable=True)


@node("t.charge")
async def charge():
    note("charge")
    await asyncio.Event().wait()


@node("t.refund")
def refund():
    note("refund")


@node("t.poison")
async def poison():
    await asyncio.sleep(0.1)
    os._exit(9)


@node("t.healthy")
async def healthy():
    await asyncio.sleep(0.4)
