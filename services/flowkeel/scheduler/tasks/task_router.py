"""Gets each task to its tenant's broker, here or on another replica, and hosts this replica's brokers."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Final

from flowkeel.engine.effects import RunTask, StopTask
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of, run_of_token
from flowkeel.scheduler.background import Background
from flowkeel.scheduler.cluster.requests import (
    Offer,
    QueueRequest,
    Redo,
    Reply,
    StopAttempt,
    WhyQueued,
    Withdraw,
    ignore,
)
from flowkeel.scheduler.cluster.router import RoutedCall, Router
from flowkeel.scheduler.tasks.broker import Broker
from flowkeel.scheduler.tasks.dispatcher import WaitReason
from flowkeel.scheduler.tasks.failover_checkpoint import Checkpoint
from flowkeel.scheduler.tasks.queues_and_sessions import TaskWatcher
from flowkeel.store.task_queues import TaskQueues

_ANSWER_S: Final = 1.0


class TaskRouter:
    def __init__(
        self,
        router: Router,
        lease_ends_at: Callable[[], float],
        grace_s: float,
        table: TaskQueues,
        background: Background,
        now_ms: Callable[[], int],
    ) -> None:
        self._router = router
        self._table = table
        self._background = background
        self._now_ms = now_ms
        self._lease_ends_at = lease_ends_at
        self._grace_s = grace_s
        self._grace_ends_at: dict[int, float] = {}  # for each partition whose brokers are hosted here
        self._offers: dict[str, tuple[Offer, RoutedCall]] = {}  # those that no broker has taken yet
        self.brokers: dict[str, Broker] = {}
        self.watch: Callable[[str], TaskWatcher] | None = None  # given a tenant

    def adopt(self, partition: int) -> None:
        self._grace_ends_at[partition] = asyncio.get_running_loop().time() + self._grace_s

    def close_brokers(self, partitions: set[int]) -> list[str]:
        """Returns the tokens that no worker ever saw."""
        for partition in partitions:
            self._grace_ends_at.pop(partition, None)
        leaving = [tenant for tenant in self.brokers if partition_of(tenant) in partitions]
        return [token for tenant in leaving for token in self.brokers.pop(tenant).close()]

    def recall_offers(self, partitions: set[int]) -> list[str]:
        """Stop offering these partitions' tasks. Returns the tokens that surely reached no broker."""
        unseen = []
        for token in [token for token in self._offers if partition_of(run_of_token(token)) in partitions]:
            offer, call = self._offers.pop(token)
            call.cancel()
            if not offer.recovered and not self._router.is_in_flight(call):
                unseen.append(token)
        return unseen

    def broker(self, tenant: str) -> Broker | None:
        """None when another replica hosts the tenant's broker."""
        broker = self.brokers.get(tenant)
        if broker is None and (grace_ends_at := self._grace_ends_at.get(partition_of(tenant))) is not None:
            epoch = self._router.epoch_of(partition_of(tenant))
            checkpoint = Checkpoint(self._table, tenant, epoch, self._now_ms)
            broker = self.brokers[tenant] = Broker(
                self._router, checkpoint, self._lease_ends_at, grace_ends_at
            )
            broker.watcher = self.watch(tenant) if self.watch else None
            self._background.keep(partial(checkpoint.run, broker.dispatch_all))
        return broker

    async def why_queued(self, tenant: str, tokens: Iterable[str]) -> dict[str, WaitReason]:
        """A reason for each of these tasks that no worker runs, wherever the tenant's broker is."""
        request = WhyQueued(list(tokens))
        try:
            async with asyncio.timeout(_ANSWER_S):
                answer = await self._router.ask(tenant, request) if request.tokens else {}
        except (TimeoutError, FlowkeelError):
            why = "waits for the scheduler that holds the task queues, which does not answer"
            return dict.fromkeys(request.tokens, WaitReason("peer", why))
        stranded = self._router.reach.stranded_workers()
        hint = (
            stranded and f"; workers at {stranded} get no task, since that scheduler is cut off from the rest"
        )
        return {
            token: WaitReason(kind, why + hint if kind == "worker" else why)
            for token, (kind, why) in answer.items()
        }

    def offer(self, tenant: str, task: RunTask, epoch: int, *, recovered: bool, stopped: bool) -> None:
        token = task.token
        if token in self._offers:
            return
        if broker := self.broker(tenant):
            broker.offer(task, epoch, recovered=recovered, stopped=stopped)
            return

        def taken(_: Any) -> None:
            del self._offers[token]

        offer = Offer(task, epoch, recovered, stopped)
        self._offers[token] = (offer, self._router.call(tenant, offer, taken))

    def stop(self, tenant: str, effect: StopTask) -> None:
        if pending := self._offers.get(effect.token):
            pending[0].stopped = True
        self._router.call(tenant, StopAttempt(effect.token, effect.abandon), ignore)

    def withdraw(self, tenant: str, run_id: str) -> None:
        """For a run whose tasks nobody can name, since its log cannot be read."""
        for token in [token for token in self._offers if run_of_token(token) == run_id]:
            self.stop(tenant, StopTask(token, abandon=True))
        self._router.call(tenant, Withdraw(run_id), ignore)

    def handle(self, tenant: str, request: QueueRequest, reply: Reply) -> None:
        broker = self.broker(tenant)
        if broker is None:
            reply(Redo.NOT_TAKEN)
            return
        if isinstance(request, WhyQueued):
            reply({token: reason for token in request.tokens if (reason := broker.why_queued(token))})
            return
        if isinstance(request, Withdraw):
            broker.withdraw(request.run_id)
        elif isinstance(request, StopAttempt):
            broker.stop(request.token, abandon=request.abandon)
        elif request.epoch >= self._router.epoch_of(partition_of(run_of_token(request.task.token))):
            broker.offer(request.task, request.epoch, recovered=request.recovered, stopped=request.stopped)
        reply(None)
