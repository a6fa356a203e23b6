"""Schedules, API keys, republishing and discovery."""

from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing
from datetime import datetime

from flowkeel.sdk._client.base import ClientBase
from flowkeel.sdk._client.runs import each_of
from flowkeel.sdk._messages import enum_number, timestamp_of
from flowkeel.sdk._results import Capabilities, Identity, Key, NewKey, Schedule
from flowkeel.v1 import key_pb2, run_pb2, schedule_pb2
from flowkeel.wire.enums import SCOPE


class AdministrationCalls(ClientBase):
    async def get_capabilities(self) -> Capabilities:
        request = run_pb2.GetCapabilitiesRequest()
        return self._read.one(Capabilities, await self._call(self._stubs.runs.GetCapabilities, request))

    async def republish_events(self, *, created_from: datetime | None = None) -> AsyncIterator[int]:
        """Publish stored events again under their own ids, yielding how many NATS has taken so far.

        After a restart of the engine the work, and the count, start again.
        """
        request = run_pb2.RepublishEventsRequest(created_from=timestamp_of(created_from))
        async with aclosing(self._connection.stream(self._stubs.runs.RepublishEvents, request)) as responses:
            async for response in responses:
                yield response.events

    async def list_schedules(self, *, workflow_id: str | None = None) -> list[Schedule]:
        request = schedule_pb2.ListSchedulesRequest(workflow_id=workflow_id or "")
        return self._read.all(
            Schedule, (await self._call(self._stubs.schedules.ListSchedules, request)).schedules
        )

    async def pause_schedule(self, workflow_id: str, trigger_id: str) -> Schedule:
        request = schedule_pb2.PauseScheduleRequest(workflow_id=workflow_id, trigger_id=trigger_id)
        return self._read.one(
            Schedule, (await self._call(self._stubs.schedules.PauseSchedule, request)).schedule
        )

    async def resume_schedule(self, workflow_id: str, trigger_id: str) -> Schedule:
        request = schedule_pb2.ResumeScheduleRequest(workflow_id=workflow_id, trigger_id=trigger_id)
        return self._read.one(
            Schedule, (await self._call(self._stubs.schedules.ResumeSchedule, request)).schedule
        )

    async def create_key(self, tenant: str, principal: str, scopes: Iterable[str]) -> NewKey:
        """Needs the service token. It is not sent again after a failure, which could make two keys."""
        request = key_pb2.CreateKeyRequest(
            tenant=tenant,
            principal=principal,
            scopes=[enum_number(SCOPE, scope, "scopes") for scope in each_of(scopes)],
        )
        await self._connection.reach()
        return self._read.one(NewKey, await self._connection.once(self._stubs.keys.CreateKey, request))

    async def list_keys(self, *, tenant: str | None = None) -> list[Key]:
        request = key_pb2.ListKeysRequest(tenant=tenant or "")
        return self._read.all(Key, (await self._call(self._stubs.keys.ListKeys, request)).keys)

    async def revoke_key(self, key_id: str) -> Key:
        request = key_pb2.RevokeKeyRequest(key_id=key_id)
        return self._read.one(Key, (await self._call(self._stubs.keys.RevokeKey, request)).key)

    async def who_am_i(self) -> Identity:
        return self._read.one(Identity, await self._call(self._stubs.keys.WhoAmI, key_pb2.WhoAmIRequest()))
