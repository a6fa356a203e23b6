"""The network between the processes of a round: a link for each pair that talks."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

import psutil

from tests.support.links import Link


def kind_of_process(name):
    return name.partition("-")[0]


class Network:
    def __init__(self, stack):
        self._stack = stack
        self.links = {}  # by the names of the caller and the one that it calls

    def via(self, caller, called, address):
        """The address at which `caller` reaches `called`, which listens at `address`."""
        if (caller, called) not in self.links:
            self.links[caller, called] = self._stack.enter_context(Link())
        link = self.links[caller, called]
        link.target = address
        return link.address

    def to_any_of(self, caller, processes):
        """An address at which gRPC takes the first of them that answers."""
        return "ipv4:" + ",".join(self.via(caller, each.name, each.address) for each in processes)

    def from_peers(self, called, peers):
        """One address for all of its peers, each of which still comes over its own link."""
        routes = {peer: self.via(peer.name, called.name, called.address) for peer in peers if peer != called}
        return self._stack.enter_context(Link(partial(_route_of_caller, routes))).address

    def partitions(self, caller_kind, called_kind):
        """Each way to part one such caller from one that it calls, or from all of them, as (name, links)."""
        reached = defaultdict(list)
        for caller, called in self.links:
            if (kind_of_process(caller), kind_of_process(called)) == (caller_kind, called_kind):
                reached[caller].append(called)
        found = []
        for caller, names in reached.items():
            everyone = f"{caller} and every {called_kind}", self.between(caller, names)
            for name in names:
                found += [(f"{caller} and {name}", self.between(caller, [name])), everyone]
        return found

    def between(self, one, others):
        pairs = [pair for other in others for pair in ((one, other), (other, one))]
        return [self.links[pair] for pair in pairs if pair in self.links]


def _route_of_caller(routes, port):
    for process, address in routes.items():
        with suppress(psutil.Error):
            sockets = psutil.Process(process.pid).net_connections("tcp") if process.running else ()
            if any(each.laddr.port == port for each in sockets):
                return address
    return None
