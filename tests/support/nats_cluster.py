"""Three NATS servers that replicate their streams, of the system's version or a newer one."""

import asyncio
from contextlib import ExitStack, suppress
from pathlib import Path

import nats

from flowkeel.bus.connection import STREAM
from tests.support.servers import Nats, free_port

# Debian's releases, by the version of NATS that each ships.
_RELEASES = {"2.10": "trixie", "current": "forky"}
VERSIONS = ("system", *_RELEASES)
_NAMES = ("nats-1", "nats-2", "nats-3")


def nats_program(version):
    if version == "system":
        return None
    program = Path(__file__).parents[2] / ".venv" / "nats" / _RELEASES[version] / "nats-server"
    if not program.exists():
        raise RuntimeError(f"these tests need {program}, which was not found. Run: make nats-versions")
    return program


class NatsCluster:
    """`via(one, other, address)` gives the address at which the server named `one` reaches `other`."""

    def __init__(self, version="system", via=lambda one, other, address: address):
        addresses = {name: f"127.0.0.1:{free_port()}" for name in _NAMES}
        nowhere = f"127.0.0.1:{free_port()}"  # advertised, so that servers use only the routes given here
        self.servers = {}
        for name in _NAMES:
            routes = [f"nats://{via(name, other, addresses[other])}" for other in _NAMES if other != name]
            self.servers[name] = Nats(
                *("--server_name", name, "--cluster_name", "tests", "--cluster", f"nats://{addresses[name]}"),
                *("--routes", ",".join(routes), "--cluster_advertise", nowhere, "--no_advertise"),
                program=nats_program(version),
            )
        self.url = ",".join(server.url for server in self.servers.values())

    def __enter__(self):
        with ExitStack() as stack:
            for server in self.servers.values():
                stack.enter_context(server)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    async def leader(self):
        """Waits until every server has caught up with the stream's leader, and returns its name.

        Until then, a former leader can answer for the stream with what it held before.
        """
        async with asyncio.timeout(120):
            while True:
                with suppress(OSError, nats.errors.Error):
                    leaders = {await _leader_as_seen_by(server) for server in self.servers.values()}
                    if len(leaders) == 1 and (name := leaders.pop()):
                        return name
                await asyncio.sleep(0.1)


async def _leader_as_seen_by(server):
    async def ignore(error):
        """It is raised as well."""

    options = {"max_reconnect_attempts": 1, "reconnect_time_wait": 0, "connect_timeout": 1}
    async with await nats.connect(server.url, allow_reconnect=False, error_cb=ignore, **options) as client:
        cluster = (await client.jsm(timeout=1).stream_info(STREAM)).cluster
    return cluster.leader if all(replica.current for replica in cluster.replicas or ()) else None
