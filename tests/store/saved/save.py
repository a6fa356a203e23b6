"""Saves the databases of the release that runs this, and what that release itself makes of them.

Run it from the project's root before the stored format rises, with the Python of the last release:

    .venv/release/bin/python -m tests.store.saved.save
"""

import asyncio
import gzip
import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest import mock

from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.store.open import open_store
from tests.store.saved.cases import CASES, DEFINITIONS
from tests.store.saved.finishing import divergences, dump_path, execute, finish, load, serving
from tests.support.servers import Postgres

FOLDER = Path(__file__).parent / f"format-{FORMAT_VERSION}"
# The runs are made in the past, so that their timers are due whenever the databases are opened.
_EARLIER_MS = 5 * 365 * 86_400_000
_QUIET_S = 5
_CLOCK = """CREATE OR REPLACE FUNCTION flowkeel.now_ms() RETURNS bigint LANGUAGE sql STABLE
            AS 'SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint{}'"""


async def save(url):
    """The dump is taken while everything runs, so it is what a crash would leave."""
    is_postgres = url.startswith("postgresql")
    await (await open_store(url)).close()
    if is_postgres:
        await execute(url, _CLOCK.format(f" - {_EARLIER_MS}"))
    real_ns = time.time_ns
    with mock.patch("time.time_ns", lambda: real_ns() - _EARLIER_MS * 1_000_000):
        async with serving(url, [], saving=True) as client:
            saved = await _start_runs(client)
            if is_postgres:
                await execute(url, _CLOCK.format(""))
            script = _dump_postgres(url) if is_postgres else _dump_sqlite(url)
    dump_path(FOLDER, url).write_bytes(gzip.compress(script.encode(), mtime=0))
    return saved


async def _start_runs(client):
    await client.register(*DEFINITIONS)
    runs = {}
    for name, case in CASES.items():
        runs[name] = (await client.start(name, case.inputs, idempotency_key=name)).run_id
        for action in case.before:
            await action(client, runs[name])
    await asyncio.sleep(_QUIET_S)
    every = (await client.list_runs(page_size=1000)).items
    return {
        "runs": runs,
        "statuses": dict(sorted((run.run_id, [run.status, run.compensation_status]) for run in every)),
        "unwinding": sorted(run.run_id for run in every if run.compensation_status != "none"),
    }


def _dump_postgres(url):
    options = ["--schema=flowkeel", "--no-owner", "--no-privileges", "--inserts"]
    script = subprocess.check_output(["pg_dump", *options, url], text=True)
    return re.sub(r"(?m)^\\.*\n", "", script)  # commands of psql's own


def _dump_sqlite(url):
    with tempfile.TemporaryDirectory() as copy:  # the engine holds the file's lock
        path = Path(url.removeprefix("sqlite://"))
        for part in path.parent.glob(f"{path.name}*"):
            shutil.copy(part, copy)
        with closing(sqlite3.connect(Path(copy) / path.name)) as database:
            return "\n".join(database.iterdump())


async def expected_of(new_database):
    saved, url, calls = await save(new_database()), new_database(), []
    await load(FOLDER, url)
    async with serving(url, calls) as client:
        outcomes = await finish(client, calls, saved)
        assert all(isinstance(each, dict) for each in outcomes.values()), outcomes
        diverging = [name for name, run_id in saved["runs"].items() if await divergences(client, run_id)]
    return saved | {"outcomes": outcomes, "diverging": diverging}


async def main():
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        expected = await expected_of(lambda: f"sqlite://{tempfile.mkdtemp(dir=folder)}/saved.db")
        assert await expected_of(server.create_database) == expected
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
