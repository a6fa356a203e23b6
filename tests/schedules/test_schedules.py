import asyncio
import itertools
import json
from datetime import datetime

import pytest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import scheduled_run_id
from flowkeel.model.plan import Schedule
from flowkeel.scheduler.jobs.cron import next_slot
from flowkeel.scheduler.jobs.schedules import Schedules
from flowkeel.serving.auth import Caller
from flowkeel.store.catalog import NewVersion
from flowkeel.store.open import open_store
from flowkeel.v1 import schedule_pb2 as pb
from tests.store.writer import Writer, ended, run_row

MINUTE, HOUR = 60_000, 3_600_000
CALLER = Caller("t")
NAMED = {"workflow_id": "report", "trigger_id": "timer"}


def ms(utc):
    return int(datetime.fromisoformat(f"{utc}Z").timestamp() * 1000)


class World:
    """Two replicas that both believe they own every partition, on a clock that the test moves."""

    async def open(self, url="sqlite://:memory:"):
        self.now = ms("2027-01-01T00:00:30")
        self.store = await open_store(url, now_ms=lambda: self.now)
        self.writer = await Writer.of(self.store)
        self.started = {}
        self.faults = []
        self.replicas = [Schedules(self.store, self._start, lambda _: True, lambda: self.now) for _ in "ab"]
        self._digests = map(str, itertools.count())
        return self

    async def declare(self, cron=None, **options):
        schedules = (Schedule("timer", cron, **options),) if cron else ()
        version = NewVersion("report", next(self._digests), b"{}", schedules=schedules)
        await self.store.catalog.register("t", None, [version], {})

    async def after(self, elapsed_ms):
        """Jump ahead, and return the times of day of the slots that started."""
        self.now += elapsed_ms
        before = len(self.started)
        while min(await asyncio.gather(*(replica.fire_due() for replica in self.replicas))) <= self.now:
            pass
        return [slot[11:16] for slot in self.slots[before:]]

    @property
    def slots(self):
        return [json.loads(start.metadata_json)["schedule"]["slot"] for start in self.started.values()]

    async def _start(self, run_id, start):
        await asyncio.sleep(0)
        if self.faults:
            raise self.faults.pop()
        if self.started.setdefault(run_id, start) is start:
            await self.writer.start(run_row(run_id))


@pytest.fixture
async def world():
    world = await World().open()
    yield world
    await world.store.close()


@pytest.mark.parametrize(
    ("cron", "begin", "expected"),
    [
        ("30 2 * * *", "2027-03-27T00:00", "27T01:30 28T01:00 29T00:30"),
        ("30 2 * * *", "2027-10-30T00:00", "30T00:30 31T00:30 01T01:30"),
        ("0 30 2 * * *", "2027-03-27T00:00", "27T01:30 28T01:00 29T00:30"),
        ("0 30 2 * * *", "2027-10-30T00:00", "30T00:30 31T00:30 01T01:30"),
        ("0 6,10 * * *", "2027-03-27T00:00", "27T05:00 27T09:00 28T04:00 28T08:00 29T04:00 29T08:00"),
        ("0 6,10 * * *", "2027-10-30T00:00", "30T04:00 30T08:00 31T05:00 31T09:00 01T05:00 01T09:00"),
        ("15,45 2 28 * *", "2027-03-27T00:00", "28T01:00"),
        ("30 2 * * *", "2027-10-31T01:10", "01T01:30 02T01:30"),
    ],
)
async def test_each_slot_runs_once_across_a_clock_change(world, cron, begin, expected):
    world.now = ms(begin)
    await world.declare(cron, timezone="Europe/Berlin", overlap="allow")
    for _ in range(2 * 60):
        await world.after(30 * MINUTE)
    assert [slot[8:16] for slot in world.slots] == expected.split()


@pytest.mark.parametrize("begin", ["2027-03-27T23:30", "2027-10-30T23:30"])
def test_an_hourly_schedule_keeps_to_elapsed_time(begin):
    hourly = Schedule("timer", "30 * * * *", "Europe/Berlin")
    assert [next_slot(hourly, ms(begin) + n * HOUR) for n in range(4)] == [
        ms(begin) + n * HOUR for n in (1, 2, 3, 4)
    ]


@pytest.mark.parametrize(
    ("catch_up", "expected"), [("none", []), ("latest", ["03:00"]), ("all", ["01:00", "02:00", "03:00"])]
)
async def test_missed_slots_follow_the_catch_up_policy(world, catch_up, expected):
    await world.declare("0 * * * *", overlap="allow", catch_up=catch_up)
    assert await world.after(3 * HOUR + 30 * MINUTE) == expected
    assert await world.after(30 * MINUTE) == ["04:00"]


async def test_the_latest_of_millions_of_missed_slots(world):
    await world.declare("*/7 * * * * *", inputs={"n": 2**70})
    await world.after(365 * 24 * HOUR)
    [(run_id, start)] = world.started.items()
    assert run_id == scheduled_run_id("t", "report", "timer", ms("2028-01-01T00:00:28"))
    assert (start.workflow_id, json.loads(start.inputs_json), start.slot_key) == ("report", {"n": 2**70}, "")


async def test_overlap_skips_or_queues(world):
    await world.declare("0 * * * *")
    assert [await world.after(HOUR) for _ in range(2)] == [["01:00"], []]
    await world.writer.commit(changed=[(run_id, ended()) for run_id in world.started])
    assert await world.after(HOUR) == ["03:00"]

    await world.declare("0 * * * *", overlap="queue")
    assert [await world.after(HOUR) for _ in range(2)] == [["04:00"], ["05:00"]]
    *_, fourth, fifth = world.started.values()
    assert fourth.slot_key == fifth.slot_key != ""


async def test_a_refused_slot_is_counted_and_starts_once_the_workflow_is_mended(world):
    del world.replicas[1]
    await world.declare("0 * * * *", overlap="allow")
    world.faults = [FlowkeelError("validation_error", "a node type has changed")] * 2

    assert [await world.after(elapsed) for elapsed in (HOUR, MINUTE, MINUTE)] == [[], [], ["01:00"]]
    assert world.replicas[0].refusals == 2


async def test_with_no_catching_up_a_failed_start_is_tried_again_and_a_refused_one_is_not(world):
    del world.replicas[1]
    await world.declare("0 * * * *", overlap="allow", catch_up="none")
    world.faults = [FlowkeelError("service_unavailable", "away"), RuntimeError()]
    assert [await world.after(elapsed) for elapsed in (HOUR, MINUTE, MINUTE)] == [[], [], ["01:00"]]
    world.faults = [FlowkeelError("validation_error", "an input is missing")]
    assert [await world.after(elapsed) for elapsed in (58 * MINUTE, MINUTE, 59 * MINUTE)] == [
        [],
        [],
        ["03:00"],
    ]


async def test_a_pause_outlasts_new_versions_and_its_slots_never_run(world):
    service = world.replicas[0]
    await world.declare("0 * * * *", overlap="allow", catch_up="all")
    paused = (await service.pause_schedule(pb.PauseScheduleRequest(**NAMED), CALLER)).schedule
    assert paused.paused and not paused.HasField("next_at")
    await world.declare()
    assert not (await service.list_schedules(pb.ListSchedulesRequest(), CALLER)).schedules
    await world.declare("0 * * * *", overlap="allow", catch_up="all")
    assert await world.after(3 * HOUR) == []

    resumed = (await service.resume_schedule(pb.ResumeScheduleRequest(**NAMED), CALLER)).schedule
    assert resumed.next_at.ToMilliseconds() == ms("2027-01-01T04:00")
    assert await world.after(HOUR) == ["04:00"]
    [listed] = (await service.list_schedules(pb.ListSchedulesRequest(), CALLER)).schedules
    assert [listed.last_run_id] == list(world.started)
    with pytest.raises(FlowkeelError) as caught:
        await service.pause_schedule(pb.PauseScheduleRequest(**NAMED), Caller("other"))
    assert caught.value.code == "not_found"


async def test_a_new_version_keeps_missed_slots_only_if_its_timing_is_the_same(world):
    await world.declare("0 * * * *", overlap="allow")
    world.now += HOUR
    await world.declare("0 * * * *", overlap="allow", inputs={"new": True})
    assert await world.after(0) == ["01:00"]
    world.now += HOUR
    await world.declare("30 * * * *", overlap="allow")
    assert [await world.after(0), await world.after(HOUR)] == [[], ["02:30"]]
    await world.declare()
    assert await world.after(HOUR) == []


async def test_two_running_replicas_claim_a_slot_once_on_either_database(store):
    version = NewVersion(
        "report", "1", b"{}", schedules=(Schedule("timer", "0 * * * *", "UTC", "allow", "all"),)
    )
    _, [registered] = await store.catalog.register("t", None, [version], {})
    now = registered.registered_at_ms + 5 * HOUR
    started = set()

    async def start(run_id, command):
        started.add(run_id)

    replicas = [asyncio.create_task(Schedules(store, start, lambda _: True, lambda: now).run()) for _ in "ab"]
    while ((await store.schedules.of("t"))[0].look_at_ms) <= now:
        await asyncio.sleep(0.01)
    for replica in replicas:
        replica.cancel()
    await asyncio.wait(replicas)
    assert started == {scheduled_run_id("t", "report", "timer", (now // HOUR - n) * HOUR) for n in range(5)}
