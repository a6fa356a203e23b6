"""One scheduler replica: it joins up the parts, carries out runs' effects and takes over partitions."""

import asyncio
import contextlib
from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

import structlog

from flowkeel.bus.bus import Bus
from flowkeel.engine import effects
from flowkeel.engine.commands import AnyCommand, Cancel, Start, TaskInterrupted, Tick
from flowkeel.model.ids import partition_of, run_of_token
from flowkeel.scheduler.background import Background, persist
from flowkeel.scheduler.cluster.leases import Membership
from flowkeel.scheduler.cluster.requests import (
    Begin,
    Explain,
    QueueRequest,
    Reissue,
    Reply,
    Request,
    Tell,
    ignore,
)
from flowkeel.scheduler.cluster.router import Peers, Router
from flowkeel.scheduler.jobs.publisher import Publisher
from flowkeel.scheduler.jobs.retention import Retention
from flowkeel.scheduler.jobs.schedules import Schedules
from flowkeel.scheduler.runs.children.child_runs import Children
from flowkeel.scheduler.runs.children.messenger import Messenger
from flowkeel.scheduler.runs.compensation_client import Decider
from flowkeel.scheduler.runs.concurrency_slots import ConcurrencySlots
from flowkeel.scheduler.runs.fairness.tenant_quotas import Quotas
from flowkeel.scheduler.runs.live_run import LiveRun, RunChange
from flowkeel.scheduler.runs.loading.batched_reads import BatchedReads
from flowkeel.scheduler.runs.loading.plan_cache import PlanCache, PlanSource
from flowkeel.scheduler.runs.loading.run_loader import RunLoader
from flowkeel.scheduler.runs.run_cache import STAY_FOR_TIMER_MS
from flowkeel.scheduler.runs.run_loop import RunLoop
from flowkeel.scheduler.runs.stuck.wait_reasons import wait_reasons
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.scheduler.tasks.task_router import TaskRouter
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.rows import Commit, Lease, Owner
from flowkeel.store.store import Store

_WAITER_ROUND_S: Final = 20.0
_HAND_OVER_STEP_S: Final = 2.0
_LEAVE_S: Final = 10.0
_WAKES_PER_SECOND: Final = 10_000

log = structlog.get_logger()


@dataclass(frozen=True)
class World:
    """All that a replica reaches beyond its own memory, so that tests can replace it."""

    store: Store
    bus: Bus
    plan_source: PlanSource
    decider: Decider
    peers: Peers
    now_ms: Callable[[], int]


class Replica:
    def __init__(self, replica_id: str, world: World, settings: SchedulerSettings) -> None:
        store, bus = world.store, world.bus
        self.world = world
        self.settings = settings
        self.background = background = Background()
        self._membership = Membership(store, replica_id, settings, self)
        self.router = router = Router(world.peers, self._handle, self._membership.look_again)
        plans = PlanCache(world.plan_source, store.catalog, settings.limits)
        # Queries have a loader of their own, so that looking at large runs delays no run's recovery.
        self.run_loader, self._own_loader = (
            RunLoader(store, plans, patient=False),
            RunLoader(store, plans, patient=True),
        )
        self.short_logs = BatchedReads(store.runs.short_logs)
        self.quotas = Quotas(settings)
        self.run_loop = RunLoop(
            store, plans, self._own_loader, world.decider, self.quotas, self, background, world.now_ms
        )
        self.task_router = TaskRouter(
            router,
            lambda: self._membership.lease_ends_at,
            settings.worker_grace_ms / 1000,
            store.task_queues,
            background,
            world.now_ms,
        )
        self.publisher = Publisher(store, bus)
        self.schedules = Schedules(store, self._start_scheduled, router.open.__contains__, world.now_ms)
        self._children = Children(store, bus, self._own_loader, router, background)
        self._messenger = Messenger(router, self._children, background)
        self._slots = ConcurrencySlots(store, router)
        self._epochs_seen: dict[int, int] = {}

    async def start(self, *, rounds: bool = True) -> None:
        """Without `rounds` nothing is periodic, which suits only a lone replica that nothing can fail."""
        world, background = self.world, self.background
        run_loop, membership = self.run_loop, self._membership
        # If the group commit fails, runs in memory may be ahead of their logs, so all are read again.
        background.keep(run_loop.group_commit.run, lambda: self.lose(set(membership.held)))
        reads = (self.run_loader.logs.heads, self._own_loader.logs.heads, self.short_logs)
        for part in (run_loop.compensation_client, *reads, self.publisher, self._slots):
            background.keep(part.run)
        await membership.join()
        if not rounds:
            return
        for loop in (membership.run, membership.run_hand_overs, self.router.reach.run, self.schedules.run):
            background.keep(loop)
        if keep_ms := self.settings.retention_ms:
            background.keep(Retention(world.store, keep_ms, self.router.open.__contains__, world.now_ms).run)
        background.every(1, self._wake_and_evict)
        background.every(2, self._slots.sweep)
        background.every(1, run_loop.set_aside_runs.retry_due)
        background.every(_WAITER_ROUND_S, run_loop.waiters.expire)
        if self.settings.sweep_ms:
            background.every(self.settings.sweep_ms / 1000, self._children.sweep)
            background.every(1, self._sweep_while_bus_is_down)
        world.bus.on_reconnect(lambda: background.spawn(persist(self._children.sweep)))

    async def stop(self) -> None:
        """Hand every partition over. If the database is unreachable the leases lapse, and nothing is lost."""
        with contextlib.suppress(StoreUnavailable, TimeoutError):
            async with asyncio.timeout(_LEAVE_S):
                await self._membership.leave()
                await self.background.close()
                await self.world.store.leases.leave(self._membership.replica_id)
        await self.halt()

    async def halt(self) -> None:
        """Stop without handing anything over, as a crash would."""
        self.router.close()
        self.lose(set(self._membership.held))
        await self.background.close()

    def tell(self, run_id: str, command: AnyCommand) -> None:
        self.router.call(run_id, Tell([command]), ignore)

    def perform(self, change: RunChange) -> None:
        run = change.run
        # A task that the same commit begins and stops must reach no worker.
        stopped = _stopped_tokens(change.effects) if len(change.effects) > 1 else ()
        for effect in change.effects:
            self._perform(run, effect, stopped, again=False)
        for effect in change.reissued or ():
            self._perform(run, effect, (), again=True)
        if run.aside and change.records:  # an operator has ended it
            self.task_router.withdraw(run.tenant, run.run_id)
        state = run.state
        has_ended = change.summary.ended_at_ms is not None
        if has_ended and state.parent_id:
            self._children.note_end(change)
            self.publisher.hurry()
        if state.slot and change.records and (has_ended or change.begins):
            self._slots.touch(state.slot[0])

    def terminating(self, change: RunChange) -> None:
        change.effects += self._children.cancel_all(change.run.run_id)

    def committing(self) -> None:
        self.publisher.use_lull()

    def committed(self, commit: Commit) -> None:
        self.publisher.offer(commit.log)

    def adopt(self, leases: list[Lease]) -> None:
        for lease in leases:
            self._membership.held[lease.partition] = self.router.epochs[lease.partition] = lease.epoch
            self.run_loop.group_commit.adopt(lease)
            self.publisher.adopt(lease)
            self.task_router.adopt(lease.partition)
            self.router.open.add(lease.partition)
        if partitions := {lease.partition for lease in leases}:
            log.info("took partitions", partitions=sorted(partitions))
            self._follow_epochs()
            self.background.spawn(self._recover(partitions))
            self.background.spawn(self._children.adopt(partitions))
            self.router.retry_waiting()

    def lose(self, partitions: set[int]) -> None:
        if partitions := partitions & self._membership.held.keys():
            self.router.open.difference_update(partitions)
            self.task_router.close_brokers(partitions)
            self.task_router.recall_offers(partitions)
            self.run_loop.drop(partitions)
            self._children.drop(partitions)
            for partition in sorted(partitions):
                del self._membership.held[partition]
                self.publisher.drop(partition)
            log.info("gave up partitions", partitions=sorted(partitions))

    async def hand_over(self, partitions: set[int]) -> None:
        """Records which tasks were never delivered, so that their outcomes do not count as unknown."""
        unseen = self.task_router.close_brokers(partitions)
        await self._record_undelivered(
            unseen, lambda run_id, tell, reply: self.router.call(run_id, tell, reply)
        )
        self.router.open.difference_update(partitions)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HAND_OVER_STEP_S):
                await self.run_loop.group_commit.settled()
        await self._record_undelivered(self.task_router.recall_offers(partitions), self._tell_if_live)
        await self.publisher.drain(_HAND_OVER_STEP_S if self.world.bus.connected else 0)
        self.lose(partitions)

    def follow(self, others: dict[int, Owner]) -> None:
        self.router.follow(others)
        self._follow_epochs()
        for broker in self.task_router.brokers.values():
            broker.tick()

    def _handle(self, key: str, partition: int, request: Request, reply: Reply) -> None:
        if isinstance(request, QueueRequest):
            self.task_router.handle(key, request, reply)
        elif isinstance(request, Explain):
            reply(wait_reasons(key, request, self.run_loop, self.quotas, self._children))
        else:
            self.run_loop.handle(key, partition, request, reply)

    def _perform(self, run: LiveRun, effect: effects.Effect, stopped: Container[str], *, again: bool) -> None:
        if type(effect) is effects.RunTask:
            epoch = self.run_loop.group_commit.epochs[run.partition]
            self.task_router.offer(
                run.tenant, effect, epoch, recovered=again, stopped=effect.token in stopped
            )
        elif type(effect) is effects.StopTask:
            self.task_router.stop(run.tenant, effect)
        elif type(effect) is effects.StartChild:
            self._children.start(run, effect, again=again)
        elif type(effect) is effects.ForgetChild:
            self._children.forget(effect.child_id)
        elif type(effect) is effects.CompensateChild:
            self._messenger.compensate_child(run.run_id, effect, again=again)
        elif type(effect) is effects.Send:
            if type(effect.command) in (Cancel, Tick):
                self._children.note_cancel(effect.run_id)
            self._messenger.send(run.run_id, effect, again=again)

    def _follow_epochs(self) -> None:
        epochs = self.router.epochs
        if epochs == self._epochs_seen:
            return
        moved = {
            partition for partition, epoch in epochs.items() if self._epochs_seen.get(partition) != epoch
        }
        self._epochs_seen = dict(epochs)
        for broker in self.task_router.brokers.values():
            broker.owners_changed()
        for run in list(self.run_loop.run_cache.live.values()):
            if partition_of(run.tenant) in moved and not run.aside:
                self.run_loop.handle(run.run_id, run.partition, Reissue(), ignore)

    async def _record_undelivered(self, tokens: list[str], send: Callable[[str, Tell, Reply], Any]) -> None:
        recorded: asyncio.Queue[Any] = asyncio.Queue()
        for token in tokens:
            send(run_of_token(token), Tell([TaskInterrupted(token, "shelved")]), recorded.put_nowait)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HAND_OVER_STEP_S):
                for _ in tokens:
                    await recorded.get()

    def _tell_if_live(self, run_id: str, tell: Tell, reply: Reply) -> None:
        if run := self.run_loop.run_cache.live.get(run_id):
            self.run_loop.handle(run_id, run.partition, tell, reply)
        else:
            reply(None)

    async def _recover(self, partitions: set[int]) -> None:
        self._wake(await persist(partial(self.world.store.runs.busy, sorted(partitions))))
        await persist(self._wake_and_evict)

    async def _wake_and_evict(self) -> None:
        now_ms = self.world.now_ms()
        self.run_loop.run_cache.evict_idle(now_ms)
        self.run_loop.child_queue.room_was_made()  # a refused start frees room without saying so
        if self.router.open and self.quotas.room_to_wake > len(self.run_loop.run_cache.loading):
            until_ms = now_ms + STAY_FOR_TIMER_MS // 2
            full = self.quotas.without_room_to_wake()
            self._wake(
                await self.world.store.runs.due(sorted(self.router.open), until_ms, _WAKES_PER_SECOND, full)
            )

    def _wake(self, run_ids: list[str]) -> None:
        run_cache = self.run_loop.run_cache
        for run_id in run_ids:
            partition = partition_of(run_id)
            if partition in self.router.open and run_id not in run_cache.live:
                run_cache.load(run_id, partition)

    async def _sweep_while_bus_is_down(self) -> None:
        if not self.world.bus.connected:
            await self._children.sweep()

    async def _start_scheduled(self, run_id: str, start: Start) -> None:
        await self.router.ask(run_id, Begin(start, start.workflow_id))


def _stopped_tokens(performed: list[effects.Effect]) -> set[str]:
    return {effect.token for effect in performed if type(effect) is effects.StopTask}
