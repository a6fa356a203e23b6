"""One task's way through the broker: its clock, its worker's fate, and reports that come too late."""

import asyncio
from contextlib import suppress

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.scheduler.cluster.requests import Tell
from flowkeel.scheduler.runs.fairness.tenant_quotas import overloaded
from flowkeel.v1.worker_pb2 import WorkRequest
from tests.simulation.desk import scripted
from tests.support.core import UNDO, flow, retry, work

ONE_TASK = flow(work("a"))


def about(seconds):
    return pytest.approx(seconds, abs=0.05)


@scripted
async def test_each_attempt_gets_its_whole_timeout_from_when_a_worker_takes_it(desk):
    await desk.open(flow(work("a", settings=retry(3, 1000, timeoutMs=10_000))))
    run = await desk.start()
    await asyncio.sleep(20)
    worker, began = desk.worker(), desk.now

    assert await desk.ending(run) == "flowkeel.attempt_timeout"
    assert [held.started_at - began for held in worker.taken] == about([0, 11, 23])
    assert desk.now - began == about(33)
    assert all(held.told_to_stop for held in worker.taken)


@scripted
async def test_a_timeout_keeps_running_when_the_scheduler_is_replaced(desk):
    await desk.open(flow(work("a", settings={"timeoutMs": 10_000})), replicas=2)
    worker, run = desk.worker(), await desk.start()
    held = await desk.task(worker)
    await asyncio.sleep(2)
    desk.owner().kill()

    assert await desk.ending(run) == "flowkeel.attempt_timeout"
    assert (desk.now - held.started_at, worker.taken) == (about(10), [held])


@scripted
async def test_a_late_result_changes_nothing_and_a_repeated_one_counts_once(desk):
    await desk.open(flow(work("a", settings=retry(2, 0, timeoutMs=1000))))
    slow, run = desk.worker(capacity=1), await desk.start()
    stale = await desk.task(slow)
    other = desk.worker()
    current = await desk.task(other)

    slow.succeed(stale, '"stale"')
    await desk.until(lambda: not slow.held)
    assert (stale.told_to_stop, run.ended) == (True, False)
    other.succeed(current, '"current"')
    other.succeed(current, '"again"')

    assert await desk.ending(run) == "completed"
    assert [each["outputs"] for each in run.payloads("node.completed")] == [{"output": "current"}]
    assert (current.task.attempt, current.task.effect_id) == (2, stale.task.effect_id)


@scripted
async def test_a_dead_workers_task_moves_at_once_whatever_its_timeout_but_only_three_times(desk):
    await desk.open(flow(work("a", settings={"timeoutMs": 7_200_000})))
    run, effect_ids = await desk.start(), set()
    for _ in range(4):
        worker, began = desk.worker(), desk.now
        held = await desk.task(worker)
        assert desk.now - began < 0.5
        effect_ids.add(held.task.effect_id)
        worker.kill()

    assert (await desk.ending(run), len(effect_ids)) == ("flowkeel.worker_lost", 1)


@scripted
async def test_a_frozen_worker_loses_its_task_after_three_heartbeats_and_hears_so_when_it_thaws(desk):
    await desk.open(ONE_TASK, worker_heartbeat_ms=1000)
    frozen, run = desk.worker(), await desk.start()
    held = await desk.task(frozen)
    frozen.freeze()
    desk.worker(succeeds=True)

    assert await desk.ending(run, within_s=3.5) == "completed"
    frozen.thaw()
    await desk.until(lambda: held.told_to_stop, within_s=6)


@scripted
async def test_a_task_that_has_streamed_is_not_delivered_again(desk):
    await desk.open(flow(work("a", settings=retry(3, 0))))
    worker, run = desk.worker(), await desk.start()
    worker.stream(await desk.task(worker), '"once"')
    await desk.until(lambda: run.payloads("flowkeel.chunk"))
    other = desk.worker()
    worker.kill()

    assert (await desk.ending(run), other.taken) == ("flowkeel.worker_lost", [])


@pytest.mark.parametrize("fault", ["kill", "freeze", "leave", "cut"])
@scripted
async def test_a_worker_keeps_its_task_whatever_becomes_of_its_scheduler(desk, fault):
    await desk.open(ONE_TASK, replicas=2)
    worker, run = desk.worker(), await desk.start(on=desk.owner())
    held = await desk.task(worker)
    if fault != "cut":
        getattr(desk.owner(), fault)()
    if fault == "freeze":
        desk.rig.listening.pop(desk.owner().address)
    worker.link.cut()
    await asyncio.sleep(20)
    worker.succeed(held)

    assert await desk.ending(run) == "completed"
    assert (worker.taken, held.told_to_stop) == ([held], False)


@scripted
async def test_a_result_is_acknowledged_though_a_broken_stream_brings_it_last(desk):
    await desk.open(ONE_TASK)
    worker, run = desk.worker(), await desk.start()
    held = await desk.task(worker)
    broker = desk.owner().replica.task_router.broker("default")
    broken = broker.connect([], 1, {held.task.token: 0})
    finished = broker.finished
    broker.finished = lambda session, result: (finished(session, result), finished(broken, result))
    worker.succeed(held)

    await desk.until(lambda: run.ended and not worker.held, within_s=1)


@scripted
async def test_a_broken_streams_late_hello_does_not_take_the_task_from_its_successor(desk):
    await desk.open(ONE_TASK)
    worker, _ = desk.worker(), await desk.start()
    held = await desk.task(worker)
    broker = desk.owner().replica.task_router.broker("default")
    broker.disconnect(broker.connect([], 1, {held.task.token: 0}), 0)
    await asyncio.sleep(2)

    assert worker.taken == [held]


@scripted
async def test_a_draining_worker_gets_nothing_new_and_may_still_report(desk):
    await desk.open(ONE_TASK)
    worker, first = desk.worker(), await desk.start()
    held = await desk.task(worker)
    worker.send(WorkRequest(draining=True))
    await desk.start()
    worker.succeed(held)

    assert (await desk.ending(first), worker.taken) == ("completed", [held])


@pytest.mark.parametrize("at_home", [True, False])
@scripted
async def test_no_task_goes_out_from_the_commit_that_cancels_its_run(desk, at_home):
    await desk.open(flow(work("a", next="b"), work("b", compensation=UNDO)), replicas=2)
    (owner,) = (each for each in desk.rig.schedulers if (each is desk.owner()) == at_home)
    worker, run = desk.worker(), await desk.start(on=owner)
    held = await desk.task(worker)
    other = await desk.start(on=owner)
    desk.rig.away[owner] += 1
    # Its commit waits for the database, so all that follows shares the next.
    cancels = [asyncio.create_task(desk.call("cancel_run", other))]
    await asyncio.sleep(0.1)
    worker.succeed(held)
    await asyncio.sleep(0.1)
    cancels.append(asyncio.create_task(desk.call("cancel_run", run)))
    await asyncio.sleep(0.1)
    desk.rig.away[owner] -= 1
    await asyncio.gather(*cancels)

    assert await desk.ending(run) == "cancelled"
    assert [each["nodeId"] for each in run.payloads("node.started")] == ["a", "b"]
    assert ({each.task.node_id for each in worker.taken}, run.summary.compensation_status) == ({"a"}, "none")


@scripted
async def test_a_queued_task_is_withdrawn_though_its_owner_died_before_it_could_say_so(desk):
    await desk.open(ONE_TASK, replicas=2)
    owner = next(each for each in desk.rig.schedulers if each is not desk.owner())
    paused, wanted = await desk.start(on=owner), await desk.start(on=owner)
    await asyncio.sleep(0.1)
    owner.replica.task_router.stop = lambda *_: owner.kill()
    with suppress(FlowkeelError):
        await desk.call("pause_run", paused, immediate=True)
    await asyncio.sleep(10)
    worker = desk.worker(succeeds=True)

    assert (await desk.ending(wanted), paused.summary.status) == ("completed", "paused")
    assert [held.task.run_id for held in worker.taken] == [wanted.run_id]


def refuse_relays(desk, refusal_of):
    """Returns the scheduler that is not the tenant's home, whose runs get their reports by relay."""
    peers = desk.owner().replica.world.peers
    send = peers.send

    def refusing(address, key, request, reply):
        if refusal := type(request) is Tell and refusal_of(request):
            asyncio.get_running_loop().call_soon(reply, refusal)
        else:
            send(address, key, request, reply)

    peers.send = refusing
    return next(each for each in desk.rig.schedulers if each is not desk.owner())


def if_too_large(tell):
    return len(repr(tell)) > 1000 and FlowkeelError("payload_too_large", "replicas relay less")


@scripted
async def test_a_result_too_large_to_relay_fails_its_node_once(desk):
    await desk.open(flow(work("a", settings=retry(3, 0))), replicas=2)
    worker, run = desk.worker(), await desk.start(on=refuse_relays(desk, if_too_large))
    held = await desk.task(worker)
    worker.succeed(held, f'"{"x" * 1000}"')

    assert (await desk.ending(run), worker.taken) == ("payload_too_large", [held])


@scripted
async def test_chunks_too_large_to_relay_together_arrive_in_order(desk):
    await desk.open(ONE_TASK, replicas=2)
    worker, run = desk.worker(), await desk.start(on=refuse_relays(desk, if_too_large))
    held, chunks = await desk.task(worker), [f"{number:0300}" for number in range(20)]
    for chunk in chunks:
        worker.stream(held, f'"{chunk}"')
    worker.succeed(held)

    assert await desk.ending(run) == "completed"
    assert [each["chunk"] for each in run.payloads("flowkeel.chunk")] == chunks


@scripted
async def test_a_result_that_a_full_scheduler_turns_away_is_sent_again(desk):
    await desk.open(ONE_TASK, replicas=2)
    refusals = [overloaded("for now")] * 3
    worker = desk.worker(succeeds=True)
    run = await desk.start(on=refuse_relays(desk, lambda _: refusals and refusals.pop()))

    assert (await desk.ending(run), len(worker.taken), refusals) == ("completed", 1, [])
