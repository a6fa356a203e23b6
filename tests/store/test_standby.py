"""Nothing counts as done, or is shown, while only the primary has it."""

import asyncio

import asyncpg
import pytest
from structlog.testing import capture_logs

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.open import open_store
from tests.store.saved.cases import until
from tests.store.writer import run_row
from tests.support.postgres_servers import Standby
from tests.support.servers import Postgres

WAITING = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
YEARLY = {"id": "yearly", "type": "schedule", "config": {"cron": "0 0 1 1 *"}}
WORKFLOW = {"id": "w", "triggers": [YEARLY], "nodes": [{"id": "a", "typeId": "core.approvalGate"}]}


@pytest.fixture(scope="module")
def pair():
    with Postgres() as primary, Standby(primary) as standby:
        yield primary, standby


@pytest.fixture
def standby(pair):
    yield pair[1]
    pair[1].start()


@pytest.fixture
def database_url(pair):
    return pair[0].create_database()


async def as_operator(url, sql):
    connection = await asyncpg.connect(url)
    try:
        return await connection.fetch(sql)
    finally:
        await connection.close()


async def cut_short(url, how="terminate"):
    """End the waits for the standby, as soon as there is one."""
    await until(lambda: as_operator(url, f"SELECT pg_{how}_backend(pid) FROM ({WAITING}) AS waiting"))


async def assert_waits(url, *calls):
    """They come to wait for the standby, and none is answered."""
    tasks = list(map(asyncio.ensure_future, calls))
    await until(lambda: as_operator(url, WAITING), lambda found: found or any(task.done() for task in tasks))
    assert not (await asyncio.wait(tasks, timeout=0.2))[0]
    return asyncio.gather(*tasks)


@pytest.mark.parametrize("how", ["terminate", "cancel"])
async def test_a_commit_in_doubt_counts_once_the_standby_has_it(store, writer, standby, database_url, how):
    commit = writer.starting(run_row("t/b"))
    await writer.start(run_row("t/a"))
    await store.runs.rows(["t/a"])
    standby.stop()
    first = asyncio.create_task(store.runs.commit(commit))
    await cut_short(database_url, how)
    with pytest.raises(StoreUnavailable):
        await first
    again = await assert_waits(database_url, store.runs.commit(commit), store.runs.rows(["t/b"]))
    standby.start()
    assert list((await again)[1]) == ["t/b"]


async def test_a_commit_that_was_given_up_on_stays_hidden(store, writer, standby, database_url):
    await writer.start(run_row("t/a"))
    standby.stop()
    commit = writer.starting(run_row("t/b"))
    (await assert_waits(database_url, store.runs.commit(commit))).cancel()
    again = asyncio.create_task(store.runs.commit(commit))
    await until(lambda: as_operator(database_url, WAITING), lambda found: len(found) == 2 or again.done())
    assert not again.done()
    assert len(await as_operator(database_url, "SELECT FROM flowkeel.runs")) == 1
    standby.start()
    await again


async def test_what_a_restart_uncovers_is_not_read(pair, store, writer, standby, database_url):
    await writer.start(run_row("t/a"))
    standby.stop()
    lost = await assert_waits(database_url, writer.start(run_row("t/b")))
    pair[0].kill()
    with pytest.raises(StoreUnavailable):
        await lost
    pair[0].start()
    reading = await assert_waits(database_url, store.runs.rows(["t/b"]))
    standby.start()
    assert list((await reading)[0]) == ["t/b"]


async def test_a_write_that_another_process_left_in_doubt_is_not_found_done(store, standby, database_url):
    await store.catalog.revision("t")
    other = await open_store(database_url)
    await other.catalog.revision("t")
    standby.stop()
    first = asyncio.create_task(other.catalog.put_bundle("t", "digest", b"plan"))
    await cut_short(database_url)
    with pytest.raises(StoreUnavailable):
        await first
    again = await assert_waits(database_url, store.catalog.put_bundle("t", "digest", b"plan"))
    standby.start()
    await again
    await other.close()


async def test_a_repeated_call_waits_for_the_standby_as_the_first_did(standby, database_url):
    async with embedded(database_url) as engine, Client(engine.address) as client:
        await client.register(WORKFLOW)
        key = await client.create_key("default", "ops", ["read"])
        repeatable = [
            lambda: client.register(WORKFLOW),
            lambda: client.start("w", idempotency_key="one"),
            lambda: client.pause_schedule("w", "yearly"),
            lambda: client.revoke_key(key.key.key_id),
        ]
        for _ in range(2):  # so that each finds a connection that is open
            await asyncio.gather(*(call() for call in repeatable))
        standby.stop()
        repeats = await assert_waits(database_url, *(call() for call in repeatable))
        standby.start()
        await repeats


async def test_every_acknowledged_start_outlives_a_failover():
    with Postgres() as primary, Standby(primary) as standby:
        url = f"postgresql://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
        async with embedded(url) as engine, Client(engine.address) as client:
            await client.register(WORKFLOW)
            before = await client.start("w")
            standby.stop()
            starting = asyncio.create_task(client.start("w"))
            while not await as_operator(primary.url(), "SELECT FROM flowkeel.runs OFFSET 1"):
                await cut_short(primary.url())
            await assert_waits(primary.url(), starting)
            primary.kill()
            standby.start().promote()
            during = await starting
        stored = standby.execute("SELECT run_id FROM flowkeel.runs").split()
    assert sorted(stored) == sorted([before.run_id, during.run_id])


async def test_a_scheduler_that_starts_while_the_standby_is_down_waits_for_it(store, standby, database_url):
    async def start():
        async with embedded(database_url) as engine, Client(engine.address) as client:
            return await client.register(WORKFLOW)

    standby.stop()
    starting = asyncio.create_task(start())
    with capture_logs() as logged:
        await until(
            lambda: asyncio.sleep(
                0, starting.done() or any("standby" in each.get("cause", "") for each in logged)
            )
        )
    standby.start()
    assert [version.workflow_id for version in await starting] == ["w"]
