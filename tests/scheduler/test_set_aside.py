"""A run that a scheduler cannot read, or fails on, waits for one that can, or for an operator."""

import asyncio
from hashlib import sha256

import pytest

from flowkeel.engine import machine
from flowkeel.engine.appliers.table import APPLIERS
from flowkeel.engine.commands import Signal, Start, TaskSucceeded
from flowkeel.engine.lifecycle import ending
from flowkeel.model.attention import SET_ASIDE
from flowkeel.model.compensation import Decision
from flowkeel.model.errors import Failure, FlowkeelError
from flowkeel.model.records import decode_records
from flowkeel.scheduler.runs import compensation_client
from flowkeel.scheduler.runs.loading import plan_cache
from flowkeel.v1 import run_pb2
from flowkeel.wire.compensation import to_message
from flowkeel.wire.enums import COMPENSATION_STATUS, RUN_STATUS, WAITS_FOR
from tests.scheduler.test_plans import restart
from tests.simulation import surroundings
from tests.simulation.desk import scripted
from tests.support.core import UNDO, core, flow, work

PLAIN = flow(work("a", next="b"), work("b"), id="plain")
SAGA = flow(
    work("hold", compensation=UNDO, next="pay"),
    work("pay", compensation=UNDO, next="ship"),
    work("ship", compensation=UNDO),
    settings={"compensation": {"triggers": ["node-failure", "run-cancel"]}},
)
PARENT = flow(core("call", "subWorkflow", {"workflowId": "main"}), id="parent")


def is_set_aside(run):
    return bool(run.summary.attention & SET_ASIDE)


async def shown(desk, run):
    return (await desk.call("get_run", run)).run


async def waits(desk, run):
    return [(WAITS_FOR.word[each.waits_for], each.reason) for each in (await shown(desk, run)).waits]


async def stopped_at_its_second_task(desk, workflow_id="main"):
    worker, run = desk.worker(), await desk.start(workflow_id)
    worker.succeed(await desk.task(worker))
    await desk.task(worker, 2)
    desk.rig.errors_expected = True
    return worker, run


async def damage(desk, table, change, where="true"):
    """Changes the data of one row behind the scheduler's back, and returns the way to mend it."""
    await asyncio.sleep(1)  # its events are published
    fetch = desk.rig.store.database.fetch
    [(row, data)] = await fetch(f"SELECT rowid, data FROM {table} WHERE {where} ORDER BY rowid DESC LIMIT 1")
    sql = f"UPDATE {table} SET data = $1 WHERE rowid = {row}"
    assert change(data) != data
    await fetch(sql, change(data))
    await restart(desk)
    return lambda: fetch(sql, data)


def crash_on(monkeypatch, kind, when=lambda state: True):
    decide, crashes = machine.decide, []

    def faulty(state, command, *clock):
        step = decide(state, command, *clock)
        if type(command) is kind and when(state):
            crashes.append(command)
            raise RuntimeError("the card is 4111")
        return step

    monkeypatch.setattr(machine, "decide", faulty)
    return crashes


def expect_termination(desk, run):
    """The simulation cannot fold what follows, so it only collects it."""
    history, records = desk.rig.history, []
    append, check_standing = history._append, history._check_standing

    def collect(logged, row, writer):
        if logged is not run:
            return append(logged, row, writer)
        run.chunks[row.first_record] = row.data
        run.state.tasks.clear()
        return records.extend(decode_records(row.data))

    history._append = collect
    history._check_standing = lambda logged: logged is run or check_standing(logged)
    history._check_against_memory = lambda *_: None
    return records


DAMAGE = {
    "a tampered plan": (
        "bundles",
        lambda data: data.replace(b'"pay"', b'"nowhere"'),
        "does not match its digest",
    ),
    "a corrupt row": ("log", lambda data: b"\xff" + data, "is corrupt"),
    "an empty row": ("log", lambda data: b"{}", "is corrupt"),
    "a newer record": (
        "log",
        lambda data: data.replace(b'"node.started"', b'"node.teleported"'),
        "node.teleported, which a newer release",
    ),
    "a record of another plan": (
        "log",
        lambda data: data.replace(b'"pay"', b'"nay"'),
        "does not fit its plan",
    ),
}


@pytest.mark.parametrize("kind", DAMAGE)
@scripted
async def test_a_run_that_cannot_be_read_waits_and_loses_no_result(desk, kind):
    table, change, cause = DAMAGE[kind]
    await desk.open(SAGA)
    worker, run = await stopped_at_its_second_task(desk)
    mend = await damage(desk, table, change)
    worker.begin = worker.succeed
    worker.succeed(worker.taken[1])
    await asyncio.sleep(200)

    [(waits_for, reason)] = await waits(desk, run)
    assert (is_set_aside(run), run.ended, waits_for, cause in reason) == (True, False, "operator", True)
    listing = run_pb2.ListRunsRequest(attention=["ATTENTION_SET_ASIDE"])
    assert [each.run_id for each in (await desk.rig.call("default", "list_runs", listing)).runs] == [
        run.run_id
    ]
    for name, fields in (("retry_run", {}), ("pause_run", {}), ("fork_run", {"mode": "FORK_MODE_RESUME"})):
        with pytest.raises(FlowkeelError, match=cause):
            await desk.call(name, run, **fields)

    await mend()
    assert (await desk.ending(run, within_s=65), is_set_aside(run)) == ("completed", False)
    assert [held.task.node_id for held in worker.taken] == ["hold", "pay", "ship"]


@scripted
async def test_a_plan_of_a_newer_release_waits_for_a_scheduler_of_that_release(desk, monkeypatch):
    await desk.open(SAGA)
    worker, run = await stopped_at_its_second_task(desk)
    fetch = desk.rig.store.database.fetch
    [(data,)] = await fetch("SELECT data FROM bundles")
    newer = data.replace(b'"workflowId"', b'"priority":5,"workflowId"', 1)
    await fetch("INSERT INTO bundles VALUES ('default', $1, $2)", sha256(newer).hexdigest(), newer)
    await fetch("UPDATE runs SET plan_digest = $1", sha256(newer).hexdigest())
    await restart(desk)
    await asyncio.sleep(100)
    assert "unknown field `priority`" in (await waits(desk, run))[0][1]

    decode = plan_cache.decode_bundle
    monkeypatch.setattr(plan_cache, "decode_bundle", lambda _: decode(data))
    worker.begin = worker.succeed
    worker.succeed(worker.taken[1])
    await restart(desk)
    assert await desk.ending(run, within_s=5) == "completed"


@scripted
async def test_a_crash_sets_that_run_alone_aside_until_an_operator_retries_it(desk, monkeypatch):
    await desk.open(PLAIN, replicas=2)
    desk.rig.errors_expected = True
    unlucky, other = await desk.start("plain"), await desk.start("plain")
    crashes = crash_on(monkeypatch, TaskSucceeded, lambda state: state.run_id == unlucky.run_id)
    worker = desk.worker(succeeds=True)
    await asyncio.sleep(100)

    cause = "the scheduler failed with RuntimeError while taking the command TaskSucceeded; see its log"
    assert (other.ended, await waits(desk, unlucky)) == (True, [("operator", f"it is set aside: {cause}")])
    assert 3 < len(crashes) < 10
    monkeypatch.undo()
    await desk.call("retry_run", unlucky)
    assert (await desk.ending(unlucky, within_s=1), len(worker.taken)) == ("completed", 4)


@scripted
async def test_a_crash_over_a_callers_request_leaves_the_run_as_it_was(desk, monkeypatch):
    await desk.open(PLAIN)
    desk.rig.errors_expected = True
    run = await desk.start("plain")
    crash_on(monkeypatch, Signal)
    with pytest.raises(FlowkeelError, match="the scheduler failed"):
        await desk.call("signal_run", run, name="paid")
    desk.worker(succeeds=True)

    assert (await desk.ending(run), run.payloads("flowkeel.signal-received")) == ("completed", [])


@pytest.mark.parametrize("part", ["finish", "outstanding", "summary", "perform"])
@scripted
async def test_no_crash_loops_and_an_operator_can_end_its_run(desk, monkeypatch, part):
    await desk.open(flow(core("wait", "delay", {"delayMs": 10_000}), id="plain"))
    desk.rig.errors_expected = True
    run, crashes = await desk.start("plain"), []
    replica = desk.owner().replica
    target = {"finish": ending, "perform": replica}.get(part, machine)
    real = getattr(target, part)

    def crash(subject):
        if getattr(getattr(subject, "run", None), "aside", None):
            return real(subject)
        crashes.append(subject)
        raise RuntimeError

    monkeypatch.setattr(target, part, crash)
    await asyncio.sleep(100)
    assert (is_set_aside(run), 1 < len(crashes) < 10) == (True, True)

    expect_termination(desk, run)
    await desk.call("cancel_run", run, keep_effects=True)
    assert (run.summary.ended_at_ms is not None, is_set_aside(run)) == (True, False)
    await desk.until(lambda: not replica.quotas.total_runs)


@scripted
async def test_a_cancel_undoes_a_crashed_run_if_it_can(desk, monkeypatch):
    await desk.open(
        flow(
            work("hold", compensation=UNDO, next="wait"),
            core("wait", "delay", {"delayMs": 5000}, next="x"),
            work("x"),
            settings=SAGA["settings"],
        )
    )
    desk.rig.errors_expected = True
    worker, run = desk.worker(succeeds=True), await desk.start()
    started = APPLIERS["node.started"]
    monkeypatch.setitem(
        APPLIERS, "node.started", lambda state, record: 1 / (record.node_id != "x") and started(state, record)
    )
    await desk.until(lambda: is_set_aside(run))
    await desk.call("cancel_run", run)

    assert (await desk.ending(run), run.summary.compensation_status) == ("cancelled", "completed")
    assert len(worker.taken) == 2


@scripted
async def test_a_corrupt_run_with_nothing_to_undo_is_simply_cancelled(desk):
    await desk.open(PLAIN)
    _, run = await stopped_at_its_second_task(desk, "plain")
    await damage(desk, "log", lambda data: data[:-9])
    waiting = asyncio.create_task(desk.call("wait_run", run))
    await desk.until(lambda: is_set_aside(run))
    records = expect_termination(desk, run)

    assert RUN_STATUS.word[(await desk.call("cancel_run", run)).status] == "cancelled"
    assert RUN_STATUS.word[(await waiting).result.status] == "cancelled"
    assert (records[0].sequence, run.summary.compensation_status) == (len(run.events), "none")


@pytest.mark.parametrize(
    ("kind", "told"),
    [
        ("a crash", {"x-keptEffects": ["hold", "pay"]}),
        ("a corrupt row", {"x-keptEffects": ["hold", "pay", "ship"]}),
        ("a tampered plan", {"x-effectsUnknown": True}),
    ],
)
@scripted
async def test_ending_a_run_says_which_effects_may_stand(desk, monkeypatch, kind, told):
    await desk.open(SAGA)
    worker, run = await stopped_at_its_second_task(desk)
    with pytest.raises(FlowkeelError, match="it is not set aside"):
        await desk.call("cancel_run", run, keep_effects=True)
    mend = None
    if kind == "a crash":
        crash_on(monkeypatch, TaskSucceeded)
        worker.succeed(worker.taken[1])
    else:
        mend = await damage(desk, *DAMAGE[kind][:2])
        with pytest.raises(FlowkeelError, match="--keep-effects"):
            await desk.until(lambda: is_set_aside(run)) and await desk.call("cancel_run", run)
    await desk.until(lambda: is_set_aside(run))
    records = expect_termination(desk, run)
    for _ in range(2):
        await desk.call("cancel_run", run, keep_effects=True, reason="gone")

    assert [each.type for each in records] == [
        "authorization.decided",
        "run.cancelled",
        "flowkeel.terminated",
    ]
    assert records[1].payload.items() >= (told | {"cancelledBy": "ops", "reason": "gone"}).items()
    if mend:
        await mend()
    await restart(desk)
    await asyncio.sleep(100)
    ended = await shown(desk, run)
    assert COMPENSATION_STATUS.word[ended.result.compensation_status] == "failed"
    assert ("may have taken effect" in ended.termination, list(ended.waits)) == (True, [])
    assert (len(worker.taken), len(records)) == (2, 3)
    with pytest.raises(FlowkeelError, match="ended while set aside"):
        await desk.call("fork_run", run, mode="FORK_MODE_REPLAY")


@scripted
async def test_a_task_that_was_queued_never_starts_once_its_run_is_ended(desk, monkeypatch):
    await desk.open(SAGA)
    desk.rig.errors_expected = True
    run = await desk.start()
    crash_on(monkeypatch, Signal)
    with pytest.raises(FlowkeelError):
        await desk.call("signal_run", run, name="any")
    expect_termination(desk, run)
    await desk.call("cancel_run", run, keep_effects=True)
    worker = desk.worker(succeeds=True)
    await asyncio.sleep(10)

    assert worker.taken == []


@scripted
async def test_a_parent_waits_for_a_child_that_is_set_aside_and_hears_of_its_effects(desk):
    await desk.open(SAGA, PARENT)
    _, parent = await stopped_at_its_second_task(desk, "parent")
    (child,) = (run for run in desk.runs.values() if run is not parent)
    await damage(desk, "log", lambda data: b"", f"run_id = '{child.run_id}'")
    await desk.until(lambda: is_set_aside(child))
    assert (await waits(desk, parent))[0][1].startswith(f"{child.run_id}: it is set aside")

    expect_termination(desk, child)
    await desk.call("cancel_run", child, keep_effects=True)
    await desk.until(lambda: parent.summary.compensation_status in ("failed", "manual"))


@scripted
async def test_a_parent_does_not_fail_because_its_host_cannot_start_a_child(desk, monkeypatch):
    await desk.open(SAGA, PARENT)
    desk.rig.errors_expected = True
    desk.worker(succeeds=True)
    crashes = crash_on(monkeypatch, Start, lambda state: state.parent_id)
    patient, cancelled = await desk.start("parent"), await desk.start("parent")
    await asyncio.sleep(100)
    assert ("a child cannot start" in (await waits(desk, patient))[0][1], len(crashes) < 20) == (True, True)

    await desk.call("cancel_run", cancelled)
    assert await desk.ending(cancelled) == "cancelled"
    monkeypatch.undo()
    assert await desk.ending(patient) == "completed"


@pytest.mark.parametrize("fault", ["question", "decision"])
@scripted
async def test_a_compensation_that_cannot_be_decided_is_set_aside(desk, monkeypatch, fault):
    await desk.open(SAGA)
    worker, run = await stopped_at_its_second_task(desk)
    with monkeypatch.context() as faulty:
        if fault == "question":
            faulty.setattr(compensation_client, "question", lambda *_: 1 / 0)
        else:
            refusal = Decision(0, None, [], Failure("internal_error", "it could not decide"))
            faulty.setattr(surroundings, "answer", lambda _: to_message(refusal))
        await desk.call("cancel_run", run)
        worker.begin = worker.succeed
        worker.succeed(worker.taken[1])
        await asyncio.sleep(100)
        assert is_set_aside(run)

    assert (await desk.ending(run), run.summary.compensation_status) == ("cancelled", "completed")


@scripted
async def test_a_run_that_only_waits_is_set_aside_once_someone_finds_it_damaged(desk):
    await desk.open(flow(core("gate", "approvalGate")))
    desk.rig.errors_expected = True
    run = await desk.start()
    await damage(desk, "log", lambda data: b"")
    await asyncio.sleep(5)

    assert (is_set_aside(run), (await waits(desk, run))[0][0]) == (False, "operator")
    await desk.until(lambda: is_set_aside(run), within_s=1)


def test_the_test_kit_stops_at_a_run_that_is_set_aside(flowkeel, monkeypatch):
    flowkeel.register(flow(core("wait", "delay", {"delayMs": 1000})))
    with monkeypatch.context() as faulty:
        faulty.setattr(ending, "finish", lambda step: 1 / 0)
        run = flowkeel.run("main")
        assert [each.waits_for for each in run.snapshot.waits] == ["operator"]

    assert flowkeel.client.retry(run.run_id) == "completed"
