"""What other work on the same deployment costs the 3-step chain."""

import asyncio
from itertools import count, cycle

from benchmarks import workflows
from benchmarks.wide.table import case, once_ms, rate


async def _beside(run, work):
    """The time of `work`, and of the slowest of the runs that are made one at a time meanwhile."""
    working, slowest_ms = asyncio.create_task(once_ms(work)), 0
    while not working.done():
        slowest_ms = max(slowest_ms, await once_ms(run()))
    return f"{await working:,.0f} ms; the slowest run beside it took {slowest_ms:,.0f} ms"


@case
async def large_runs(rig):
    client, run = rig.client, await rig.prepare(workflows.chain(3))
    await run()
    for items in (5000, 50_000):
        workload = workflows.mapped(items)
        yield f"Running a map of {items:,}", await _beside(run, (await rig.prepare(workload))())
        [latest] = (await client.list_runs(workflow_id=workload.workflow_id, page_size=1)).items
        reads = asyncio.gather(*(client.get_run(latest.run_id) for _ in range(8)))
        yield "Reading it 8 times at once", await _beside(run, reads)
        yield "Replaying it", await _beside(run, client.fork(latest.run_id, "replay"))


@case
async def registrations(rig):
    async def keep_registering():
        for number in count():
            await rig.prepare(workflows.chain(3, name=f"new-{number}"))
            await asyncio.sleep(0.5)

    runs = [await rig.prepare(workflows.chain(3, name=f"in-use-{number}")) for number in range(1000)]
    await asyncio.gather(*(run() for run in runs))
    in_turn = cycle(runs)
    yield "1,000 workflows in turn", await rate(lambda: next(in_turn)())
    registering = asyncio.create_task(keep_registering())
    yield "The same, with two registrations a second", await rate(lambda: next(in_turn)())
    registering.cancel()
