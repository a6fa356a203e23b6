import asyncio
import subprocess
import sys
import threading
import traceback

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.store.open import open_store
from tests.store.writer import Writer, run_row
from tests.support.servers import free_port


async def test_a_newer_format_is_refused(database_url):
    store = await open_store(database_url)
    await store.database.general.fetch("INSERT INTO stored_format VALUES ($1)", FORMAT_VERSION + 1)
    await store.close()
    with pytest.raises(StoreUnavailable):
        await store.catalog.revision("t")
    with pytest.raises(FlowkeelError, match=f"format {FORMAT_VERSION} or older, found {FORMAT_VERSION + 1}"):
        await open_store(database_url)


async def test_services_that_start_together_migrate_once(postgres_url):
    stores = await asyncio.gather(*(open_store(postgres_url) for _ in range(4)))
    assert len(await stores[0].database.general.fetch("SELECT * FROM stored_format")) == FORMAT_VERSION
    for store in stores:
        await store.close()


async def test_a_sqlite_file_serves_one_process_at_a_time(tmp_path):
    path = tmp_path / "new folder" / "runs.db"
    url = f"sqlite://{path}"
    store = await open_store(url)
    await (await Writer.of(store)).start(run_row("t/a"))
    assert await store.database.general.fetch("PRAGMA synchronous") == [(2,)]
    assert await store.database.general.fetch("PRAGMA journal_mode") == [("wal",)]
    assert path.stat().st_mode & 0o077 == 0

    script = f"import asyncio, flowkeel.store.open as o; asyncio.run(o.open_store({url!r}))"
    second = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "is in use by another process" in second.stderr
    await store.close()

    store = await open_store(url)
    assert len((await Writer.of(store, "two")).leases) == 32, "it need not wait for the old lease to end"
    assert list(await store.runs.rows(["t/a"])) == ["t/a"]
    await store.close()


async def test_a_file_that_is_not_a_database_is_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("notes " * 100)
    with pytest.raises(FlowkeelError, match="not a database"):
        await open_store(f"sqlite://{path}")
    assert path.read_text() == "notes " * 100


async def test_a_store_in_memory_has_no_thread_and_takes_the_given_clock():
    threads, now = set(threading.enumerate()), [1000]
    store = await open_store("sqlite://:memory:", now_ms=lambda: now[0])
    await Writer.of(store, "one", ttl_ms=500)
    assert (await Writer.of(store, "two")).leases == []
    now[0] += 500
    assert len((await Writer.of(store, "two")).leases) == 32
    assert set(threading.enumerate()) <= threads
    await store.close()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://app:s3cret@127.0.0.1:{closed}/runs", "cannot use PostgreSQL at 127.0.0.1"),
        ("postgresql://127.0.0.1:{closed}/runs?password=s3cret", "cannot use PostgreSQL at 127.0.0.1"),
        ("postgresql://127.0.0.1:{closed}?password=a@s3cret", "cannot use PostgreSQL at 127.0.0.1"),
        ("postgresql://app:a?s3cret#@127.0.0.1:{closed}/runs", "cannot use PostgreSQL at 127.0.0.1"),
        ("postgresql://postgres:s3cret@127.0.0.1:{open}/absent", '"absent" does not exist'),
        ("postgresql://app:12/s3cret@127.0.0.1:{closed}/runs", "percent-encoded"),
        ("postgresql://app:a@s3cret@127.0.0.1:{closed}/runs", "percent-encoded"),
        ("postgresql://127.0.0.1:s3cret/runs", "cannot be read"),
        ("mysql://app:s3cret@127.0.0.1:{closed}/runs", "expected a database URL"),
    ],
)
async def test_a_bad_url_gets_a_clear_error_without_its_password(postgres, url, cause):
    with pytest.raises(FlowkeelError, match=cause) as caught:
        await open_store(url.format(closed=free_port(), open=postgres.port))
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


async def test_white_space_around_the_url_is_ignored(writer, store, database_url):
    await writer.start(run_row("t/a"))
    await store.close()
    again = await open_store(f" {database_url}\n")
    assert list(await again.runs.rows(["t/a"])) == ["t/a"]
    await again.close()
