"""What a migration does to the processes of an older release."""

import asyncio
from pathlib import Path

import asyncpg
import pytest

from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.store.open import open_store
from tests.store.saved.finishing import load
from tests.support.cluster import FLOWKEEL, Process
from tests.support.servers import free_port

FENCED = [
    "INSERT INTO replicas VALUES ('old', 'old:1', now_ms() + 3000, false)",
    "UPDATE partitions SET owner = 'old', epoch = epoch + 1",
    "INSERT INTO catalogues VALUES ('new', 0)",
    "INSERT INTO bundles SELECT * FROM bundles ON CONFLICT DO NOTHING",
    "UPDATE schedules SET paused = true",
    "UPDATE api_keys SET revoked_at_ms = 1",
    "DELETE FROM runs",
]


async def test_an_older_release_loses_its_leases_and_can_change_nothing(postgres, postgres_url):
    await load(Path(__file__).parent / "saved" / "format-1", postgres_url)
    settings = {"application_name": "flowkeel", "search_path": "flowkeel"}
    older = await asyncpg.connect(postgres_url, server_settings=settings)
    held = "SELECT partition::text, epoch FROM partitions UNION ALL SELECT tenant, revision FROM catalogues"
    before = set(map(tuple, await older.fetch(held)))

    await (await open_store(postgres_url)).close()

    assert before.isdisjoint(map(tuple, await older.fetch(held)))
    assert await older.fetch("SELECT FROM replicas") == []
    for statement in FENCED:
        with pytest.raises(asyncpg.RaiseError, match="a newer Flowkeel"):
            await older.execute(statement)
    await older.close()
    assert postgres.execute("UPDATE flowkeel.schedules SET paused = true", postgres_url) == "UPDATE 1"


async def test_a_migration_that_meets_a_deadlock_begins_again(postgres, postgres_url):
    await load(Path(__file__).parent / "saved" / "format-1", postgres_url)
    older = await asyncpg.connect(postgres_url, server_settings={"deadlock_timeout": "1min"})
    async with older.transaction():
        await older.execute("LOCK TABLE flowkeel.replicas")
        opening = asyncio.create_task(open_store(postgres_url))
        while not await older.fetch("SELECT FROM pg_locks WHERE NOT granted"):
            await asyncio.sleep(0.005)
        await older.execute("LOCK TABLE flowkeel.partitions")
    await older.close()
    await (await opening).close()
    assert postgres.execute("SELECT max(version) FROM flowkeel.stored_format", postgres_url) == str(
        FORMAT_VERSION
    )


@pytest.mark.parametrize("service", ["scheduler", "planner"])
def test_a_process_that_finds_a_newer_format_stops(postgres, postgres_url, tmp_path, service):
    command = [
        *FLOWKEEL,
        "serve",
        service,
        "--listen",
        f"127.0.0.1:{free_port()}",
        "--database",
        postgres_url,
    ]
    if service == "scheduler":
        command += ["--planner", f"127.0.0.1:{free_port()}", "--compensation", f"127.0.0.1:{free_port()}"]
    with Process(service, command, tmp_path) as process:
        postgres.execute(f"INSERT INTO flowkeel.stored_format VALUES ({FORMAT_VERSION + 1})", postgres_url)
        assert process.wait() != 0
    assert "A newer Flowkeel wrote it" in process.log
    assert "Traceback" not in process.log
