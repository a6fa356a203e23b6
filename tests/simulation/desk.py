"""Scripted cases on the simulation's rig: no fault but those that the script makes, and exact times."""

import asyncio
import inspect
from dataclasses import replace
from functools import wraps

from flowkeel.model.ids import DEFAULT_TENANT, partition_of, requested_run_id, tenant_of
from flowkeel.model.values import to_text
from flowkeel.v1 import run_pb2
from tests.simulation.rig import play
from tests.simulation.workers import Worker
from tests.support.core import WORK

_LOOK_S = 0.005


def scripted(script):
    """Makes a test of `async def test(desk, ...)`. All the simulation's rules hold throughout."""

    @wraps(script)
    def test(**fixtures):
        play(lambda rig: script(Desk(rig), **fixtures))

    del test.__wrapped__
    test.__signature__ = inspect.Signature(list(inspect.signature(script).parameters.values())[1:])
    return test


class Desk:
    def __init__(self, rig):
        self.rig = rig
        self.runs = rig.history.runs

    @property
    def now(self):
        return self.rig.stage.loop.time()

    async def open(self, *definitions, types=(WORK,), replicas=1, tenants=(DEFAULT_TENANT,), **settings):
        rig = self.rig
        rig.settings = replace(rig.settings, **settings)
        for tenant in tenants:
            rig.register(tenant, definitions, types)
        for _ in range(replicas):
            rig.add_scheduler()
        await asyncio.sleep(3)  # the partitions are shared out, and the workers' grace is over

    def worker(self, capacity=100, type_ids=(WORK.type_id,), tenant=DEFAULT_TENANT, succeeds=False):
        worker = Worker(self.rig, tenant, type_ids, capacity)
        if succeeds:
            worker.begin = worker.succeed
        return worker

    def owner(self, key=DEFAULT_TENANT):
        """Of a run, or of a tenant's task queues."""
        (owner,) = (each for each in self.rig.schedulers if partition_of(key) in each.replica.router.open)
        return owner

    async def start(self, workflow_id="main", tenant=DEFAULT_TENANT, *, on=None, **inputs):
        """With `on`, the run belongs to that scheduler."""
        while True:
            request_id = f"{self.rig.number():016}"
            if on is None or on is self.owner(requested_run_id(tenant, request_id)):
                break
        request = run_pb2.CreateRunRequest(
            workflow_id=workflow_id, inputs_json=to_text(inputs), request_id=request_id
        )
        created = await self.rig.call(tenant, "create_run", request)
        return self.runs[created.run_id]

    async def call(self, name, run, /, **fields):
        request = getattr(run_pb2, f"{name.title().replace('_', '')}Request")(run_id=run.run_id, **fields)
        return await self.rig.call(tenant_of(run.run_id), name, request)

    async def until(self, holds, within_s=60):
        deadline = self.now + within_s
        while not (found := holds()):
            assert self.now < deadline, f"not within {within_s} s"
            await asyncio.sleep(_LOOK_S)
        return found

    async def task(self, worker, number=1):
        """The worker's `number`th task, once it has it."""
        return (await self.until(lambda: worker.taken[number - 1 :]))[0]

    async def ending(self, run, within_s=60):
        """Its status, or the code of its error."""
        await self.until(lambda: run.ended, within_s)
        return run.state.terminal.get("error", {}).get("code", run.state.terminal_status)
