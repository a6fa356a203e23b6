"""Starts the runs that schedules call for, and serves ScheduleService.

A slot is first claimed in the store, by compare-and-set, and then started under an id that derives
from it. So of two replicas only one claims it, and a crash between the steps only repeats the start.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import structlog
from msgspec.structs import replace

from flowkeel.engine.commands import Start
from flowkeel.model.envelope import iso_time
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import PARTITIONS, scheduled_run_id
from flowkeel.model.plan import digest_of
from flowkeel.model.values import to_text
from flowkeel.scheduler.jobs.cron import latest_slot, next_slot
from flowkeel.serving.auth import Caller
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.rows import StoredSchedule
from flowkeel.store.store import Store
from flowkeel.v1 import schedule_pb2 as pb
from flowkeel.wire.timestamps import timestamp

log = structlog.get_logger()

ON_TIME_MS: Final = 60_000  # a slot that is later than this was missed
_BATCH: Final = 50
_START_TIMEOUT_S: Final = 10
_RETRY_MS: Final = 1000
_RETRY_REFUSED_MS: Final = 30_000  # someone must first mend the workflow
_REFUSALS: Final = ("validation_error", "payload_too_large", "not_found")


class Schedules:
    def __init__(
        self,
        store: Store,
        start: Callable[[str, Start], Awaitable[object]],
        owns: Callable[[int], bool],
        now_ms: Callable[[], int],
        poll_ms: int = 1000,
    ) -> None:
        self._store = store
        self._start = start
        self._owns = owns
        self._now_ms = now_ms
        self._poll_ms = poll_ms
        self.refusals = 0

    async def run(self) -> None:
        while True:
            wake_at_ms = self._now_ms() + self._poll_ms
            with suppress(StoreUnavailable):
                wake_at_ms = await self.fire_due()
            await asyncio.sleep(max(wake_at_ms - self._now_ms(), 0) / 1000)

    async def fire_due(self, look_ahead_ms: int | None = None) -> int:
        """Take each due schedule one slot further. Returns when to look again."""
        now_ms = self._now_ms()
        horizon_ms = now_ms + (look_ahead_ms or self._poll_ms)
        owned = [partition for partition in range(PARTITIONS) if self._owns(partition)]
        found = await self._store.schedules.due(owned, horizon_ms, _BATCH)
        due = [schedule for schedule in found if (schedule.look_at_ms or 0) <= now_ms]
        if not due:
            return (found[0].look_at_ms or now_ms) if found else horizon_ms
        reachable = await asyncio.gather(*map(self._attend, due))
        return now_ms if all(reachable) else now_ms + _RETRY_MS

    async def list_schedules(
        self, request: pb.ListSchedulesRequest, caller: Caller
    ) -> pb.ListSchedulesResponse:
        found = await self._store.schedules.of(caller.tenant, request.workflow_id)
        return pb.ListSchedulesResponse(schedules=map(self._message, found))

    async def pause_schedule(
        self, request: pb.PauseScheduleRequest, caller: Caller
    ) -> pb.PauseScheduleResponse:
        paused = await self._set_paused(caller.tenant, request.workflow_id, request.trigger_id, True)
        return pb.PauseScheduleResponse(schedule=self._message(paused))

    async def resume_schedule(
        self, request: pb.ResumeScheduleRequest, caller: Caller
    ) -> pb.ResumeScheduleResponse:
        resumed = await self._set_paused(caller.tenant, request.workflow_id, request.trigger_id, False)
        return pb.ResumeScheduleResponse(schedule=self._message(resumed))

    async def _attend(self, schedule: StoredSchedule) -> bool:
        """Returns whether the store could be reached. A schedule that fails goes to the back of the line."""
        try:
            claimed = schedule if schedule.starting else await self._claim(schedule)
            if claimed is not None and claimed.starting:
                schedule = claimed
                await self._start_claimed(schedule)
                await self._store.schedules.save(_settled(schedule, schedule.settled_until_ms))
        except Exception as error:
            log.warning("a schedule will be tried again", **_named(schedule), cause=repr(error))
            is_refusal = isinstance(error, FlowkeelError) and error.code in _REFUSALS
            look_at_ms = self._now_ms() + (_RETRY_REFUSED_MS if is_refusal else _RETRY_MS)
            try:
                await self._store.schedules.save(replace(schedule, look_at_ms=look_at_ms))
            except StoreUnavailable:
                return False
        return True

    async def _claim(self, schedule: StoredSchedule) -> StoredSchedule | None:
        declared, now_ms = schedule.declared, self._now_ms()
        save = self._store.schedules.save
        slot_ms = next_slot(declared, schedule.settled_until_ms)
        if slot_ms is None or slot_ms > now_ms:
            return await save(replace(schedule, look_at_ms=slot_ms))
        if declared.catch_up != "all":
            slot_ms = latest_slot(declared, slot_ms, now_ms)
        if declared.catch_up == "none" and now_ms - slot_ms > ON_TIME_MS:
            log.info("a schedule missed a slot", **_named(schedule), slot_ms=slot_ms)
            return await save(_settled(schedule, slot_ms))
        if declared.overlap == "skip" and await self._is_live(schedule.last_run_id):
            log.info("a schedule skips a slot: its last run is live", **_named(schedule), slot_ms=slot_ms)
            return await save(_settled(schedule, slot_ms))
        run_id = scheduled_run_id(schedule.tenant, schedule.workflow_id, declared.trigger_id, slot_ms)
        return await save(replace(schedule, settled_until_ms=slot_ms, last_run_id=run_id, starting=True))

    async def _start_claimed(self, schedule: StoredSchedule) -> None:
        declared = schedule.declared
        name = "/".join(("schedule", schedule.tenant, schedule.workflow_id, declared.trigger_id))
        about = {"triggerId": declared.trigger_id, "slot": iso_time(schedule.settled_until_ms)}
        command = Start(
            schedule.workflow_id,
            to_text(declared.inputs),
            principal="schedule",
            tags=(f"schedule:{declared.trigger_id}",),
            metadata_json=to_text({"schedule": about}),
            slot_key=digest_of(name.encode()) if declared.overlap == "queue" else "",
        )
        try:
            async with asyncio.timeout(_START_TIMEOUT_S):
                await self._start(schedule.last_run_id, command)
        except FlowkeelError as error:
            if error.code not in _REFUSALS:
                raise
            log.error("a schedule's run was refused", **_named(schedule), cause=error.message)
            self.refusals += 1
            if declared.catch_up != "none":
                raise

    async def _is_live(self, run_id: str) -> bool:
        row = (await self._store.runs.rows([run_id])).get(run_id)
        return row is not None and row.summary.ended_at_ms is None

    async def _set_paused(
        self, tenant: str, workflow_id: str, trigger_id: str, paused: bool
    ) -> StoredSchedule:
        if not workflow_id or not trigger_id:
            raise FlowkeelError(
                "validation_error", "expected a workflow id and a trigger id, found one empty"
            )
        while True:
            found = await self._store.schedules.of(tenant, workflow_id)
            schedule = next((each for each in found if each.declared.trigger_id == trigger_id), None)
            if schedule is None:
                known = ", ".join(each.declared.trigger_id for each in found) or "it has none"
                raise FlowkeelError(
                    "not_found",
                    f"expected one of the workflow's schedules ({known}), found another trigger id",
                )
            if schedule.paused == paused:
                changed = schedule  # saved all the same, since an earlier attempt may not be durable yet
            elif paused:
                changed = replace(schedule, paused=True, look_at_ms=None)
            else:
                until_ms = max(self._now_ms(), schedule.settled_until_ms)
                changed = _settled(replace(schedule, paused=False), until_ms)
            if saved := await self._store.schedules.save(changed):
                return saved

    def _message(self, schedule: StoredSchedule) -> pb.Schedule:
        declared = schedule.declared
        return pb.Schedule(
            workflow_id=schedule.workflow_id,
            trigger_id=declared.trigger_id,
            cron=declared.cron,
            timezone=declared.timezone,
            overlap=declared.overlap,
            catch_up=declared.catch_up,
            paused=schedule.paused,
            next_at=None if schedule.paused else timestamp(next_slot(declared, schedule.settled_until_ms)),
            last_run_id=schedule.last_run_id,
        )


def _settled(schedule: StoredSchedule, until_ms: int) -> StoredSchedule:
    look_at_ms = next_slot(schedule.declared, until_ms)
    return replace(schedule, settled_until_ms=until_ms, look_at_ms=look_at_ms, starting=False)


def _named(schedule: StoredSchedule) -> dict[str, str]:
    trigger_id = schedule.declared.trigger_id
    return {"tenant": schedule.tenant, "workflow_id": schedule.workflow_id, "trigger_id": trigger_id}
