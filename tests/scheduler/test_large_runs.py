"""Reading or forking a large run holds up nothing else."""

import asyncio
from collections import Counter

import pytest

from flowkeel.engine import views
from flowkeel.engine.appliers.table import APPLIERS
from flowkeel.engine.compensation import views as compensation_views
from flowkeel.engine.compensation.records import REPORTED
from flowkeel.engine.record_types import ITEM_COMPLETED
from flowkeel.hosting.single_process import embedded
from flowkeel.model.ids import keyed_run_id
from flowkeel.scheduler.runs.fairness import time_slicer
from flowkeel.sdk import Client, Worker, node
from flowkeel.v1 import run_pb2
from flowkeel.wire.enums import RUN_STATUS
from tests.simulation.desk import scripted
from tests.support.core import UNDO, core, flow, work

ITEMS = 600
UNDONE_MAP = flow(
    core("each", "map", {"items": "inputs.items", "typeId": "test.work"}, compensation=UNDO, next="boom"),
    core("boom", "fail"),
    settings={"compensation": {"triggers": ["node-failure"], "orderingModel": "dependency-graph"}},
)
LOOKS = {
    "run": lambda client, run_id: client.get_run(run_id),
    "result": lambda client, run_id: client.result(run_id),
    "effects": lambda client, run_id: client.get_effects(run_id),
    "unwind": lambda client, run_id: client.get_compensation(run_id),
    "replay": lambda client, run_id: client.fork(run_id, "replay"),
    "branch": lambda client, run_id: client.fork(run_id, "branch", from_sequence=1),
}


class Turns(Counter):
    """How many calls were made in each turn of the event loop."""

    turn = 0

    def counting(self, function):
        def counted(*arguments):
            if not self[self.turn]:
                asyncio.get_running_loop().call_soon(setattr, self, "turn", self.turn + 1)
            self[self.turn] += 1
            return function(*arguments)

        return counted


@pytest.mark.parametrize("look", LOOKS)
async def test_no_turn_of_the_loop_works_through_a_whole_run(look, monkeypatch):
    async with (
        embedded("sqlite://:memory:") as engine,
        Client(engine.address) as client,
        Worker([node("test.work")(lambda: "done")], engine.address),
    ):
        await client.register(UNDONE_MAP)
        run_id = (await client.run("main", {"items": list(range(ITEMS))})).run_id
        turns = Turns()
        for record_type in (ITEM_COMPLETED, REPORTED):
            monkeypatch.setitem(APPLIERS, record_type, turns.counting(APPLIERS[record_type]))
        for module in (views, compensation_views):
            monkeypatch.setattr(module, "timestamp", turns.counting(module.timestamp))

        await LOOKS[look](client, run_id)

    assert turns.total() >= 2 * ITEMS
    assert max(turns.values()) <= 2 * time_slicer.RECORDS_PER_SLICE


async def test_large_jobs_go_one_at_a_time_and_a_small_one_passes_them():
    def job(name, size):
        yield size
        done.append(f"{name} begins")
        for _ in range(size):
            yield 1
        done.append(f"{name} ends")
        return size

    done, shared = [], time_slicer.SlicedJobs()
    sizes = {"cancelled": 10**9, "first": 10_000, "second": 10_000, "small": 1000}
    cancelled, *others = (asyncio.create_task(shared.do(job(*each))) for each in sizes.items())
    await others[-1]
    cancelled.cancel()

    assert await asyncio.gather(*others) == [10_000, 10_000, 1000]
    assert done == [
        *("cancelled begins", "small begins", "small ends"),
        *("first begins", "first ends", "second begins", "second ends"),
    ]


@pytest.mark.parametrize("owner_leaves", [False, True])
@scripted
async def test_requests_that_meet_a_fork_in_the_making_find_one_run(desk, monkeypatch, owner_leaves):
    monkeypatch.setattr(time_slicer, "RECORDS_PER_SLICE", 1)
    monkeypatch.setattr(time_slicer, "_LARGE_JOB", 1)
    await desk.open(flow(work("a", next="b"), work("b")), replicas=2)
    worker, source = desk.worker(succeeds=True), await desk.start()
    await desk.ending(source)
    fork_id = keyed_run_id("default", "again")
    owner = desk.owner(fork_id)
    other = next(each for each in desk.rig.schedulers if each is not owner)
    fork = run_pb2.ForkRunRequest(
        run_id=source.run_id, mode="FORK_MODE_BRANCH", from_sequence=3, idempotency_key="again"
    )

    def call(name, request):
        return asyncio.create_task(desk.rig.call("default", name, request, scheduler=other))

    async with owner.replica.run_loop._run_creator._forks._large:
        forking = [call("fork_run", fork) for _ in range(2)]
        await asyncio.sleep(1)
        waiting = call("wait_run", run_pb2.WaitRunRequest(run_id=fork_id))
        await asyncio.sleep(1)
        assert fork_id not in desk.runs
        if owner_leaves:
            owner.replica.lose(set(owner.replica.router.open))

    assert sorted(each.already_existed for each in await asyncio.gather(*forking)) == [False, True]
    assert RUN_STATUS.word[(await waiting).result.status] == "completed"
    assert [held.task.node_id for held in worker.taken] == ["a", "b", "b"]
