"""The first release's smallest saved database. test_saved_runs.py has the fuller ones."""

import sqlite3
from contextlib import closing
from pathlib import Path

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, Worker, node

SAVED = Path(__file__).parent / "saved"


def shop(calls):
    @node("shop.reserve")
    async def reserve(sku: str) -> dict:
        calls.append(("reserve", sku))
        return {"id": f"hold-{sku}"}

    @node("shop.release")
    async def release(hold: str) -> None:
        calls.append(("release", hold))

    return [reserve, release]


async def test_a_saved_run_is_read_and_undone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "saved.db")) as database:
        database.executescript((SAVED / "format-1.sql").read_text())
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
