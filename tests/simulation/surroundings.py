"""What one replica reaches beyond its memory, each with the ways in which the real thing fails."""

import asyncio
from functools import partial
from itertools import count

import msgspec

from flowkeel.compensation.decide import answer
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import tenant_of
from flowkeel.model.records import TERMINAL_TYPES, decode_events
from flowkeel.model.values import encode, exact_number
from flowkeel.scheduler.cluster.peer_links import decode_answer, encode_answer
from flowkeel.scheduler.cluster.requests import Redo, Request
from flowkeel.store.errors import StoreUnavailable
from tests.simulation.stage import Link

_decode_request = msgspec.json.Decoder(Request, float_hook=exact_number).decode


def at_once(work):
    """The result of a coroutine that never waits, as those of SQLite in memory do not."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("it waited")


class Database:
    """A statement that fails may have been lost, have been executed, or be executed later."""

    def __init__(self, rig, process):
        self.general = self.leases = self
        self._rig, self._stage, self._process = rig, rig.stage, process
        self._real = rig.store.database

    def fetch(self, sql, *arguments):
        return self._send(lambda: at_once(self._real.fetch(sql, *arguments)))

    def transact(self, script):
        return self._send(lambda: at_once(self._real.transact(script)))

    def write(self, commit):
        return self._send(partial(self._write, commit), "commit")

    async def evict_frozen_writers(self):
        """No statement here holds a lock while its sender is frozen."""

    def _write(self, commit):
        written = at_once(self._real.write(commit))
        if written:
            self._rig.history.committed(commit, self._process)
        elif self._process.alive:
            self._stage.note("commit refused", self._process.name)
        return written

    async def _send(self, execute, what="statement"):
        stage = self._stage
        cut_off = self._rig.away["database"] or self._rig.away[self._process] or not self._process.alive
        if cut_off or stage.chance(stage.mishaps):
            if not cut_off and stage.chance(0.7):
                stage.note(f"{what} in doubt", self._process.name)
                self._rig.outside.later(stage.random.choice([0, stage.random.expovariate(5)]), execute)
            await asyncio.sleep(stage.delay_s())
            raise StoreUnavailable("the database is unreachable")
        answered = stage.loop.create_future()

        def arrive():
            result = execute()
            if stage.mishaps and stage.chance(0.3):
                self._rig.outside.later(stage.delay_s(), _settle, answered, result)
            else:
                _settle(answered, result)

        self._rig.outside.later(stage.delay_s(), arrive)
        return await answered


def _settle(future, result):
    if not future.done():
        future.set_result(result)


class Bus:
    """The stream keeps all that reaches it. Word of an ending may be lost, late or repeated."""

    has_stream = True

    def __init__(self, rig, process):
        self._rig, self._stage, self._process = rig, rig.stage, process
        self._watchers = {}
        self._reconnected = []

    @property
    def connected(self):
        return not self._rig.away["bus"]

    def on_reconnect(self, callback):
        self._reconnected.append(callback)

    def reconnect(self):
        for callback in self._reconnected:
            self._process.later(self._stage.delay_s(), callback)

    async def watch_endings(self, tenant, workflow_id, callback):
        await asyncio.sleep(self._stage.delay_s())
        self._watchers[tenant, workflow_id] = callback

    async def publish(self, rows):
        while not self.connected:
            await asyncio.sleep(0.25)
        await asyncio.sleep(self._stage.delay_s())
        published = 0
        for row in rows if self._process.alive else ():
            events = decode_events(row.data)
            published += len(events)
            self._rig.history.published(row, events)
            if any(event.type in TERMINAL_TYPES for event in events):
                for scheduler in self._rig.schedulers:
                    scheduler.bus.hear_of_ending(row)
        return published

    def hear_of_ending(self, row):
        stage = self._stage
        if watcher := self._watchers.get((tenant_of(row.run_id), row.workflow_id)):
            for _ in range(stage.random.choice([0, 2]) if stage.chance(3 * stage.mishaps) else 1):
                self._process.later(stage.delay_s(), watcher, row.run_id)


class Services:
    """The real planner and the real compensation decider, at a distance."""

    def __init__(self, rig):
        self._rig = rig

    async def get_plan(self, tenant, request):
        return await self._ask("planner", lambda: at_once(self._rig.local_planner.get_plan(tenant, request)))

    async def node_types_json(self, tenant):
        return await self._ask("planner", lambda: at_once(self._rig.local_planner.node_types_json(tenant)))

    async def decide(self, questions):
        return await self._ask("compensation", lambda: list(map(answer, questions)))

    async def _ask(self, service, work):
        stage = self._rig.stage
        if self._rig.away[service] or stage.chance(stage.mishaps):
            await asyncio.sleep(stage.delay_s())
            raise FlowkeelError("upstream_unavailable", f"the {service} is away")
        result = work()
        await asyncio.sleep(stage.delay_s())
        return result


class Peers:
    """Requests and answers cross as bytes, so that two replicas never share an object."""

    def __init__(self, rig, process):
        self._rig, self._process = rig, process
        self._links = {}
        self._numbers = count()

    def send(self, address, key, request, reply):
        peer = self._rig.listening.get(address)
        if peer is None or not self._process.alive:
            self._process.later(self._rig.stage.delay_s(), reply, Redo.NOT_TAKEN)
            return
        link, pending = self._link_to(address, peer)
        number, data = next(self._numbers), encode(request)
        pending[number] = reply

        def answered(data):
            if reply := pending.pop(number, None):
                reply(decode_answer(data)[1])

        def arrive():
            self._rig.stage.note("relayed", self._process.name, peer.name, type(request).__name__, key)
            peer.replica.router.take_relayed(
                key,
                _decode_request(data),
                lambda outcome: link.to_client(answered, encode_answer(number, outcome)),
            )

        link.to_server(arrive)

    async def probes(self, address, replica_id):
        while True:
            yield None if address in self._rig.listening else "nothing listens there"

    def keep(self, addresses):
        for address, (link, _) in self._links.items():
            if address not in addresses:
                link.cut()

    def _link_to(self, address, peer):
        if address not in self._links or not self._links[address][0].is_open:
            pending = {}

            def broke():
                for number in list(pending):
                    pending.pop(number)(Redo.MAYBE_TAKEN)

            self._links[address] = Link(self._process, peer, broke), pending
        return self._links[address]
