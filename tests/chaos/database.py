"""PostgreSQL with a synchronous standby, which can fail over any number of times."""

import time

from tests.support.postgres_servers import Standby
from tests.support.servers import Postgres

_NAME = "chaos"
_HOSTS = ("postgres-1", "postgres-2")
_SETTINGS = {"wal_keep_size": "1GB", "wal_retrieve_retry_interval": "200ms"}


class Database:
    """Two hosts that swap roles. A host's address stays, while the server behind it is replaced."""

    def __init__(self, network):
        self._network = network
        self._hosts = list(_HOSTS)  # the primary's first
        self._callers = set()
        self.standby = None

    def __enter__(self):
        self.primary = Postgres(**_SETTINGS).start()
        self.primary.execute(f"CREATE DATABASE {_NAME}")
        self._add_standby()
        return self

    def __exit__(self, *exception):
        self.primary.close()
        if self.standby:
            self.standby.close()

    @property
    def url(self):
        """Of today's primary, with no link between."""
        return self.primary.url(_NAME)

    def url_for(self, caller):
        self._callers.add(caller)
        addresses = [
            self._network.via(caller, host, f"127.0.0.1:{server.port}")
            for host, server in zip(self._hosts, (self.primary, self.standby), strict=True)
        ]
        return f"postgresql://postgres@{','.join(addresses)}/{_NAME}"

    def fail_over(self, outage_s, *, silently=False):
        """The standby is cut off first, so the primary dies with commits that only it has.

        `silently` is for a machine that dies, which closes no connection.
        """
        [replication] = self._network.between("standby", ["primary"])
        links = self._network.between(self._hosts[0], self._callers) if silently else []
        replication.cut()
        time.sleep(outage_s)
        for link in links:
            link.silence()
        self.primary.kill()
        self.standby.promote()
        former, self.primary, self.standby = self.primary, self.standby, None
        former.close()
        self._hosts.reverse()
        if silently:
            time.sleep(outage_s)
        replication.heal()
        self._add_standby()
        for caller in self._callers:
            self.url_for(caller)
        for link in links:
            link.heal()

    def _add_standby(self):
        host, port = self._network.via("standby", "primary", f"127.0.0.1:{self.primary.port}").split(":")
        source = f"host={host} port={port} user=postgres"
        self.standby = Standby(self.primary, primary_conninfo=source, **_SETTINGS)
        self.standby.__enter__()
        # This commit waits until the standby also has all that came before it.
        self.primary.execute("SELECT pg_logical_emit_message(true, 'chaos', '')")
