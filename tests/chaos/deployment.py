"""All that runs in a round, wired so that every connection passes through the network's links."""

from pathlib import Path

from flowkeel.sdk import Client
from tests.chaos.database import Database
from tests.chaos.network import Network
from tests.support.cluster import Cluster
from tests.support.nats_cluster import NatsCluster

TENANTS = ("default", "north")  # their task queues have different homes
_NODES = Path(__file__).with_name("nodes.py")


class Deployment:
    """It runs until `stack` closes."""

    def __init__(self, stack, nats_version, ledger):
        network = self.network = Network(stack)
        self.database = stack.enter_context(Database(network))
        self.nats = stack.enter_context(NatsCluster(nats_version, network.via))
        environment = {"CHAOS_LEDGER": ledger, "FLOWKEEL_NATS_REPLICAS": 3}
        cluster = self.cluster = Cluster(
            self.database.url, schedulers=3, planners=2, compensations=2, environment=environment
        )
        for process in (*cluster.planners, *cluster.schedulers):
            _set_option(process, "--database", self.database.url_for(process.name))
        for scheduler, address in network.among(cluster.schedulers).items():
            _set_option(scheduler, "--advertise", address)
            self._wire_scheduler(scheduler)
        for number, tenant in enumerate(TENANTS * 2):
            worker = cluster.add_worker(_NODES, "--tenant", tenant, start=False)
            _set_option(worker, "--address", self._schedulers_for(worker.name, number))
        stack.enter_context(cluster)

    def clients(self, **options):
        """For each tenant, one that prefers each scheduler."""
        return [
            Client(self._schedulers_for(f"client-{number + 1}", number), tenant=tenant, **options)
            for number in range(len(self.cluster.schedulers))
            for tenant in TENANTS
        ]

    def _wire_scheduler(self, scheduler):
        network, cluster, name = self.network, self.cluster, scheduler.name
        buses = [network.via(name, bus, f"127.0.0.1:{each.port}") for bus, each in self.nats.servers.items()]
        _set_option(scheduler, "--nats", ",".join(_rotated(buses, cluster.schedulers.index(scheduler))))
        _set_option(scheduler, "--planner", network.to_any_of(name, cluster.planners))
        _set_option(scheduler, "--compensation", network.to_any_of(name, cluster.compensations))

    def _schedulers_for(self, caller, first):
        return self.network.to_any_of(caller, _rotated(self.cluster.schedulers, first))


def _set_option(process, option, value):
    if option in process.command:
        process.command[process.command.index(option) + 1] = value
    else:
        process.command += [option, value]


def _rotated(items, first):
    first %= len(items)
    return items[first:] + items[:first]
