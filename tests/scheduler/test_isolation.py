"""No run holds up another: not by its children, its timers, its log or its steps."""

import asyncio

import pytest
from msgspec.structs import replace

from flowkeel.model.limits import MIB
from flowkeel.scheduler.runs.fairness.time_slicer import BURST_MS, SLICE_MS, TimeSlicer
from flowkeel.store.errors import StoreUnavailable
from tests.scheduler.test_memory import in_memory
from tests.scheduler.test_plans import restart
from tests.scheduler.test_set_aside import waits
from tests.simulation.desk import scripted
from tests.support.core import WORK, core, flow, work

ONE_TASK = flow(work("a"))
TENANTS = ["loud", "quiet"]


def map_of(child, workflow_id):
    return flow(
        core(
            "each",
            "map",
            {"items": "inputs.items", "workflowId": child},
            inputs={"items": "{{ inputs.items }}"},
        ),
        id=workflow_id,
    )


@pytest.mark.parametrize("replicas", [1, 2])
@scripted
async def test_children_wait_for_their_tenants_share_and_leave_the_rest_alone(desk, replicas):
    await desk.open(ONE_TASK, map_of("main", "map"), tenants=TENANTS, max_live_runs=20, replicas=replicas)
    desk.worker(tenant="quiet", succeeds=True)
    parent = await desk.start("map", "loud", items=list(range(200)))
    await asyncio.sleep(5)

    assert in_memory(desk) <= 8 * replicas
    assert await desk.ending(await desk.start("main", "quiet")) == "completed"
    assert "limit" in dict(await waits(desk, parent))
    own = await desk.start("main", "loud")
    await restart(desk)
    desk.worker(tenant="loud", succeeds=True)
    assert (await desk.ending(parent), await desk.ending(own), len(desk.runs)) == (
        "completed",
        "completed",
        203,
    )


@scripted
async def test_busy_parents_that_fill_the_share_still_get_their_children(desk):
    nested = map_of("map", "nested")
    nested["nodes"].append(work("busy") | {"typeId": "test.unserved"})
    types = [WORK, replace(WORK, type_id="test.unserved")]
    await desk.open(ONE_TASK, map_of("main", "map"), nested, types=types, tenants=TENANTS, max_live_runs=4)
    desk.worker(tenant="quiet", succeeds=True)
    parents = await asyncio.gather(*(desk.start("nested", "loud", items=[1, 2, 3]) for _ in range(2)))
    await asyncio.sleep(5)

    assert await desk.ending(await desk.start("main", "quiet")) == "completed"
    desk.worker(tenant="loud", succeeds=True)
    await desk.until(lambda: all("each" in parent.state.outputs for parent in parents))


@scripted
async def test_a_cancel_reaches_children_that_still_wait_and_starts_none_of_their_tasks(desk):
    await desk.open(ONE_TASK, map_of("main", "map"), max_live_runs=10)
    worker = desk.worker()
    parent = await desk.start("map", items=list(range(50)))
    await asyncio.sleep(5)
    await desk.call("cancel_run", parent)
    await asyncio.sleep(1)
    for held in list(worker.taken):
        worker.succeed(held)

    assert (await desk.ending(parent), len(worker.taken) <= 5) == ("cancelled", True)


@scripted
async def test_runs_that_wake_in_a_crowd_cost_no_other_tenant_a_start_or_a_timer(desk):
    sleeper = flow(core("nap", "delay", {"delayMs": 100_000}, next="a"), work("a"), id="sleeper")
    await desk.open(ONE_TASK, sleeper, tenants=TENANTS, max_live_runs=20)
    desk.worker(tenant="quiet", succeeds=True)
    for _ in range(60):
        await desk.start("sleeper", "loud")
        await asyncio.sleep(0.4)
    late = await desk.start("sleeper", "quiet")

    assert await desk.ending(late, within_s=101) == "completed"
    assert await desk.ending(await desk.start("main", "quiet")) == "completed"
    desk.worker(tenant="loud", succeeds=True)
    await desk.until(lambda: all(run.ended for run in desk.runs.values()))


def slow_reads(desk, scheduler, bytes_per_s, timeout_s):
    """A query takes as long as its answer is large, and one that would take too long fails."""
    database, sizes = scheduler.replica.world.store.database, []
    send = database._send

    async def slowly(execute, *what):
        found = await send(execute, *what)
        rows = found if isinstance(found, list) else ()
        sizes.append(
            sum(
                len(each) for row in rows if isinstance(row, tuple) for each in row if isinstance(each, bytes)
            )
        )
        await asyncio.sleep(min(sizes[-1] / bytes_per_s, timeout_s))
        if sizes[-1] / bytes_per_s > timeout_s:
            raise StoreUnavailable("it did not answer in time")
        return found

    database._send = slowly
    return sizes


@scripted
async def test_a_long_log_is_read_in_pages_and_delays_no_other_runs_recovery(desk):
    steps = [core(f"s{n}", "identity", inputs={"text": "{{ inputs.text }}"}, next=f"t{n}") for n in range(12)]
    tasks = [work(f"t{n}", next=f"s{n + 1}") for n in range(12)]
    await desk.open(ONE_TASK, flow(*steps, *tasks, work("s12"), id="long"))
    worker, long = desk.worker(), await desk.start("long", text="x" * (MIB // 2))
    for number in range(1, 13):
        worker.succeed(await desk.task(worker, number))
    small = [await desk.start() for _ in range(20)]
    await desk.task(worker, 33)
    old = desk.owner()
    old.kill()
    sizes = slow_reads(desk, desk.rig.add_scheduler(old.address), MIB / 2, timeout_s=10)
    for held in worker.taken[12:]:
        worker.succeed(held)

    await desk.until(lambda: all(run.ended for run in small), within_s=5)
    assert (long.ended, await desk.ending(long)) == (False, "completed")
    assert max(sizes) < 2 * MIB


async def test_steps_share_each_turn_of_the_loop_by_tenant_and_keep_their_runs_order():
    handled, now_ms, done = [], 0, asyncio.Event()

    def handle(run_id, _partition, request, reply):
        nonlocal now_ms
        now_ms += SLICE_MS
        handled.append((run_id, request))
        asyncio.get_running_loop().call_soon(handled.append, "turn")
        reply()

    slicer = TimeSlicer(handle, lambda: now_ms, lambda: now_ms / 1000)
    asked = [
        ("a/big", 1),
        ("a/big", 2),
        ("a/big", 3),
        ("a/small", 1),
        ("a/other", 1),
        ("b/small", 1),
        ("a/big", 4),
    ]
    for run_id, number in asked:
        slicer.submit(run_id, 0, number, done.set if number == 4 else int)
    await done.wait()

    assert handled[1::2] == ["turn"] * len(asked)
    assert handled[::2] == [asked[index] for index in (0, 1, 5, 3, 4, 2, 6)]


@pytest.mark.parametrize("step_ms", [1, 50], ids=["idle machine", "busy machine"])
async def test_a_burst_of_quick_steps_shares_a_turn_and_the_rest_go_in_slices(step_ms):
    handled, turns, done = [], [], asyncio.Event()

    def handle(run_id, _partition, _request, reply):
        handled.append(run_id)
        asyncio.get_running_loop().call_soon(lambda: turns.append(len(handled)))
        reply()

    slicer = TimeSlicer(handle, lambda: len(handled) * step_ms, lambda: len(handled) / 1000)
    count = BURST_MS + 2 * SLICE_MS
    for number in range(1, count + 1):
        slicer.submit(f"a/{number}", 0, None, done.set if number == count else int)
    await done.wait()

    assert sorted(set(turns)) == [BURST_MS, BURST_MS + SLICE_MS, count]


@scripted
async def test_a_run_whose_step_could_not_be_cut_short_leaves_others_as_much_time(desk):
    handled, lost_ms = [], 0

    def handle(run_id, *_):
        nonlocal lost_ms
        handled.append(run_id)
        lost_ms += 100 * (run_id == "a/slow")

    slicer = TimeSlicer(handle, lambda: lost_ms, lambda: lost_ms / 1000)
    for _ in range(2):
        slicer.submit("a/slow", 0, None, None)
    for _ in range(12):
        await asyncio.sleep(0.009)
        slicer.submit("b/small", 0, None, None)

    assert handled == ["a/slow", *["b/small"] * 11, "a/slow", "b/small"]


@scripted
async def test_a_slow_map_goes_on_in_many_steps_with_a_commit_between_them(desk, monkeypatch):
    await desk.open(flow(core("each", "map", {"items": "inputs.items", "typeId": "test.work"})))
    stage = desk.rig.stage
    now_ms, looks = stage.now_ms, iter(range(10**9))
    monkeypatch.setattr(stage, "now_ms", lambda: now_ms() + next(looks))  # each look at the clock takes 1 ms
    run = await desk.start(items=list(range(100)))
    await desk.until(lambda: len(run.tokens) == 100)

    assert len(run.chunks) > 100 / (2 * SLICE_MS)
    desk.worker(succeeds=True)
    assert await desk.ending(run) == "completed"
