"""Real PostgreSQL and NATS servers, which a test can stop, kill, freeze and start again.

Each listens on a free loopback port, keeps its files in a temporary directory, and dies with the
process that started it.
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import psutil

# Waits for the test process to close a pipe, as it does however it dies, and then clears up after it.
_WATCHDOG = """
read -r _
pid=$(cat "$1/pid" 2>/dev/null) && kill -s QUIT "$pid" && kill -s CONT -- "-$pid" && sleep 1
rm -rf "$1"
"""

_recent_ports = deque(maxlen=1000)


def free_port():
    """Never one that was given lately, since many are chosen before any is bound."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _recent_ports:
            _recent_ports.append(port)
            return port


class _Server:
    user = None

    def __init__(self):
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="flowkeel-server-"))
        self.process = None
        self._watchdog = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, "watchdog", self.directory],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.close()

    def start(self):
        """Returns once the server answers. Does nothing if it is running."""
        if self.process:
            return self
        log = self.directory / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self._command(),
                stdout=output,
                stderr=output,
                cwd=self.directory,
                user=self.user,
                start_new_session=True,
            )
        (self.directory / "pid").write_text(str(self.process.pid))
        deadline = time.monotonic() + 60
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)
        return self

    def stop(self, number=signal.SIGINT):
        if self.process:
            self.thaw()
            self.process.send_signal(number)
            self._reap()

    def kill(self):
        """kill -9, for the server and all of its children."""
        if self.process:
            self.freeze()  # so that it starts no more
            family = self._signal(signal.SIGKILL)
            self._reap()
            while any(map(_is_alive, family)):
                time.sleep(0.01)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        self._signal(signal.SIGSTOP)

    def thaw(self):
        self._signal(signal.SIGCONT)

    def close(self):
        self.stop(signal.SIGQUIT)  # saves nothing, since its files are about to go
        self._watchdog.communicate()

    def _signal(self, number):
        self.process.send_signal(signal.SIGSTOP if number == signal.SIGKILL else number)
        family = []
        with suppress(psutil.NoSuchProcess):
            server = psutil.Process(self.process.pid)
            family = [*server.children(), server]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)
        return family

    def _reap(self):
        self.process.wait(60)
        self.process = None
        (self.directory / "pid").unlink()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Postgres(_Server):
    """`settings` are server settings. fsync is on."""

    def __init__(self, **settings):
        self._programs = _postgres_programs()
        super().__init__()
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": "on"}
        self._settings |= settings
        self._numbers = itertools.count(1)
        self._data = self.directory / "data"
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.user = "postgres"
            shutil.chown(self.directory, self.user)
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._run("initdb", *options, self._data)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, sql, url=None):
        """What psql prints for the statement, without headings."""
        options = ["--no-psqlrc", "--no-align", "--tuples-only"]
        return self._run("psql", *options, "--command", sql, url or self.url()).strip()

    def _command(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return [self._programs / "postgres", "-D", self._data, "-p", str(self.port), *settings]

    def _answers(self):
        with suppress(FileNotFoundError):
            lines = (self._data / "postmaster.pid").read_text().split()
            return lines[:1] == [str(self.process.pid)] and lines[-1] == "ready"
        return False

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.directory, user=self.user)
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stderr}")
        return done.stdout


class Nats(_Server):
    """`arguments` are added to nats-server's command line. JetStream is on."""

    def __init__(self, *arguments, program=None):
        found = shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin")
        self._program = program or found
        if not self._program:
            raise _missing("nats-server", "nats-server")
        super().__init__()
        self._arguments = arguments
        self.url = f"nats://127.0.0.1:{self.port}"

    def reload(self):
        """Read the configuration file again."""
        log = self.directory / "log"
        earlier = log.read_text().count("Reloaded server")
        self.process.send_signal(signal.SIGHUP)
        while log.read_text().count("Reloaded server") == earlier:
            time.sleep(0.01)

    def wipe(self):
        """Kill the server and lose all that it stored."""
        self.kill()
        shutil.rmtree(self.directory / "jetstream")

    def _command(self):
        address = ["--addr", "127.0.0.1", "--port", str(self.port)]
        return [self._program, *address, "--jetstream", "--store_dir", self.directory, *self._arguments]

    def _answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
            return connection.recv(4) == b"INFO"
        return False


def _postgres_programs():
    folders = []
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    if shutil.which("pg_config"):
        printed = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True).stdout
        folders.append(Path(printed.strip()))
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for folder in folders:
        if all((folder / program).exists() for program in ("initdb", "postgres", "psql")):
            return folder
    raise _missing("PostgreSQL", "postgresql")


def _missing(server, package):
    installer = "brew install" if sys.platform == "darwin" else "sudo apt-get install"
    return RuntimeError(f"these tests need {server}, which was not found. Run: {installer} {package}")
