"""Too much data is one final failure that names the limit, and the run's events still publish."""

import json
import re

import pytest

from flowkeel.hosting.single_process import embedded
from flowkeel.model.limits import DEFAULT_LIMITS, MIB
from flowkeel.sdk import Client, TaskContext, Worker, node
from tests.faults.published import messages_of
from tests.support.core import core, flow, retry, work

LIMIT = DEFAULT_LIMITS.value_bytes
FITS = LIMIT - len('""')


def returning(characters):
    return work("big", inputs={"characters": characters}, settings=retry(3, 0))


MANY = returning(5000) | core("big", "map", {"items": "inputs.items", "typeId": "test.work"})


@pytest.mark.parametrize(
    ("big", "refused"),
    [(returning(FITS), False), (returning(FITS + 1), True), (returning(70 * MIB), True), (MANY, True)],
    ids=["at the limit", "one byte over", "more than gRPC carries", "1,000 legal results"],
)
async def test_oversize_results(big, refused, nats_url):
    calls = []

    @node("test.work")
    async def produce(task: TaskContext, characters: int) -> str:
        calls.append(task.item)
        return "x" * characters

    async with (
        embedded("sqlite://:memory:", nats=nats_url) as engine,
        Client(engine.address) as client,
        Worker([produce], engine.address),
    ):
        await client.register(flow(big))
        result = await client.run("main", {"items": [0] * 1000})
        [(_, _, ending)] = await messages_of(nats_url, 1, f"flowkeel.default.main.run.{result.status}")

    assert calls and len(calls) == len(set(calls))
    assert json.loads(ending)["openwoprunid"] == result.run_id
    assert result.status == ("failed" if refused else "completed")
    if refused:
        assert (result.error.code, result.error.retryable) == ("payload_too_large", False)
        limit, found = map(int, re.findall(r"\d{7,}", result.error.message.replace(",", "")))
        assert found > limit >= LIMIT
