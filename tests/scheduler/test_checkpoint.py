"""What the next home of a tenant's task queues knows of the last one's work."""

import asyncio

import pytest

from flowkeel.model.node_types import CircuitBreaker, RateLimit
from tests.scheduler.test_throttles import ONE_TASK, attempt, throttled
from tests.simulation.desk import scripted
from tests.simulation.surroundings import at_once
from tests.support.core import UNDO, WORK, flow, work

CHARGE = flow(work("a", compensation=UNDO))


async def replace_home(desk, fault="kill", skew_ms=0):
    getattr(desk.owner(), fault)()
    desk.rig.add_scheduler(skew_ms=skew_ms)
    await asyncio.sleep(6)


async def cancelled(desk, runs):
    """Each run's compensation status."""
    for run in runs:
        await desk.call("cancel_run", run)
    await asyncio.sleep(40)
    return [run.summary.compensation_status for run in runs]


def saves(desk):
    return at_once(desk.rig.store.database.fetch("SELECT edition FROM task_queues"))[0][0]


@pytest.mark.parametrize("skew_ms", [-3_600_000, 3_600_000])
@pytest.mark.parametrize("fault", ["kill", "leave"])
@scripted
async def test_a_rate_limit_holds_over_a_move_and_wastes_no_time(desk, fault, skew_ms):
    await desk.open(ONE_TASK, types=throttled(rate_limit=RateLimit(3, 20_000)))
    worker = desk.worker(succeeds=True)
    for _ in range(2):
        await desk.ending(await desk.start())
    await asyncio.sleep(1)
    await replace_home(desk, fault, skew_ms)
    began = worker.taken[0].started_at
    runs, moved_s = [await desk.start() for _ in range(3)], desk.now - began
    await desk.until(lambda: all(run.ended for run in runs))

    starts = [held.started_at - began for held in worker.taken]
    assert starts == pytest.approx([0, 0, moved_s, 20, 20], abs=0.1)


@pytest.mark.parametrize("count", [2, 150])
@scripted
async def test_a_rate_limit_holds_though_the_home_dies_as_it_hands_tasks_out(desk, count):
    await desk.open(ONE_TASK, types=throttled(rate_limit=RateLimit(count, 60_000)))
    for _ in range(count + 2):
        await desk.start()
    worker, home = desk.worker(capacity=1000), desk.owner()
    worker.begin = lambda held: (home.kill(), worker.succeed(held))
    await desk.task(worker)
    desk.rig.add_scheduler()
    await asyncio.sleep(55)
    assert len(worker.taken) == count
    await desk.task(worker, count + 2)


@scripted
async def test_a_breaker_keeps_its_count_and_stays_open_over_a_move(desk):
    breaker = CircuitBreaker(failures=2, open_ms=30_000)
    await desk.open(ONE_TASK, types=throttled(circuit_breaker=breaker))
    worker, endings = desk.worker(), []
    for _ in range(3):
        endings.append(await attempt(desk, worker))
        await replace_home(desk)
    await asyncio.sleep(20)
    assert [*endings, await attempt(desk, worker)] == ["boom", "boom", "flowkeel.circuit_open", "boom"]


@scripted
async def test_a_cap_holds_while_the_run_of_a_held_task_is_not_yet_read_back(desk):
    await desk.open(ONE_TASK, types=throttled(max_concurrency=1))
    worker, first = desk.worker(), await desk.start()
    held, home = await desk.task(worker), desk.owner()
    home.kill()
    successor = desk.rig.add_scheduler(home.address)
    runs, busy = successor.replica.world.store.runs, successor.replica.world.store.runs.busy

    async def slowly(*arguments):
        await asyncio.sleep(3)
        return await busy(*arguments)

    runs.busy = slowly
    await asyncio.sleep(0.05)
    await desk.start()
    await asyncio.sleep(10)
    assert worker.taken == [held]

    worker.succeed(held)
    assert (await desk.ending(first), await desk.task(worker, 2) is not held) == ("completed", True)


@pytest.mark.parametrize("skew_ms", [-3_600_000, 0, 3_600_000])
@pytest.mark.parametrize("hindrance", ["no worker", "busy worker", "cap", "rate"])
@scripted
async def test_only_the_task_that_left_its_queue_is_unknown_after_a_crash(desk, hindrance, skew_ms):
    limits = {"cap": {"max_concurrency": 1}, "rate": {"rate_limit": RateLimit(1, 3_600_000)}}.get(hindrance)
    await desk.open(CHARGE, types=throttled(**limits) if limits else [WORK])
    worker, taken = desk.worker(capacity=100 if limits else 1), await desk.start()
    await desk.task(worker)
    if hindrance == "no worker":
        worker.kill()
    await asyncio.sleep(0.05)
    queued = [await desk.start() for _ in range(5)]
    await asyncio.sleep(0 if hindrance == "no worker" else 1)
    worker.kill()
    await replace_home(desk, skew_ms=skew_ms)

    assert await cancelled(desk, [taken, *queued]) == ["manual"] + ["none"] * 5


@scripted
async def test_a_task_that_was_on_its_way_to_a_worker_is_unknown_after_a_crash(desk):
    await desk.open(CHARGE)
    worker = desk.worker()
    await asyncio.sleep(1)
    worker.freeze()
    run = await desk.start()
    await replace_home(desk)
    worker.kill()

    assert await cancelled(desk, [run]) == ["manual"]


@scripted
async def test_tasks_that_flow_wait_for_no_write(desk):
    await desk.open(ONE_TASK)
    desk.worker(succeeds=True)
    await asyncio.sleep(1)
    before = saves(desk)
    for _ in range(100):
        await desk.ending(await desk.start())
        await asyncio.sleep(0.2)

    assert saves(desk) - before <= 5  # in some 20 s


@pytest.mark.parametrize(
    ("limits", "capacity", "kind", "words"),
    [
        ({}, 0, "worker", "none serves test.work"),
        ({}, 1, "worker", "the one that serves test.work is busy"),
        ({"max_concurrency": 1}, 5, "limit", "concurrency cap of test.work (1 at once)"),
        ({"rate_limit": RateLimit(1, 60_000)}, 5, "limit", "(1 in 60000 ms), for at least 59 s more"),
    ],
)
@scripted
async def test_any_replica_can_say_why_a_task_is_queued(desk, limits, capacity, kind, words):
    await desk.open(ONE_TASK, types=throttled(**limits) if limits else [WORK], replicas=2)
    if capacity:
        desk.worker(capacity=capacity)
    runs = [await desk.start() for _ in range(2)]
    await asyncio.sleep(1.5)
    tokens = [token for run in runs for token in run.state.tasks]

    for scheduler in desk.rig.schedulers:
        reasons = await scheduler.spawn(scheduler.replica.task_router.why_queued("default", tokens))
        assert list(reasons) == tokens[bool(capacity) :]
        assert (reasons[tokens[1]].kind, words in reasons[tokens[1]].sentence) == (kind, True)
