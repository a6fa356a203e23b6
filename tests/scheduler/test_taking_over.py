"""What a run's next owner takes up: tasks that are out, and children that are yet to start."""

import asyncio

from flowkeel.engine.nodes import task
from flowkeel.scheduler.runs.fairness.time_slicer import EFFECTS_PER_SLICE
from tests.scheduler.test_large_runs import Turns
from tests.scheduler.test_plans import restart
from tests.simulation.desk import scripted
from tests.support.core import core, flow, work


@scripted
async def test_a_child_that_outlives_its_parents_cancel_starts_although_it_waited_through_a_failover(desk):
    config = {"workflowId": "main", "propagateCancellation": False}
    calls = [core(f"call{number}", "subWorkflow", config) for number in range(8)]
    await desk.open(flow(work("a")), flow(*calls, id="parent"), max_live_runs=4)
    parent = await desk.start("parent")
    await asyncio.sleep(1)
    await desk.call("cancel_run", parent)
    await asyncio.sleep(1)
    assert len(desk.runs) < 9

    await restart(desk)
    desk.worker(succeeds=True)

    assert await desk.ending(parent) == "cancelled"
    await desk.until(lambda: len(desk.runs) == 9)
    assert [await desk.ending(run) for run in desk.runs.values() if run is not parent] == ["completed"] * 8


@scripted
async def test_a_large_maps_tasks_are_offered_again_a_slice_at_a_time(desk, monkeypatch):
    items = list(range(2 * EFFECTS_PER_SLICE + 100))
    await desk.open(flow(core("each", "map", {"items": "inputs.items", "typeId": "test.work"})))
    worker, run = desk.worker(capacity=len(items)), await desk.start(items=items)
    await desk.task(worker, len(items))
    turns = Turns()
    monkeypatch.setattr(desk.rig.history, "_check_standing", lambda _: None)  # it would be counted too
    monkeypatch.setattr(task, "run_task", turns.counting(task.run_task))

    await restart(desk)
    await asyncio.sleep(10)
    assert (turns.total(), max(turns.values())) == (len(items), EFFECTS_PER_SLICE)

    for held in worker.taken:
        worker.succeed(held)
    assert (await desk.ending(run), len(worker.taken)) == ("completed", len(items))
