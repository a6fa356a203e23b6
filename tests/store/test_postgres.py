"""What only PostgreSQL has: other clients, cached plans, and a server that can go away."""

import asyncio
import contextlib

import asyncpg
import pytest

from flowkeel.model.ids import partition_of
from flowkeel.store import postgres_commit
from flowkeel.store.errors import CommitRefused, StoreUnavailable
from flowkeel.store.open import open_store
from flowkeel.store.postgres import COMMIT_SETTINGS
from tests.store.writer import Writer, run_row


@pytest.fixture
def database_url(postgres_url):
    return postgres_url


@pytest.fixture
async def other(store, database_url):
    """Another replica's connection for commits."""
    connection = await asyncpg.connect(database_url, server_settings=COMMIT_SETTINGS)
    yield connection
    connection.terminate()


async def until_one_waits_for_a_lock(store):
    while not await store.database.general.fetch("SELECT FROM pg_locks WHERE NOT granted"):
        await asyncio.sleep(0.005)


async def test_a_plan_made_for_empty_tables_only_probes_them(other):
    await other.execute("VACUUM ANALYZE")
    await other.execute(f"PREPARE hot AS {postgres_commit.statement(*[True] * 9)}")
    nothing = ", ".join(["'{}'"] * 12)
    plan = [line for (line,) in await other.fetch(f"EXPLAIN EXECUTE hot({nothing})")]
    scans = [n for n, line in enumerate(plan) if "Scan using" in line or "Seq Scan" in line]
    assert len(scans) == 5
    assert all("Index Cond" in plan[n + 1] for n in scans), "\n".join(plan)


async def test_commits_are_synchronous_whatever_the_default(postgres, postgres_url):
    postgres.execute(f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET synchronous_commit = off")
    store = await open_store(postgres_url)
    await store.database.general.fetch(
        "ALTER TABLE log ADD mode text DEFAULT current_setting('synchronous_commit')"
    )
    await (await Writer.of(store)).start(run_row("t/a"))
    await store.close()
    assert postgres.execute("SELECT mode FROM flowkeel.log", postgres_url) == "on"


async def test_a_takeover_waits_for_the_commit_in_flight_and_sees_it(store, writer, other):
    await store.leases.leave("one")
    async with other.transaction():
        await other.execute(*postgres_commit.query_of(writer.starting(run_row("t/a"))))
        takeover = asyncio.create_task(Writer.of(store, "two"))
        await until_one_waits_for_a_lock(store)
    assert (await takeover).leases[partition_of("t/a")].head == 1


async def test_a_commit_that_waited_for_a_takeover_is_fenced_and_heartbeats_go_on(store, writer, other):
    async with other.transaction():
        await other.execute("UPDATE partitions SET epoch = epoch + 1 WHERE partition = 5")
        commit = asyncio.create_task(writer.start(run_row("t/a")))
        await until_one_waits_for_a_lock(store)
        await other.execute("LOCK TABLE api_keys")
        reads = asyncio.gather(*(store.keys.list() for _ in range(20)))
        assert (await store.leases.heartbeat("one", "one:7470", 60_000, False)).replicas == ("one",)
    await reads
    with pytest.raises(CommitRefused) as caught:
        await commit
    assert caught.value.lost_partitions == {5}


async def test_a_client_frozen_in_a_commit_cannot_stop_a_takeover(store, writer, other):
    await other.execute("SET idle_in_transaction_session_timeout = 0; BEGIN")
    await other.execute(*postgres_commit.query_of(writer.starting(run_row("t/a"))))
    await store.leases.leave("one")
    with pytest.raises(StoreUnavailable):
        await Writer.of(store, "two")
    assert len((await Writer.of(store, "two")).leases) == 32
    assert await store.runs.rows(["t/a"]) == {}


async def test_an_abandoned_commit_cannot_land_after_the_next(store, writer, other):
    async with other.transaction():
        await other.execute("SELECT FROM partitions WHERE partition = 5 FOR UPDATE")
        abandoned = asyncio.create_task(writer.start(run_row("t/a")))
        await until_one_waits_for_a_lock(store)
        abandoned.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await abandoned
        del writer.epochs[5]
        await writer.start(run_row("t/b"))
        assert not await store.database.general.fetch("SELECT FROM pg_locks WHERE NOT granted")
    assert list(await store.runs.rows(["t/a", "t/b"])) == ["t/b"]


async def test_it_rides_out_a_crash_of_the_server(postgres, store, writer):
    await writer.start(run_row("t/a"))
    second = writer.starting(run_row("t/b"))
    postgres.kill()
    try:
        for call in (store.runs.commit(second), store.runs.load(["t/a"]), store.leases.leave("nobody")):
            with pytest.raises(StoreUnavailable):
                await call
    finally:
        postgres.start()
    await store.runs.commit(second)
    assert set(await store.runs.load(["t/a", "t/b"])) == {"t/a", "t/b"}
