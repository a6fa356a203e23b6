"""A value that the database itself cannot return is treated like any other corrupt one."""

import asyncio
import os
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from flowkeel.hosting.single_process import embedded
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of
from flowkeel.sdk import Client
from flowkeel.store.open import open_store
from tests.store.writer import EVERY_PARTITION, Writer, run_row

GATE = {
    "id": "gate",
    "variables": [{"name": "note", "type": "string"}],
    "nodes": [{"id": "review", "typeId": "core.approvalGate"}],
}


def damage(request, url, table, large):
    """Break the chain of pages that holds `large`, which is the only large value in the table."""
    if url.startswith("sqlite"):
        path = Path(url.removeprefix("sqlite://"))
        content = bytearray(path.read_bytes())
        for page in range(0, len(content), 4096):
            if content[page + 4 : page + 4096] in large.encode():
                content[page : page + 4] = b"\x7f\xff\xff\xff"  # the number of the next page
        path.write_bytes(content)
    else:
        postgres = request.getfixturevalue("postgres")
        toast = f"SELECT reltoastrelid::regclass FROM pg_class WHERE oid = 'flowkeel.{table}'::regclass"
        name = postgres.execute(toast, url)
        postgres.execute("CREATE EXTENSION pg_surgery", url)
        postgres.execute(
            f"SELECT heap_force_kill('{name}', array_agg(ctid)) FROM {name} WHERE chunk_seq = 1", url
        )


async def test_every_read_returns_the_rows_around_a_damaged_one(request, database_url):
    store, large = await open_store(database_url), os.urandom(10_000).hex()
    writer = await Writer.of(store)
    first, other = await writer.start(run_row("t/a"), run_row("t/b"))
    rows = [first, writer.row("t/a", "x", payload={"note": large}), writer.row("t/a", "y")]
    await writer.commit(log=rows[1:])
    await store.close()
    damage(request, database_url, "log", large)
    rows[1].data = bytes(len(rows[1].data))
    chunks = [row.data for row in rows]

    store = await open_store(database_url)
    loaded = await store.runs.load(["t/a", "t/b"])
    assert (loaded["t/a"].chunks, loaded["t/b"].chunks) == (chunks, [other.data])
    assert await store.runs.read_log("t/a", 0, 10**6) == (chunks, False)
    assert await store.outbox.read(partition_of("t/a"), 0, 9, 10**6) == rows
    assert [row async for row in store.outbox.of_run("t/a", 1000)] == rows
    await store.close()


@pytest.mark.parametrize("table", ["log", "bundles"])
async def test_its_run_is_set_aside_and_can_be_ended(request, database_url, table):
    large = os.urandom(10_000).hex()
    default = {"defaultValue": large} if table == "bundles" else {}
    async with embedded(database_url) as engine, Client(engine.address) as client:
        await client.register(GATE | {"variables": [GATE["variables"][0] | default]})
        run_id = (await client.start("gate", {"note": "" if default else large})).run_id
    damage(request, database_url, table, large)

    async with asyncio.timeout(20), embedded(database_url) as engine, Client(engine.address) as client:
        with pytest.raises(FlowkeelError, match=r"set aside: .*(is corrupt|is damaged)"):
            await client.pause(run_id)
        assert [run.run_id for run in (await client.list_runs(attention="set-aside")).items] == [run_id]
        await client.cancel(run_id, keep_effects=True)
        assert [run.run_id for run in (await client.list_runs(status="cancelled")).items] == [run_id]


async def test_a_corrupt_schedule_stops_no_other_and_registering_repairs_it(database_url):
    yearly = {"id": "yearly", "type": "schedule", "config": {"cron": "0 0 1 1 *"}}
    broken, sound = ({"id": name, "triggers": [yearly], "nodes": GATE["nodes"]} for name in ("a", "b"))
    async with embedded(database_url) as engine, Client(engine.address) as client:
        await client.register(broken, sound)
    store = await open_store(database_url)
    await store.database.general.fetch(
        "UPDATE schedules SET declaration = $1 WHERE workflow_id = 'a'", b"junk"
    )
    with capture_logs() as logged:
        for _ in range(2):
            assert [each.workflow_id for each in await store.schedules.due(EVERY_PARTITION, 2**62, 9)] == [
                "b"
            ]
    assert [line["workflow_id"] for line in logged] == ["a"]
    await store.close()

    async with embedded(database_url) as engine, Client(engine.address) as client:
        with pytest.raises(FlowkeelError, match=r"schedule of a is corrupt.*register the workflow again"):
            await client.list_schedules()
        await client.register(broken)
        assert [each.workflow_id for each in await client.list_schedules()] == ["a", "b"]
    store = await open_store(database_url)
    assert len(await store.schedules.due(EVERY_PARTITION, 2**62, 9)) == 2
    await store.close()
