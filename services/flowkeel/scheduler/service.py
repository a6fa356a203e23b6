"""A replica on a gRPC server."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from flowkeel.bus.bus import Bus
from flowkeel.scheduler.api.capabilities import Capabilities
from flowkeel.scheduler.api.compensation import Recovery
from flowkeel.scheduler.api.controls import Controls
from flowkeel.scheduler.api.events import Events
from flowkeel.scheduler.api.links import CompensationLink, PlannerLink
from flowkeel.scheduler.api.queries import Queries
from flowkeel.scheduler.api.starts import Starts
from flowkeel.scheduler.api.workers import WorkerService
from flowkeel.scheduler.cluster.peers import PeerLinks, PeerService
from flowkeel.scheduler.replica import Replica, World
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.serving.server import Server
from flowkeel.store.store import Store
from flowkeel.v1 import compensation_pb2, internal_pb2, run_pb2, schedule_pb2, worker_pb2


class _Joined:
    """One service's methods, gathered from the parts that implement them."""

    def __init__(self, *parts: object) -> None:
        self._parts = parts

    def __getattr__(self, name: str) -> Any:
        for part in self._parts:
            if hasattr(part, name):
                return getattr(part, name)
        raise AttributeError(name)


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


@asynccontextmanager
async def hosted(
    server: Server, store: Store, bus: Bus, settings: SchedulerSettings
) -> AsyncIterator[Replica]:
    """Enter before the server starts. Leaving hands this replica's partitions to the others."""
    async with AsyncExitStack() as stack:
        planner = PlannerLink(settings.planner)
        compensation = CompensationLink(settings.compensation)
        peers = PeerLinks(settings.peer)
        for link in (planner, compensation, peers):
            stack.push_async_callback(link.close)
        world = World(store, bus, planner.get_plan, compensation.decide, peers, _now_ms)
        replica = Replica(f"{_now_ms():012x}{os.urandom(4).hex()}", world, settings)  # ids sort by age
        reach = replica.router.reach
        reach.on_left_out_changed = lambda: replica.background.spawn(server.set_ready(not reach.left_out))
        starts, queries = Starts(replica), Queries(replica)
        controls = Controls(replica, starts)
        runs = _Joined(starts, queries, controls, Events(replica), Capabilities(settings))
        for module, name, implementation in (
            (run_pb2, "RunService", runs),
            (worker_pb2, "WorkerService", WorkerService(replica, peers)),
            (compensation_pb2, "CompensationService", Recovery(controls, queries, planner)),
            (schedule_pb2, "ScheduleService", replica.schedules),
            (internal_pb2, "PeerService", PeerService(replica.router)),
        ):
            server.add(module.DESCRIPTOR.services_by_name[name], implementation)
        stack.push_async_callback(replica.stop)
        await replica.start()
        yield replica
