"""Which replicas can reach one another, and which are left out so that the others can work.

Each replica probes the others, and publishes what it finds with its lease. All apply one rule to those
reports. A replica that the rule leaves out says so, and gives up its partitions as if it were stopping.
Replicas that disagree for a moment do no harm, since leases and epochs still decide who writes.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import dataclass
from math import inf
from typing import Final

import msgspec
import structlog
from msgspec import Struct

from flowkeel.store.leases import Member

PROBE_TIMEOUT_S: Final = 2.0
_PROBE_EVERY_S: Final = 0.5
_LEAST_FAILING_S: Final = 3.0
_SETTLE_S: Final = 1.5  # for the other end of a broken link to report it too
_FIRST_PROBATION_S: Final = 5.0
_LONGEST_PROBATION_S: Final = 300.0
_WORKER_RETURNS_S: Final = 5.0

log = structlog.get_logger()

# Given an address and a replica's id. Each step probes once, and yields why it failed, or None.
Probes = Callable[[str, str], AsyncGenerator[str | None, None]]


class ReachReport(Struct, frozen=True):
    unreachable: tuple[str, ...] = ()  # replica ids
    has_workers: bool = False
    left_out: bool = False


_decode_report: Final = msgspec.json.Decoder(ReachReport).decode


def kept_replicas(reports: dict[str, ReachReport]) -> set[str]:
    """A set of replicas that all reach one another, chosen so that every replica picks the same."""
    broken = {(one, other) for one in reports for other in reports[one].unreachable if other in reports}
    either_way = broken | {(other, one) for one, other in broken}
    cut_from = Counter(one for one, _ in either_way)
    missed_by = Counter(other for _, other in broken)

    def rank(one: str) -> tuple[bool, int, int, bool, str]:
        # Lowest first. One that is already left out goes last, so that the choice does not flap. One that
        # cannot be called can still relay its callers, so it is the better one to lose. Ids sort by age.
        return reports[one].left_out, cut_from[one], missed_by[one], not reports[one].has_workers, one

    kept: set[str] = set()
    for one in sorted(reports, key=rank):
        if not any((one, other) in either_way for other in kept):
            kept.add(one)
    return kept


@dataclass
class _LinkHealth:
    """From this replica to another."""

    cause: str | None = None  # why the latest probe failed
    since: float = 0.0  # when probes began to fail, or to succeed
    is_broken: bool = False
    probation_s: float = 0.0  # for which a broken link must work before it is trusted again
    mended_at: float = -inf


class Reach:
    def __init__(self, probes: Probes) -> None:
        self._probes = probes
        self.own_id = ""
        self._failing_s = _LEAST_FAILING_S
        self._addresses: dict[str, str] = {}
        self._reports: dict[str, ReachReport] = {}
        self._links: dict[str, _LinkHealth] = {}
        self._workers = 0
        self._worker_seen_at = -inf
        self._kept_at = 0.0
        self.left_out = False
        self.on_left_out_changed: Callable[[], object] = lambda: None

    def join(self, replica_id: str, lease_s: float) -> None:
        """A peer that is silent for less than a lease may just be dead, which its lease deals with."""
        self.own_id = replica_id
        self._failing_s = max(lease_s, _LEAST_FAILING_S)

    @property
    def unreachable(self) -> tuple[str, ...]:
        return tuple(peer for peer, link in self._links.items() if link.is_broken)

    def is_down(self, peer: str) -> bool:
        link = self._links.get(peer)
        return link is not None and link.is_broken and link.cause is not None

    def fault_between(self, one: str, other: str) -> str | None:
        for caller, called in ((one, other), (other, one)):
            if called in self._reports and called in self._reports.get(caller, ReachReport()).unreachable:
                addresses = self._addresses
                return f"the scheduler at {addresses[caller]} cannot reach the one at {addresses[called]}"
        return None

    def stranded_workers(self) -> str:
        """Where there are workers that can get no task, if anywhere."""
        left_out = (peer for peer, report in self._reports.items() if report.left_out and report.has_workers)
        return ", ".join(sorted(self._addresses[peer] for peer in left_out))

    @contextmanager
    def serving_worker(self) -> Iterator[None]:
        """For as long as a worker is connected to this replica, even one that it must turn away."""
        self._workers += 1
        try:
            yield
        finally:
            self._workers -= 1
            self._worker_seen_at = _now()

    def report(self) -> str:
        has_workers = self._workers > 0 or _now() < self._worker_seen_at + _WORKER_RETURNS_S
        return msgspec.json.encode(ReachReport(self.unreachable, has_workers, self.left_out)).decode()

    def follow(self, members: dict[str, Member]) -> None:
        """A replica that is starting or stopping has no report, and takes no part."""
        now = _now()
        self._addresses = {peer: member.address for peer, member in members.items()}
        self._reports = {peer: _decode_report(each.report) for peer, each in members.items() if each.report}
        self._links = {
            peer: self._links.get(peer) or _LinkHealth() for peer in self._reports if peer != self.own_id
        }
        for peer, link in self._links.items():
            self._judge(self._addresses[peer], link, now)
        if self.own_id not in self._reports or self.own_id in kept_replicas(self._reports):
            self._kept_at = now
        if self.left_out != (now - self._kept_at > _SETTLE_S):
            self.left_out = not self.left_out
            if self.left_out:
                causes = [fault for peer in self._links if (fault := self.fault_between(self.own_id, peer))]
                log.error("this scheduler is left out, and gives up its partitions", cause="; ".join(causes))
            else:
                log.info("this scheduler is no longer left out")
            self.on_left_out_changed()

    async def run(self) -> None:
        watched: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                for peer in watched.keys() - self._links.keys():
                    watched.pop(peer).cancel()
                for peer in self._links:
                    if peer not in watched:
                        watched[peer] = group.create_task(self._watch(peer, self._addresses[peer]))
                await asyncio.sleep(_PROBE_EVERY_S)

    async def _watch(self, peer: str, address: str) -> None:
        async with aclosing(self._probes(address, peer)) as causes:
            asked_at = _now()
            async for cause in causes:
                if link := self._links.get(peer):
                    if (cause is None) != (link.cause is None):
                        # Time for which this process was frozen does not count against the peer.
                        link.since = max(asked_at, _now() - PROBE_TIMEOUT_S)
                    link.cause = cause
                await asyncio.sleep(_PROBE_EVERY_S)
                asked_at = _now()

    def _judge(self, address: str, link: _LinkHealth, now: float) -> None:
        if not link.is_broken and link.cause is not None and now - link.since > self._failing_s:
            link.is_broken = True
            is_relapse = now - link.mended_at < _LONGEST_PROBATION_S
            longer_s = min(2 * link.probation_s, _LONGEST_PROBATION_S)
            link.probation_s = longer_s if is_relapse else _FIRST_PROBATION_S
            log.warning("another scheduler is alive but unreachable", address=address, cause=link.cause)
        elif link.is_broken and link.cause is None and now - link.since > link.probation_s:
            link.is_broken, link.mended_at = False, now
            log.info("another scheduler is reachable again", address=address)


def _now() -> float:
    return asyncio.get_running_loop().time()
