"""The network between the processes of a round: a link for each pair that talks."""

from collections import defaultdict

from tests.support.links import Link


def _kind(name):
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

    def among(self, peers):
        """The one address that each peer advertises, though each of the others reaches it by its own link.

        It is the relative path of a Unix socket, and every peer gets a working directory with its own. The
        socket is named after the peer's address, because --advertise must end in a port.
        """
        for caller in peers:
            folder = caller.log_path.parent / caller.name
            folder.mkdir()
            caller.log_path = folder / caller.log_path.name
            for called in peers:
                if called is not caller:
                    link = Link(called.address, path=folder / called.address)
                    self.links[caller.name, called.name] = self._stack.enter_context(link)
        return {peer: f"unix:{peer.address}" for peer in peers}

    def partitions(self, caller_kind, called_kind):
        """Each way to part one such caller from one that it calls, or from all of them, as (name, links)."""
        reached = defaultdict(list)
        for caller, called in self.links:
            if (_kind(caller), _kind(called)) == (caller_kind, called_kind):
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
