"""A database that an earlier release wrote must still open, and its runs must still finish.

On raising FORMAT_VERSION, save the new format beside the old: python -m tests.store.test_saved_format
"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from flowkeel.cli.hosting.embedded import embedded
from flowkeel.sdk import Client, Worker, node
from flowkeel.store.migrations import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"
ORDER = {
    "id": "order",
    "variables": [{"name": "sku", "type": "string"}],
    "nodes": [
        {
            "id": "reserve",
            "typeId": "shop.reserve",
            "inputs": {"sku": "{{ inputs.sku }}"},
            "compensation": {
                "nodeTypeId": "shop.release",
                "inputMapping": {"hold": "${nodes.reserve.output.id}"},
            },
            "next": "review",
        },
        {"id": "review", "typeId": "core.approvalGate"},
    ],
}


def shop(calls):
    @node("shop.reserve")
    async def reserve(sku: str) -> dict:
        calls.append(("reserve", sku))
        return {"id": f"hold-{sku}"}

    @node("shop.release")
    async def release(hold: str) -> None:
        calls.append(("release", hold))

    return [reserve, release]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION))
async def test_a_saved_run_is_read_and_undone(version, tmp_path):
    with closing(sqlite3.connect(tmp_path / "saved.db")) as database:
        database.executescript((SAVED / f"format-{version}.sql").read_text())
        [(run_id,)] = database.execute("SELECT run_id FROM runs")
    calls = []
    async with (
        embedded(f"sqlite://{tmp_path}/saved.db") as engine,
        Worker(shop(calls), engine.address),
        Client(engine.address) as client,
    ):
        assert (await client.get_run(run_id)).status == "waiting-approval"
        await client.cancel(run_id)
        result = await client.result(run_id)
    assert (result.status, result.compensation_status) == ("cancelled", "completed")
    assert calls == [("release", "hold-a-1")]


async def save(folder):
    async with (
        embedded(f"sqlite://{folder}/new.db") as engine,
        Worker(shop([]), engine.address),
        Client(engine.address) as client,
    ):
        await client.register(ORDER)
        handle = await client.start("order", {"sku": "a-1"})
        async for event in client.events(handle.run_id):
            if event.type == "node.suspended":
                break
    with closing(sqlite3.connect(f"{folder}/new.db")) as database:
        (SAVED / f"format-{FORMAT_VERSION}.sql").write_text("\n".join(database.iterdump()) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(save(temporary))
