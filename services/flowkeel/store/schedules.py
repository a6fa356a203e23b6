"""Where each schedule has got to. A trigger that a new version drops keeps its row, and so its pause."""

from collections.abc import Iterable
from typing import Final

import structlog

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of
from flowkeel.model.plan import Schedule
from flowkeel.model.values import encode
from flowkeel.store.database import Database, Row, Script
from flowkeel.store.rows import StoredSchedule
from flowkeel.store.tables import SCHEDULES

_ONE: Final = "tenant = $1 AND workflow_id = $2 AND trigger_id = $3"
_DECLARE: Final = """
INSERT INTO schedules (
    tenant, workflow_id, trigger_id, partition, declaration, timing, settled_until_ms, look_at_ms)
VALUES ($1, $2, $3, $4, $5, $6, now_ms(), 0)
ON CONFLICT (tenant, workflow_id, trigger_id) DO UPDATE SET
    declaration = excluded.declaration, timing = excluded.timing, edition = schedules.edition + 1,
    look_at_ms = CASE WHEN NOT schedules.paused THEN 0 END,
    settled_until_ms = CASE WHEN schedules.timing = excluded.timing THEN schedules.settled_until_ms
                            ELSE excluded.settled_until_ms END
"""
_WITHDRAW: Final = """
UPDATE schedules
SET declaration = NULL, timing = '', look_at_ms = NULL, starting = false, edition = edition + 1
WHERE tenant = $1 AND workflow_id = $2 AND NOT (trigger_id = ANY($3))
"""
_STOP: Final = (
    "UPDATE schedules SET look_at_ms = NULL WHERE tenant = $1 AND workflow_id = $2 AND declaration = $3"
)
_REPAIR: Final = f"""
UPDATE schedules SET declaration = $4, look_at_ms = CASE WHEN NOT paused THEN 0 END, edition = edition + 1
WHERE {_ONE} AND declaration <> $4
"""

log = structlog.get_logger()


class ScheduleStore:
    def __init__(self, database: Database) -> None:
        self._fetch = database.general.fetch

    async def of(self, tenant: str, workflow_id: str = "") -> list[StoredSchedule]:
        found = await self._fetch(
            f"""SELECT {SCHEDULES.names} FROM schedules
                WHERE tenant = $1 AND ($2 = '' OR workflow_id = $2) AND declaration IS NOT NULL
                ORDER BY workflow_id, trigger_id""",
            tenant,
            workflow_id,
        )
        return list(map(_read, found))

    async def due(self, partitions: Iterable[int], until_ms: int, limit: int) -> list[StoredSchedule]:
        found = await self._fetch(
            f"""SELECT {SCHEDULES.names} FROM schedules WHERE look_at_ms <= $2 AND partition = ANY($1)
                ORDER BY look_at_ms LIMIT $3""",
            list(partitions),
            until_ms,
            limit,
        )
        due = []
        for row in found:
            try:
                due.append(_read(row))
            except FlowkeelError as corrupt:  # it must not stop the other schedules
                log.error(corrupt.message, tenant=row[0], workflow_id=row[1])
                await self._fetch(_STOP, *row[:3])
        return due

    async def save(self, schedule: StoredSchedule) -> StoredSchedule | None:
        """Store its progress and pause, unless someone else has changed it since it was read."""
        found = await self._fetch(
            f"""UPDATE schedules SET paused = $5, settled_until_ms = $6, look_at_ms = $7, last_run_id = $8,
                                     starting = $9, edition = edition + 1
                WHERE {_ONE} AND edition = $4 RETURNING {SCHEDULES.names}""",
            schedule.tenant,
            schedule.workflow_id,
            schedule.declared.trigger_id,
            schedule.edition,
            schedule.paused,
            schedule.settled_until_ms,
            schedule.look_at_ms,
            schedule.last_run_id,
            schedule.starting,
        )
        return SCHEDULES.read(found[0]) if found else None


def replace_schedules(tenant: str, workflow_id: str, schedules: tuple[Schedule, ...]) -> Script[None]:
    """Part of a registration. A trigger whose timing is unchanged keeps its place."""
    yield _WITHDRAW, tenant, workflow_id, [schedule.trigger_id for schedule in schedules]
    for schedule in schedules:
        key = tenant, workflow_id, schedule.trigger_id
        timing = f"{schedule.cron} {schedule.timezone}"
        yield _DECLARE, *key, partition_of("/".join(key)), encode(schedule), timing


def repair_schedules(tenant: str, workflow_id: str, schedules: tuple[Schedule, ...]) -> Script[None]:
    """Part of registering an unchanged definition. It touches only rows that are corrupt."""
    for schedule in schedules:
        yield _REPAIR, tenant, workflow_id, schedule.trigger_id, encode(schedule)


def _read(row: Row) -> StoredSchedule:
    try:
        return SCHEDULES.read(row)
    except ValueError:
        message = f"a stored schedule of {row[1]} is corrupt, and does not fire: register the workflow again"
        raise FlowkeelError("internal_error", message) from None
