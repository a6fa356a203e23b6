"""What stands beside PostgreSQL in production: a synchronous standby, and PgBouncer."""

import shutil
import socket
import time
from contextlib import suppress

from tests.support.servers import Postgres, _missing, _Server


class Standby(Postgres):
    """Once it has started, the primary's commits wait for it."""

    def __init__(self, primary, **settings):
        super().__init__(**settings)
        self._primary = primary
        shutil.rmtree(self._data)
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--pgdata", self._data]
        self._run("pg_basebackup", *options, "--dbname", primary.url())

    def __enter__(self):
        self.start()
        self._primary.execute("ALTER SYSTEM SET synchronous_standby_names = '*'")
        self._primary.execute("SELECT pg_reload_conf()")
        while self._primary.execute("SELECT sync_state FROM pg_stat_replication") != "sync":
            time.sleep(0.02)
        return self

    def promote(self):
        self.execute("SELECT pg_promote()")


class PgBouncer(_Server):
    """`settings` are PgBouncer's own, such as `pool_mode`."""

    def __init__(self, postgres, **settings):
        self._program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if not self._program:
            raise _missing("PgBouncer", "pgbouncer")
        super().__init__()
        self.user = postgres.user
        if self.user:
            shutil.chown(self.directory, self.user)
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "any",
            **settings,
        }
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port} user=postgres", "[pgbouncer]"]
        lines += (f"{name} = {value}" for name, value in settings.items())
        (self.directory / "pgbouncer.ini").write_text("\n".join(lines) + "\n")

    def url_for(self, direct_url):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{direct_url.rpartition('/')[2]}"

    def close(self):
        self.kill()  # started from a background job, it inherits an order to ignore SIGQUIT
        super().close()

    def _command(self):
        return [self._program, "pgbouncer.ini"]

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
            return True
        return False
