"""A node type's circuit breaker, concurrency cap and rate limit, across runs, workers and replicas."""

import asyncio

import pytest

from flowkeel.model.node_types import CircuitBreaker, NodeType, RateLimit, Throttle
from tests.simulation.desk import scripted
from tests.support.core import UNDO, WORK, core, flow, retry, work

ONE_TASK = flow(work("a", settings=retry(1, 0)))
BREAKER = CircuitBreaker(failures=2, open_ms=5000)


def throttled(**limits):
    return [NodeType(WORK.type_id, accepts_any=True, throttle=Throttle(**limits))]


async def attempt(desk, worker, workflow_id="main", **failure):
    """Start a run, fail its task, and return how the run ends."""
    run = await desk.start(workflow_id, worker.tenant)
    await desk.until(lambda: run.ended or worker.held)
    for held in worker.held.values():
        worker.fail(held, **failure)
    ending = await desk.ending(run)
    await desk.until(lambda: not worker.held)
    return ending


@scripted
async def test_a_breaker_opens_for_one_tenant_and_closes_again(desk):
    await desk.open(ONE_TASK, types=throttled(circuit_breaker=BREAKER), replicas=3, tenants=["a", "b"])
    worker = desk.worker(tenant="a")

    assert [await attempt(desk, worker) for _ in range(3)] == ["boom", "boom", "flowkeel.circuit_open"]
    assert len(worker.taken) == 2
    assert await attempt(desk, desk.worker(tenant="b")) == "boom"
    await asyncio.sleep(5)
    assert await attempt(desk, worker) == "boom"


@scripted
async def test_a_success_resets_a_breaker_and_a_final_failure_does_not_count(desk):
    await desk.open(ONE_TASK, types=throttled(circuit_breaker=BREAKER))
    worker = desk.worker()
    await attempt(desk, worker)
    run = await desk.start()
    worker.succeed(await desk.task(worker, 2))
    await desk.until(lambda: run.ended and not worker.held)

    endings = [await attempt(desk, worker, retryable=retryable) for retryable in (False, False, True, True)]
    assert endings == ["boom"] * 4


@scripted
async def test_timeouts_open_a_breaker_which_an_inverse_ignores(desk):
    slow = flow(work("a", settings={"timeoutMs": 100}), id="slow")
    gate = core("gate", "approvalGate")
    saga = flow(work("a", compensation=UNDO, next="gate"), gate, id="saga")
    await desk.open(slow, saga, types=throttled(circuit_breaker=BREAKER))
    worker, owing = desk.worker(), await desk.start("saga")
    worker.succeed(await desk.task(worker))
    endings = [await desk.ending(await desk.start("slow")) for _ in range(3)]
    assert endings == ["flowkeel.attempt_timeout"] * 2 + ["flowkeel.circuit_open"]

    await desk.call("cancel_run", owing)
    worker.succeed(await desk.task(worker, 4))

    assert (await desk.ending(owing), owing.summary.compensation_status) == ("cancelled", "completed")


@pytest.mark.parametrize("way", ["result", "timeout", "death", "cancel"])
@scripted
async def test_a_cap_spans_workers_and_replicas_and_every_way_of_ending_frees_a_place(desk, way):
    timed = flow(work("a", settings={"timeoutMs": 2000}), id="timed")
    await desk.open(ONE_TASK, timed, types=throttled(max_concurrency=2), replicas=3)
    first, run = desk.worker(capacity=1), await desk.start("timed" if way == "timeout" else "main")
    held, second = await desk.task(first), desk.worker()
    first.begin = second.taken.append
    for _ in range(4):
        await desk.start()
    await asyncio.sleep(1)
    assert len(second.taken) == 1

    if way == "result":
        first.succeed(held)
    elif way == "death":
        first.kill()
    elif way == "cancel":
        await desk.call("cancel_run", run)  # the worker never answers, so the run gives it up
    await asyncio.sleep(40)

    assert len(second.taken) == 2


@scripted
async def test_a_cap_holds_while_workers_find_the_new_home(desk):
    await desk.open(ONE_TASK, types=throttled(max_concurrency=1), replicas=2)
    home = desk.owner()
    survivor = next(each for each in desk.rig.schedulers if each is not home)
    holder, _ = desk.worker(), await desk.start(on=survivor)
    held = await desk.task(holder)
    holder.freeze()
    await home.leave()
    await asyncio.sleep(0.4)
    other, run = desk.worker(succeeds=True), await desk.start()
    await asyncio.sleep(0.2)
    holder.thaw()
    await asyncio.sleep(5)
    assert other.taken == []

    holder.begin = holder.succeed
    holder.succeed(held)
    assert await desk.ending(run) == "completed"


@scripted
async def test_a_rate_limit_spaces_starts_and_wastes_no_time(desk):
    await desk.open(ONE_TASK, types=throttled(rate_limit=RateLimit(3, 1000)), replicas=2)
    runs = [await desk.start() for _ in range(8)]
    workers, began = [desk.worker(succeeds=True) for _ in range(2)], desk.now
    await desk.until(lambda: all(run.ended for run in runs))

    starts = sorted(held.started_at - began for worker in workers for held in worker.taken)
    assert starts == pytest.approx([0, 0, 0, 1, 1, 1, 2, 2], abs=0.02)


@scripted
async def test_a_deep_queue_of_one_type_does_not_starve_another(desk):
    rare = NodeType("test.rare")
    await desk.open(ONE_TASK, flow({"id": "a", "typeId": rare.type_id}, id="rare"), types=[WORK, rare])
    for workflow_id in ["main"] * 20 + ["rare"]:
        await desk.start(workflow_id)
    worker = desk.worker(capacity=1, type_ids=[WORK.type_id, rare.type_id], succeeds=True)
    await desk.task(worker, 2)

    assert {held.task.type_id for held in worker.taken[:2]} == {WORK.type_id, rare.type_id}


@pytest.mark.parametrize("limits", [{}, {"max_concurrency": 1}])
@scripted
async def test_workflows_take_turns_at_a_node_type_and_each_keeps_its_order(desk, limits):
    each = core("each", "map", {"items": "inputs.items", "typeId": WORK.type_id})
    await desk.open(ONE_TASK, flow(each, id="batch"), types=throttled(**limits) if limits else [WORK])
    await desk.start("batch", items=list(range(5)))
    first, withdrawn, last = [await desk.start() for _ in range(3)]
    await desk.call("cancel_run", withdrawn)
    worker = desk.worker(capacity=1, succeeds=True)
    await desk.task(worker, 7)

    order = [held.task.item if held.task.HasField("item") else held.task.run_id for held in worker.taken]
    assert order == [0, first.run_id, 1, last.run_id, 2, 3, 4]
