"""Leases partitions through the database, and evens them out among the live replicas."""

import asyncio
import contextlib
from hashlib import sha256
from math import ceil
from typing import Final, Protocol

import structlog

from flowkeel.model.ids import PARTITIONS
from flowkeel.scheduler.cluster.router import Router
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.leases import Cluster
from flowkeel.store.rows import Lease, Owner
from flowkeel.store.store import Store

_HURRIED_S: Final = 0.05

log = structlog.get_logger()


class Holder(Protocol):
    router: Router

    def adopt(self, leases: list[Lease]) -> None: ...

    def lose(self, partitions: set[int]) -> None: ...

    async def hand_over(self, partitions: set[int]) -> None: ...

    def follow(self, others: dict[int, Owner]) -> None: ...


def share_of(replica_id: str, replicas: tuple[str, ...]) -> set[int]:
    """Rendezvous hashing with a cap: shares are even, and few partitions move when the replicas change."""
    room = dict.fromkeys(replicas, ceil(PARTITIONS / max(len(replicas), 1)))
    share = set()
    for partition in range(PARTITIONS if replicas else 0):
        candidates = (replica for replica in replicas if room[replica])
        holder = max(candidates, key=lambda replica: sha256(f"{partition} {replica}".encode()).digest())
        room[holder] -= 1
        if holder == replica_id:
            share.add(partition)
    return share


class Membership:
    """A lease only decides who tries to write. What keeps two writers apart is the epoch in each commit."""

    def __init__(self, store: Store, replica_id: str, settings: SchedulerSettings, holder: Holder) -> None:
        self._leases = store.leases
        self.replica_id = replica_id
        self._address = settings.peer.address
        self._settings = settings
        self._holder = holder
        self._hurry = asyncio.Event()
        self._leaving = False
        self._handing_over: set[int] = set()
        self._to_hand_over = asyncio.Event()
        self._share: tuple[tuple[str, ...], set[int]] = ((), set())
        self.held: dict[int, int] = {}  # epochs, by partition
        self.lease_ends_at = 0.0

    async def join(self) -> None:
        self._holder.router.reach.join(self.replica_id, self._settings.lease_ms / 1000)
        await self._leases.join(self.replica_id, self._address, self._settings.lease_ms)
        await self._renew()

    def look_again(self) -> None:
        self._hurry.set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_HURRIED_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._settings.renewal_ms / 1000 - _HURRIED_S):
                    await self._hurry.wait()
            self._hurry.clear()
            try:
                await self._renew()
            except StoreUnavailable as error:
                log.debug("the lease could not be renewed", cause=error.message)
            except Exception:  # ending here would leave a replica that looks well and holds nothing
                log.exception("renewing the lease failed")

    async def run_hand_overs(self) -> None:
        """Separate from `run`, so that a slow hand-over cannot let the lease lapse."""
        while True:
            await self._to_hand_over.wait()
            partitions = set(self._handing_over)
            await self._holder.hand_over(partitions)
            # Without the release they are taken back at the next renewal, and handed over again.
            with contextlib.suppress(StoreUnavailable):
                await self._leases.release(self.replica_id, sorted(partitions))
            self._handing_over -= partitions
            if not self._handing_over:  # only now, so that a hand-over that failed is taken up again
                self._to_hand_over.clear()
            self.look_again()

    async def leave(self) -> None:
        self._leaving = True
        await self._holder.hand_over(set(self.held))
        await self._leases.release(self.replica_id, list(range(PARTITIONS)))

    async def _renew(self) -> None:
        asked_at = asyncio.get_running_loop().time()
        lease_ms = self._settings.lease_ms
        busy = set(self._handing_over)
        reach = self._holder.router.reach
        wants_none, report = (True, "") if self._leaving else (reach.left_out, reach.report())
        cluster = await self._leases.heartbeat(self.replica_id, self._address, lease_ms, wants_none, report)
        reach.follow(cluster.members)
        mine = {
            key: owner.epoch for key, owner in cluster.owners.items() if owner.replica_id == self.replica_id
        }
        self._holder.lose(
            {partition for partition, epoch in self.held.items() if mine.get(partition) != epoch}
        )
        self.lease_ends_at = asked_at + lease_ms / 1000
        self._holder.follow({key: owner for key, owner in cluster.owners.items() if key not in mine})
        if not self._leaving:
            await self._rebalance(cluster, set(mine), busy | self._handing_over)

    async def _rebalance(self, cluster: Cluster, mine: set[int], busy: set[int]) -> None:
        if self._share[0] != cluster.replicas:
            self._share = (cluster.replicas, share_of(self.replica_id, cluster.replicas))
        share = self._share[1]
        if surplus := mine - share - busy:
            self._handing_over |= surplus
            self._to_hand_over.set()
        missing = share - self.held.keys() - busy
        if free := [key for key in sorted(missing) if key in mine or key not in cluster.owners]:
            leases = await self._leases.acquire(self.replica_id, free)
            if not self._leaving:
                self._holder.adopt(leases)
        if missing - self.held.keys():
            self.look_again()
