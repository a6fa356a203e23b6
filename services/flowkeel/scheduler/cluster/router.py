"""Gets a request to the replica that holds its partition, however often that changes on the way."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any, Final, Protocol

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import partition_of
from flowkeel.scheduler.cluster.reachability import Reach
from flowkeel.scheduler.cluster.requests import Begin, Offer, Redo, Reply, Request, Tell
from flowkeel.store.rows import Owner

# Longer than a failover takes, so that callers see one only as a delay.
PATIENCE_S: Final = 10.0
_REDO_S: Final = 0.05

# Takes a request about `key`, a run id or a tenant, in the given partition.
Handler = Callable[[str, int, Request, Reply], None]


class Peers(Protocol):
    def send(self, address: str, key: str, request: Request, reply: Reply) -> None:
        """Calls `reply` once: with `Redo.MAYBE_TAKEN` if the link breaks."""

    def probes(self, address: str, replica_id: str) -> AsyncGenerator[str | None, None]:
        """Each step tries to reach that replica, and yields why it could not, or None."""

    def keep(self, addresses: set[str]) -> None:
        """Close the links to all others."""


class LeftOut(FlowkeelError):
    """This replica cannot reach the owner, and another one can."""


@dataclass(slots=True, eq=False)
class RoutedCall:
    """One request on its way. Handlers get it as their reply, so that a `Redo` can send it again."""

    router: "Router"
    key: str
    partition: int
    request: Request
    reply: Reply | None
    patient: bool
    gives_up_at: float | None = None
    in_doubt: bool = False  # a replica may have taken it without answering
    ticket: object = None  # identifies its latest relay, so that a late answer to an earlier one is dropped

    def __call__(self, outcome: Any) -> None:
        if type(outcome) is Redo:
            self.router.redo(self, outcome)
        elif reply := self.reply:
            self.reply = None
            if self.in_doubt and not self.patient and isinstance(outcome, FlowkeelError):
                # The first try may have worked: a repeated cancel is refused because the run has ended.
                message = "the run moved to another scheduler, and the request may have been taken"
                outcome = FlowkeelError("service_unavailable", message, retry_after_ms=50)
            reply(outcome)

    def cancel(self) -> None:
        """Do not send it again, and drop its answer."""
        self.reply = None


class Router:
    def __init__(self, peers: Peers, handler: Handler, look_again: Callable[[], None]) -> None:
        self._peers = peers
        self.reach = Reach(peers.probes)
        self._handler = handler
        self._look_again = look_again
        self.open: set[int] = set()  # the partitions whose requests this replica takes
        self.epochs: dict[int, int] = {}
        self._others: dict[int, Owner] = {}
        self._relayed: dict[object, RoutedCall] = {}
        self._waiting: list[RoutedCall] = []
        self.closed = False

    def call(self, key: str, request: Request, reply: Reply, *, patient: bool = True) -> RoutedCall:
        """Unless `patient`, the call fails when no replica has taken it within PATIENCE_S."""
        call = RoutedCall(self, key, partition_of(key), request, reply, patient)
        self._route(call)
        return call

    async def ask(self, key: str, request: Request, *, patient: bool = False) -> Any:
        answered: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

        def reply(outcome: Any) -> None:
            if not answered.done():
                answered.set_result(outcome)

        call = self.call(key, request, reply, patient=patient)
        try:
            outcome = await answered
        finally:
            call.cancel()
        if isinstance(outcome, FlowkeelError):
            raise outcome
        return outcome

    def take_relayed(self, key: str, request: Request, reply: Reply) -> None:
        """A relayed request is never relayed on: its sender looks again for the owner."""
        partition = partition_of(key)
        if partition in self.open:
            self._handler(key, partition, request, reply)
        else:
            self._look_again()
            reply(Redo.NOT_TAKEN)

    def close(self) -> None:
        """Send callers to another replica. Internal requests are dropped, as the next owner repeats them."""
        self.closed = True
        self.open.clear()
        self.follow({})
        self.retry_waiting()

    def is_in_flight(self, call: RoutedCall) -> bool:
        return call.ticket in self._relayed

    def epoch_of(self, partition: int) -> int:
        """The latest that this replica has heard of."""
        return self.epochs.get(partition, 0)

    def owner_elsewhere(self, partition: int) -> Owner | None:
        return self._others.get(partition)

    def waits_for_peer(self, run_id: str, tenant: str) -> str | None:
        """Why the run's owner is cut off from its tenant's task queues or from this replica, if it is."""
        owner, home = self._holder_of(run_id), self._holder_of(tenant)
        return self.reach.fault_between(owner, home) or self.reach.fault_between(self.reach.own_id, owner)

    def follow(self, others: dict[int, Owner]) -> None:
        """Resend calls whose partition has a new owner. The old one may be frozen, and never answer."""
        earlier, self._others = self._others, others
        self.epochs.update((partition, owner.epoch) for partition, owner in others.items())
        if others != earlier:
            for ticket, call in list(self._relayed.items()):
                if others.get(call.partition) != earlier.get(call.partition):
                    del self._relayed[ticket]
                    self.redo(call, Redo.MAYBE_TAKEN)
            self._peers.keep({owner.address for owner in others.values()})

    def redo(self, call: RoutedCall, why: Redo) -> None:
        if why is Redo.MAYBE_TAKEN:
            call.gives_up_at = None
            call.in_doubt = type(call.request) is Tell
            if type(call.request) is Offer:
                call.request.recovered = True
        loop = asyncio.get_running_loop()
        if why is Redo.LOOK_UP and type(call.request) is Begin:
            call.request.expect_new = False
        if why in (Redo.AT_ONCE, Redo.LOOK_UP):
            loop.call_soon(self._route, call)
            return
        if not self._waiting:
            loop.call_later(_REDO_S, self.retry_waiting)
        self._waiting.append(call)

    def retry_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        now = asyncio.get_running_loop().time()
        for call in waiting:
            if call.gives_up_at is None:
                call.gives_up_at = now + PATIENCE_S
            if not call.patient and (refusal := self._refusal(call, self.closed or now > call.gives_up_at)):
                call(refusal)
            elif call.reply and not self.closed:
                self._route(call)
        if self._waiting and not self.reach.left_out:
            self._look_again()

    def _refusal(self, call: RoutedCall, out_of_time: bool) -> FlowkeelError | None:
        """Only a replica that is left out refuses at once. For others, the owner is about to change."""
        reach, holder = self.reach, self._holder_of(call.key)
        is_hopeless = reach.left_out and reach.is_down(holder)
        if not (is_hopeless or out_of_time):
            return None
        message = reach.fault_between(reach.own_id, holder) or "no scheduler holds the run now"
        return (LeftOut if is_hopeless else FlowkeelError)("service_unavailable", message, retry_after_ms=100)

    def _holder_of(self, key: str) -> str:
        owner = self._others.get(partition_of(key))
        return owner.replica_id if owner else self.reach.own_id

    def _route(self, call: RoutedCall) -> None:
        if call.partition in self.open:
            self._handler(call.key, call.partition, call.request, call)
        elif (owner := self._others.get(call.partition)) and not self.reach.is_down(owner.replica_id):
            self._relay(call, owner.address)
        else:
            self.redo(call, Redo.NOT_TAKEN)

    def _relay(self, call: RoutedCall, address: str) -> None:
        ticket = call.ticket = object()
        self._relayed[ticket] = call

        def answered(outcome: Any) -> None:
            if self._relayed.pop(ticket, None):
                call(outcome)

        self._peers.send(address, call.key, call.request, answered)
