"""Which replica may write each partition, judged by the database's clock.

Every change is a single statement, so a replica that freezes cannot be holding a lock.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from msgspec import Struct

from flowkeel.store.database import Database
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.rows import Lease, Owner

_FORGET_AFTER_MS: Final = 3_600_000

_RENEW: Final = """
INSERT INTO replicas (replica_id, address, expires_at_ms, leaving, report)
VALUES ($1, $2, now_ms() + $3, $4, $5)
ON CONFLICT (replica_id) DO UPDATE
SET expires_at_ms = excluded.expires_at_ms, leaving = excluded.leaving, report = excluded.report
"""
_CLUSTER: Final = """
SELECT replica_id, address, leaving, report, partition, epoch
FROM replicas LEFT JOIN partitions ON owner = replica_id WHERE expires_at_ms > now_ms()
"""
# Locks are taken in the order in which a commit takes them.
_ACQUIRE: Final = """
UPDATE partitions SET owner = $1, epoch = epoch + 1
WHERE partition IN (
    SELECT partition FROM partitions
    WHERE partition = ANY($2) AND (owner = $1 OR NOT EXISTS (
        SELECT 1 FROM replicas WHERE replica_id = owner AND expires_at_ms > now_ms()))
    ORDER BY partition FOR UPDATE)
RETURNING partition, epoch
"""
_POSITIONS: Final = """
SELECT partition, position, (SELECT max(position) FROM log WHERE log.partition = cursors.partition)
FROM cursors WHERE partition = ANY($1) ORDER BY partition
"""
_RELEASE: Final = """
UPDATE partitions SET owner = NULL WHERE partition IN (
    SELECT partition FROM partitions WHERE owner = $1 AND partition = ANY($2) ORDER BY partition FOR UPDATE)
"""


class Member(Struct, frozen=True):
    address: str
    report: str  # what it last told the others, which is opaque here


class Cluster(Struct, frozen=True):
    replicas: tuple[str, ...]  # live and not leaving, sorted
    owners: dict[int, Owner]
    members: dict[str, Member]  # every live replica, by id


class Leases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fetch = database.leases.fetch

    async def join(self, replica_id: str, address: str, ttl_ms: int) -> None:
        """Whoever had this address before must be gone, so its partitions are free at once."""
        await self._fetch(
            "DELETE FROM replicas WHERE (address = $2 AND replica_id <> $1) OR expires_at_ms < now_ms() - $3",
            replica_id,
            address,
            _FORGET_AFTER_MS,
        )
        await self._fetch(_RENEW, replica_id, address, ttl_ms, False, "")

    async def heartbeat(
        self, replica_id: str, address: str, ttl_ms: int, leaving: bool = False, report: str = ""
    ) -> Cluster:
        await self._fetch(_RENEW, replica_id, address, ttl_ms, leaving, report)
        staying, owners, members = set(), {}, {}
        for member, its_address, is_leaving, its_report, partition, epoch in await self._fetch(_CLUSTER):
            members[member] = Member(its_address, its_report)
            if not is_leaving:
                staying.add(member)
            if partition is not None:
                owners[partition] = Owner(member, its_address, epoch)
        return Cluster(tuple(sorted(staying)), dict(sorted(owners.items())), members)

    async def acquire(self, replica_id: str, partitions: Iterable[int]) -> list[Lease]:
        """Take those that have no other live owner, each at a new epoch."""
        try:
            epochs = dict(map(tuple, await self._fetch(_ACQUIRE, replica_id, list(partitions))))
        except StoreUnavailable:
            with suppress(StoreUnavailable):
                await self._database.evict_frozen_writers()
            raise
        # Only a new statement sees the former owner's last commit, for which the one above waited.
        return [
            Lease(partition, epochs[partition], max(cursor, head or 0), cursor)
            for partition, cursor, head in await self._fetch(_POSITIONS, list(epochs))
        ]

    async def release(self, replica_id: str, partitions: Iterable[int]) -> None:
        await self._fetch(_RELEASE, replica_id, list(partitions))

    async def leave(self, replica_id: str) -> None:
        await self._fetch("DELETE FROM replicas WHERE replica_id = $1", replica_id)
