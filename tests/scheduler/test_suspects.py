"""A task that kills its workers is parted from the others, and fails alone."""

import asyncio

import pytest

from tests.simulation.desk import scripted
from tests.support.core import flow, work

ONCE = {"retry": {"maxAttempts": 1}}
FLOWS = [flow(work("a", settings=ONCE), id=name) for name in ("main", "poison", "long")]


async def serve(desk, crashes, kills_after_s=0.2, capacity=64):
    """One worker at a time, started again whenever it dies."""
    while True:
        worker = desk.worker(capacity)

        def begin(held, worker=worker):
            if held.task.workflow_id == "poison":
                worker.later(kills_after_s, worker.kill)
            else:
                worker.later(3600 if held.task.workflow_id == "long" else 1, worker.succeed, held)

        worker.begin = begin
        await desk.until(lambda worker=worker: not worker.alive, within_s=10_000)
        crashes.append(desk.now)
        await asyncio.sleep(0.5)


@pytest.mark.parametrize("poisons", [1, 3])
@scripted
async def test_neighbours_complete_and_most_of_them_in_company(desk, poisons):
    await desk.open(*FLOWS)
    healthy = [await desk.start() for _ in range(40)]
    killers = [await desk.start("poison") for _ in range(poisons)]
    crashes, began = [], desk.now
    desk.rig.outside.spawn(serve(desk, crashes))

    assert [await desk.ending(run) for run in killers] == ["flowkeel.worker_lost"] * poisons
    assert [await desk.ending(run) for run in healthy] == ["completed"] * 40
    assert len(crashes) <= 2 + 2 * poisons
    assert desk.now - began < 30  # one at a time would take 40 s


@scripted
async def test_a_slow_killer_in_a_busy_system_is_caught_and_work_goes_on(desk):
    await desk.open(*FLOWS)
    killer, healthy = await desk.start("poison"), []
    desk.rig.outside.spawn(serve(desk, [], kills_after_s=20))
    while not killer.ended:
        healthy.append(await desk.start())
        await asyncio.sleep(0.7)
        assert len(healthy) < 300

    assert await desk.ending(killer) == "flowkeel.worker_lost"
    assert {await desk.ending(run) for run in healthy} == {"completed"}


@scripted
async def test_a_long_task_that_runs_alone_holds_others_up_only_briefly(desk):
    await desk.open(*FLOWS)
    await desk.start("long")
    for _ in range(3):
        worker = desk.worker()
        await desk.task(worker)
        worker.kill()
    await asyncio.sleep(1)
    desk.rig.outside.spawn(serve(desk, []))
    await asyncio.sleep(1)

    assert await desk.ending(await desk.start(), within_s=13) == "completed"
