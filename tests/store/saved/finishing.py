"""Loads a saved database, takes its runs to their ends, and says what became of each."""

import asyncio
import gzip
import json
import sqlite3
from contextlib import asynccontextmanager, closing

import asyncpg

from flowkeel.hosting.single_process import embedded
from flowkeel.model.values import to_text
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.sdk import Client, Worker
from tests.store.saved.cases import CASES, nodes, until

_PATIENCE_S = 45


def dump_path(folder, url):
    return folder / f"{url.partition(':')[0]}.sql.gz"


async def load(folder, url):
    script = gzip.decompress(dump_path(folder, url).read_bytes()).decode()
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite://"))) as database:
            database.executescript(script)
    else:
        await execute(url, script)


async def execute(url, script):
    connection = await asyncpg.connect(url)
    await connection.execute(script)
    await connection.close()


@asynccontextmanager
async def serving(url, calls, *, saving=False):
    async with (
        embedded(url, settings=SchedulerSettings(worker_grace_ms=100)) as engine,
        Worker(nodes(calls, saving=saving), engine.address, drain_timeout_s=0),
        Client(engine.address) as client,
    ):
        yield client


async def finish(client, calls, saved):
    """By case. One that goes wrong has its exception as its outcome, so that it hides no other."""
    outcomes = await asyncio.gather(
        *(asyncio.wait_for(_finish(client, calls, saved, name), _PATIENCE_S) for name in CASES),
        return_exceptions=True,
    )
    return dict(zip(CASES, outcomes, strict=True))


async def _finish(client, calls, saved, name):
    run_id = saved["runs"][name]
    for action in CASES[name].after:
        await action(client, run_id)
    outcome = await _outcome(client, calls, saved, run_id)
    return json.loads(to_text(outcome))


async def _outcome(client, calls, saved, run_id):
    result = await client.result(run_id)
    plan = await until(lambda: client.get_compensation(run_id), _is_settled)
    run = await client.get_run(run_id)
    family = await client.get_ancestry(run_id)
    relatives = sorted(each.run_id for each in family.children + family.forks)

    def described(task, inputs):
        # Only a plan that had been made by then has promised its effect ids.
        promised = task.forward_effect_id is None or run_id in saved["unwinding"]
        return to_text([task.node_id, inputs, task.forward_effect_id, task.effect_id if promised else None])

    return {
        "status": result.status,
        "error": result.error and result.error.code,
        "outputs": result.outputs,
        "nodes": {each.node_id: each.status for each in run.nodes},
        "compensation": plan.status,
        "undone": [each.node_id for each in plan.attempts if each.outcome == "succeeded"],
        "calls": sorted({described(task, inputs) for task, inputs in calls if task.run_id == run_id}),
        "relatives": [await _outcome(client, calls, saved, each) for each in relatives],
    }


def _is_settled(plan):
    under_way = ("pending", "running")
    return plan.status not in under_way and not any(each.state in under_way for each in plan.entries)


async def divergences(client, run_id):
    replay = await client.fork(run_id, "replay")
    await client.result(replay.run_id)
    return [event.payload async for event in client.events(replay.run_id) if event.type == "replay.diverged"]
