"""Puts a scheduler together: a replica, and the services that answer calls about its runs."""

from typing import Any, cast

from google.protobuf.descriptor import ServiceDescriptor

from flowkeel.scheduler.api.capabilities import Capabilities
from flowkeel.scheduler.api.compensation import CompensationService
from flowkeel.scheduler.api.controls import Controls
from flowkeel.scheduler.api.events import Events
from flowkeel.scheduler.api.links import PlannerLink
from flowkeel.scheduler.api.queries import Queries
from flowkeel.scheduler.api.starts import Starts
from flowkeel.scheduler.api.workers import WorkerService
from flowkeel.scheduler.cluster.peer_links import PeerService
from flowkeel.scheduler.replica import Replica, World
from flowkeel.scheduler.settings import SchedulerSettings
from flowkeel.v1 import compensation_pb2, internal_pb2, run_pb2, schedule_pb2, worker_pb2


class Joined:
    """Has the methods of all its parts. Where two have the same one, the first counts."""

    def __init__(self, *parts: object) -> None:
        self._parts = parts

    def __getattr__(self, name: str) -> Any:
        for part in self._parts:
            if hasattr(part, name):
                return getattr(part, name)
        raise AttributeError(name)


def build_scheduler(
    replica_id: str, world: World, settings: SchedulerSettings, planner: PlannerLink
) -> tuple[Replica, dict[ServiceDescriptor, object]]:
    """The replica, which the caller starts and stops, and the implementation of each of its services."""
    replica = Replica(replica_id, world, settings)
    starts, queries = Starts(replica), Queries(replica)
    controls = Controls(replica, starts)
    services = (
        (run_pb2, "RunService", Joined(starts, queries, controls, Events(replica), Capabilities(settings))),
        (worker_pb2, "WorkerService", WorkerService(replica, cast(Any, world.peers))),
        (compensation_pb2, "CompensationService", CompensationService(controls, queries, planner)),
        (schedule_pb2, "ScheduleService", replica.schedules),
        (internal_pb2, "PeerService", PeerService(replica.router)),
    )
    return replica, {module.DESCRIPTOR.services_by_name[name]: served for module, name, served in services}
