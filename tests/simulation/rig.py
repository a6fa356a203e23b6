"""Replicas, their store and their callers, put together. Random and scripted runs share it."""

import asyncio
import traceback
from collections import Counter
from dataclasses import replace
from itertools import count

import structlog
from structlog.testing import capture_logs

from flowkeel.hosting.local_planner import LocalPlanner
from flowkeel.hosting.scheduler import Joined, build_scheduler
from flowkeel.model.errors import FlowkeelError
from flowkeel.model.values import to_text
from flowkeel.scheduler.replica import World
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.serving.auth import Caller
from flowkeel.store.errors import StoreUnavailable
from flowkeel.store.open import open_store
from flowkeel.store.store import Store
from flowkeel.v1 import workflow_pb2
from flowkeel.wire.channels import Endpoint
from tests.simulation.history import History
from tests.simulation.ledger import Ledger
from tests.simulation.stage import Link, Loop, Process, Stage
from tests.simulation.surroundings import Bus, Database, Peers, Services, at_once

_RESTART_S = 0.3


class Scheduler(Process):
    """One life of one replica, with the services that it would offer over gRPC."""

    def __init__(self, rig, name, address, skew_ms):
        super().__init__(rig.stage, name)
        self.address = address
        self.leaving = False
        self.bus = Bus(rig, self)
        self._rig = rig
        services, peers = Services(rig), Peers(rig, self)
        store = Store(Database(rig, self))
        world = World(
            store, self.bus, services.get_plan, services.decide, peers, lambda: rig.stage.now_ms() + skew_ms
        )
        self.replica, api = build_scheduler(
            name, world, replace(rig.settings, peer=Endpoint(address)), services
        )
        self._api = self.workers = Joined(*api.values())
        self.started = self.spawn(self._start())

    def method(self, name):
        return getattr(self._api, name)

    def kill(self):
        if self.alive:
            super().kill()
            self._rig.schedulers.remove(self)
            if self._rig.listening.get(self.address) is self:
                del self._rig.listening[self.address]
            self.spawn(self.replica.halt())

    def leave(self):
        async def stop():
            await self.started
            await self.replica.stop()
            self.later(self.stage.delay_s(), self.kill)

        self.leaving = True
        return self.spawn(stop())

    async def _start(self):
        try:
            await self.replica.start()
        except StoreUnavailable:
            self.kill()
            if not self.leaving:
                self._rig.outside.later(_RESTART_S, self._rig.add_scheduler, self.address)
        else:
            self._rig.listening[self.address] = self


class Rig:
    def __init__(self, stage, store):
        self.stage = stage
        self.store = store  # reached at once, and never away
        self.settings = SchedulerSettings()
        self.local_planner = LocalPlanner(store)
        self.planner = self.local_planner.service
        self.history = History(stage, store)
        self.ledger = Ledger(stage, self.history)
        self.outside = Process(stage, "outside")
        self.schedulers = []
        self.listening = {}
        self.away = Counter()  # outages under way: of a service, or of the database for one scheduler
        self.errors_expected = False
        self._numbers = count(1)

    def number(self):
        return next(self._numbers)

    def add_scheduler(self, address=None, skew_ms=0):
        name = f"s{self.number()}"
        self.schedulers.append(Scheduler(self, name, address or f"{name}:1", skew_ms))
        self.stage.note("scheduler starts", name)
        return self.schedulers[-1]

    def register(self, tenant, definitions, node_types):
        request = workflow_pb2.RegisterWorkflowsRequest(
            documents=[workflow_pb2.Document(text=to_text(each)) for each in definitions],
            node_types_json=map(to_text, node_types),
        )
        at_once(self.planner.register_workflows(request, Caller(tenant)))

    async def call(self, tenant, name, request, *, check=None, timeout_s=60, scheduler=None):
        """One call to any scheduler. `check` sees the response at the moment that it is given."""
        stage = self.stage
        answered = stage.loop.create_future()
        serving = []

        def settle(outcome):
            link.close()
            if not answered.done():
                answered.set_result(outcome)

        async def serve():
            try:
                outcome = await scheduler.method(name)(request, Caller(tenant, "ops"))
            except FlowkeelError as refusal:
                outcome = refusal
            else:
                if check and scheduler.alive:
                    check(outcome)
            link.to_client(settle, outcome)

        unavailable = FlowkeelError("service_unavailable", "no answer")
        if not self.listening:
            raise unavailable
        scheduler = scheduler or stage.random.choice(list(self.listening.values()))
        link = Link(
            self.outside, scheduler, lambda: settle(unavailable), lambda: [task.cancel() for task in serving]
        )
        link.to_server(lambda: serving.append(scheduler.spawn(serve())))
        deadline = self.outside.later(timeout_s, link.cut)
        outcome = await answered
        deadline.cancel()
        stage.note("answer", scheduler.name, name, getattr(outcome, "code", "ok"))
        if isinstance(outcome, FlowkeelError):
            raise outcome
        return outcome

    def logged(self, _logger, level, entry):
        if level in ("error", "exception") and not self.errors_expected:
            self.stage.expect(False, "no error is logged", entry.pop("exception", ""), entry)
        raise structlog.DropEvent

    def unhandled(self, _loop, context):
        cause = "".join(traceback.format_exception(context["exception"])) if "exception" in context else ""
        self.stage.expect(False, "no exception escapes", context["message"], cause)


def play(script, seed=0, trace=None):
    """Run `await script(rig)` on virtual time, and return its result. Raises the first Violation."""

    async def main():
        stage = Stage(seed, trace)
        store = await open_store("sqlite://:memory:", now_ms=stage.now_ms)
        rig = Rig(stage, store)
        stage.loop.set_exception_handler(rig.unhandled)
        with capture_logs([structlog.processors.format_exc_info, rig.logged]):
            playing = asyncio.create_task(script(rig))
            await asyncio.wait([playing, stage.violated], return_when=asyncio.FIRST_COMPLETED)
            violation = stage.violated.result() if stage.violated.done() else None
            for scheduler in list(rig.schedulers):
                scheduler.kill()
            rig.outside.kill()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.wait(others, timeout=1)
        await store.close()
        if violation:
            raise violation
        return playing.result()

    with asyncio.Runner(loop_factory=Loop) as runner:
        return runner.run(main())
