"""Backlogs past what one commit takes, and faults in the loops that a replica cannot do without."""

import asyncio

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import PARTITIONS
from flowkeel.scheduler.runs import group_commit, run_cache
from flowkeel.v1 import compensation_pb2, run_pb2
from tests.simulation.desk import scripted
from tests.support.core import flow, work

TWO_TASKS = flow(work("a", next="b"), work("b"))
ONE_AT_A_TIME = flow(work("a"), settings={"concurrency": {"key": "'all'", "limit": 1}})


@scripted
async def test_what_arrives_behind_a_backlog_of_several_commits_is_committed(desk, monkeypatch):
    monkeypatch.setattr(group_commit, "_RUNS_PER_COMMIT", 2)
    await desk.open(TWO_TASKS)
    desk.worker(succeeds=True)
    runs = await asyncio.gather(*(desk.start() for _ in range(25)))

    assert {await desk.ending(run) for run in runs} == {"completed"}


@scripted
async def test_a_change_that_cannot_be_written_is_refused_and_fails_no_run(desk, monkeypatch):
    def encode(records, real=group_commit.encode_records):
        if b"poison" in (data := real(records)):
            raise RuntimeError("unforeseen")
        return data

    monkeypatch.setattr(group_commit, "encode_records", encode)
    await desk.open(TWO_TASKS)
    desk.rig.errors_expected = True
    unlucky, other = await desk.start(), await desk.start()
    with pytest.raises(FlowkeelError, match="the scheduler failed"):
        await desk.call("signal_run", unlucky, name="poison")
    desk.worker(succeeds=True)

    assert (await desk.ending(unlucky), await desk.ending(other)) == ("completed", "completed")


PARTS = {
    "journal": lambda replica: (replica.run_loop.group_commit, "_assemble"),
    "publisher": lambda replica: (replica.world.bus, "publish"),
    "cursors": lambda replica: (replica.world.store.outbox, "advance"),
    "admissions": lambda replica: (replica.world.store.slots, "admit"),
    "schedules": lambda replica: (replica.schedules, "fire_due"),
    "retention": lambda replica: (replica.world.store.purge, "tenant_after"),
    "hand-overs": lambda replica: (replica, "hand_over"),
}


@pytest.mark.parametrize("part", PARTS)
@scripted
async def test_a_loop_goes_on_after_an_unforeseen_error(desk, part):
    await desk.open(ONE_AT_A_TIME, retention_ms=30_000)
    desk.rig.errors_expected = True
    target, method = PARTS[part](desk.owner().replica)
    real, calls = getattr(target, method), []

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == 1:
            raise RuntimeError("unforeseen")
        return real(*arguments)

    setattr(target, method, fail_once)
    desk.worker(succeeds=True)
    runs = [await desk.start() for _ in range(3)]
    await asyncio.sleep(5)
    runs += [await desk.start() for _ in range(3)]
    await asyncio.sleep(5)
    joiner = desk.rig.add_scheduler()

    assert {await desk.ending(run) for run in runs} == {"completed"}
    await desk.until(lambda: all(run.on_bus == len(run.events) for run in runs))
    await desk.until(lambda: len(calls) > 1 and len(joiner.replica.router.open) == PARTITIONS // 2)


@scripted
async def test_keyed_starts_do_not_pile_up_while_the_database_is_away(desk, monkeypatch):
    monkeypatch.setattr(run_cache, "_LOADING", 3)
    await desk.open(TWO_TASKS)
    desk.rig.away["database"] += 1
    requests = (run_pb2.CreateRunRequest(workflow_id="main", idempotency_key=key) for key in "abcde")
    calls = (desk.rig.call("default", "create_run", request, timeout_s=1) for request in requests)
    codes = sorted(error.code for error in await asyncio.gather(*calls, return_exceptions=True))

    assert codes == ["rate_limited"] * 2 + ["service_unavailable"] * 3


@scripted
async def test_nothing_is_logged_for_a_run_that_was_purged_since_it_was_read(desk):
    await desk.open(TWO_TASKS)
    desk.worker(succeeds=True)
    store, run = desk.rig.store, await desk.start()
    await asyncio.sleep(2)
    runs = desk.owner().replica.world.store.runs

    async def purge_and_commit(commit, real=runs.commit):
        await store.purge.delete([run.run_id], desk.rig.stage.now_ms())
        await real(commit)

    runs.commit = purge_and_commit
    context = compensation_pb2.ActionContext(run_id=run.run_id, justification="why")
    with pytest.raises(FlowkeelError) as refused:
        await desk.rig.call(
            "default", "retry_compensation", compensation_pb2.RetryCompensationRequest(context=context)
        )

    assert (refused.value.code, await store.database.fetch("SELECT run_id FROM log")) == ("not_found", [])
