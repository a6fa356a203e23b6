"""The 3-step chain on other deployments."""

import asyncio
from functools import partial

import asyncpg
import psutil

from benchmarks import measure, workflows
from benchmarks.wide.table import case, rate_and_alone

_IDLE_S = 10
# Copies of one finished run, as old as the store and spread over its time. None is to be published.
_A_MILLION_COPIES = """
INSERT INTO flowkeel.runs
SELECT 'default/' || md5(n::text), tenant, n % 32, workflow_id, plan_digest, created_at_ms - n * 1000,
       parent_id, source_id, tags, status, compensation_status, attention, wake_at_ms, ended_at_ms
FROM flowkeel.runs, generate_series(1, 1000000) AS n;
INSERT INTO flowkeel.log
SELECT 'default/' || md5(n::text), first_record, 0, n % 32, -n * 8 - position, workflow_id, false, data
FROM flowkeel.log, generate_series(1, 1000000) AS n;
CHECKPOINT
"""


async def _chain(rig):
    return await rate_and_alone(await rig.prepare(workflows.chain(3)))


@case(authentication=True, tls=True)
async def secured(rig):
    key = await rig.client.create_key("default", "benchmark", ["read", "run", "author"])
    async with rig.cluster.client(api_key=key.secret) as rig.client:
        yield "API keys and mutual TLS", await _chain(rig)


@case(schedulers=2)
async def two_schedulers(rig):
    yield "Two schedulers on the same cores", await _chain(rig)


@case(workers=16)
async def many_workers(rig):
    yield "16 workers on the same cores", await _chain(rig)


@case(sqlite=True)
async def sqlite(rig):
    yield "SQLite", await _chain(rig)


@case(postgres_settings={"commit_delay": 5000, "commit_siblings": 0})
async def slow_commits(rig):
    yield "5 ms added to each commit", await _chain(rig)


@case
async def million_runs(rig):
    await (await rig.prepare(workflows.chain(3)))()
    connection = await asyncpg.connect(rig.database_url)
    for statement in _A_MILLION_COPIES.split(";"):
        await connection.execute(statement)
    await connection.close()
    yield "A store of a million runs", await _chain(rig)
    listing = partial(rig.client.list_runs, status="completed")
    yield "Listing 100 of a million runs", f"{await measure.median_ms(listing):.1f} ms"


@case
async def idle(rig):
    await (await rig.prepare(workflows.chain(3)))()
    before = rig.cpu_seconds()
    await asyncio.sleep(_IDLE_S)
    used = rig.cpu_seconds() - before
    for process in rig.cluster.processes:
        name = process.name.partition("-")[0]
        mebibytes = psutil.Process(process.pid).memory_full_info().pss / 2**20
        yield f"Idle {name}", f"{mebibytes:.0f} MiB (PSS); {used[name] / _IDLE_S:.1%} of a core"
