"""Flowkeel as it is deployed: planner, schedulers, compensation and workers, each a real process.

    with Cluster(postgres_url, nats_url, nodes=[ORDER / "nodes.py"]) as cluster:
        async with cluster.client() as client:
            ...
            cluster.scheduler.kill()
            await asyncio.to_thread(cluster.scheduler.start)

Every method blocks. An exception that leaves the `with` block gets each process's log as a note. In a
fixture no exception does, so the logs are also printed on leaving, which pytest shows for a failed test.
"""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from flowkeel.sdk import BlockingClient, Client
from flowkeel.wire.channels import Endpoint
from tests.support.certificates import issue_certificates
from tests.support.servers import free_port

ORDER = Path(__file__).parents[2] / "examples" / "order"
FLOWKEEL = (sys.executable, "-m", "flowkeel.cli")

# The shell becomes the command. Its child kills their process group when the test's pipe closes.
_TIED_TO_US = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@"'
_TIMEOUT_S = 90


def clean_environment(**added):
    """Ours, without the FLOWKEEL_ settings of whoever runs the tests."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FLOWKEEL_")}
    return kept | {name: str(value) for name, value in added.items()}


def _any_of(processes):
    """An address at which gRPC takes the first of them that answers."""
    addresses = ",".join(process.address for process in processes)
    return f"ipv4:{addresses}" if len(processes) > 1 else addresses


class Process:
    """One command, which keeps its address and its log when it is started again."""

    def __init__(self, name, command, directory, environment=None, address=None, ready='"event": "ready"'):
        self.name = name
        self.command = [str(word) for word in command]
        self.environment = clean_environment(**environment or {})
        self.address = address
        self.log_path = Path(directory) / f"{name}.log"
        self._ready = ready
        self._process = None
        self._log_start = 0

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *exception):
        self.kill()

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def start(self, wait=True):
        """Does nothing more than wait if it is running."""
        if not self.running:
            self.kill()
            with self.log_path.open("ab") as output:
                self._log_start = output.tell()
                self._process = subprocess.Popen(
                    ["sh", "-c", _TIED_TO_US, "sh", *self.command],
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    cwd=self.log_path.parent,
                    env=self.environment,
                    start_new_session=True,
                )
        return self.wait_until_ready() if wait else self

    def wait_until_ready(self):
        return self.wait_for(self._ready)

    def wait_for(self, text):
        """Until the log has gained `text` since the last start."""
        deadline = time.monotonic() + _TIMEOUT_S
        while True:
            running = self.running
            if text.encode() in self.log_path.read_bytes()[self._log_start :]:
                return self
            if not running or time.monotonic() > deadline:
                raise RuntimeError(f"{self.name} never logged {text}:\n{self.log[-4000:]}")
            time.sleep(0.02)

    def kill(self):
        """kill -9."""
        if self._process is not None:
            self._process.kill()
            self.wait()

    def terminate(self, wait=True):
        """SIGTERM. With `wait`, returns the exit status."""
        self.thaw()
        self._process.terminate()
        return self.wait() if wait else None

    def wait(self):
        status = self._process.wait(_TIMEOUT_S)
        self._process.stdin.close()
        return status

    def stop(self):
        """SIGTERM, which it must obey cleanly."""
        if status := self.terminate():
            raise RuntimeError(f"{self.name} left with status {status}:\n{self.log[-4000:]}")

    def restart(self):
        """Gracefully."""
        self.terminate()
        return self.start()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)


class Cluster:
    """`environment` goes to every process, so settings are given by their FLOWKEEL_ variables.

    `tls` is mutual TLS on every connection. With `authentication`, workers and clients use the service
    token unless they are given a key. Without `nodes` there are no workers. With `balanced`, a worker
    or client moves on to the other schedulers when its own is gone, as behind a load balancer.
    """

    def __init__(
        self,
        database_url,
        nats_url=None,
        *,
        nodes=(),
        schedulers=1,
        workers=1,
        planners=1,
        compensations=1,
        balanced=False,
        authentication=False,
        tls=False,
        environment=None,
        flowkeel=FLOWKEEL,
    ):
        self._temporary = tempfile.TemporaryDirectory(prefix="flowkeel-cluster-")
        self.directory = Path(self._temporary.name)  # every process's working directory
        self.token = secrets.token_hex(32) if authentication else None
        self.tls = issue_certificates(self.directory / "tls") if tls else None
        self._flowkeel = flowkeel
        self._database = ["--database", database_url]
        self._nats = ["--nats", nats_url] if nats_url else []
        self.environment = self._security() | (environment or {})
        self._balanced = balanced
        self.planners = self._replicas(planners, "planner", *self._database)
        self.compensations = self._replicas(compensations, "compensation")
        self.planner, self.compensation = self.planners[0], self.compensations[0]
        self.schedulers = []
        self.workers = []
        for _ in range(schedulers):
            self.add_scheduler(start=False)
        for number in range(workers if nodes else 0):
            self.add_worker(*nodes, scheduler=self.schedulers[number % schedulers], start=False)

    def __enter__(self):
        try:
            return self.start()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(self, _kind, error, _traceback):
        if error is not None:
            error.add_note(self.logs())
        elif "PYTEST_CURRENT_TEST" in os.environ:
            print(self.logs(), file=sys.stderr)
        self.close()

    @property
    def scheduler(self):
        return self.schedulers[0]

    @property
    def worker(self):
        return self.workers[0]

    @property
    def address(self):
        return self.scheduler.address

    @property
    def processes(self):
        return [*self.planners, *self.compensations, *self.schedulers, *self.workers]

    def start(self):
        """Starts, all at once, whichever are not running, and waits for each."""
        for process in self.processes:
            process.start(wait=False)
        for process in self.processes:
            process.wait_until_ready()
        return self

    def close(self):
        for process in self.processes:
            with suppress(OSError):
                process.kill()
        self._temporary.cleanup()

    def add_scheduler(self, *arguments, start=True):
        others = ["--planner", _any_of(self.planners), "--compensation", _any_of(self.compensations)]
        name = f"scheduler-{len(self.schedulers) + 1}"
        process = self._service(name, "scheduler", *self._database, *self._nats, *others, *arguments)
        self.schedulers.append(process)
        return process.start() if start else process

    def add_worker(self, *arguments, scheduler=None, api_key=None, start=True):
        """`arguments` are those of `flowkeel worker`. It is ready once the scheduler has accepted it."""
        command = [*self._flowkeel, "worker", *arguments, "--address", self.address_of(scheduler)]
        environment = {
            name: value for name, value in self.environment.items() if name != "FLOWKEEL_SERVICE_TOKEN"
        }
        if key := api_key or self.token:
            environment["FLOWKEEL_API_KEY"] = key
        name = f"worker-{len(self.workers) + 1}"
        process = Process(name, command, self.directory, environment, ready="serving")
        self.workers.append(process)
        return process.start() if start else process

    def client(self, scheduler=None, *, api_key=None, blocking=False, **options):
        kind = BlockingClient if blocking else Client
        return kind(self.address_of(scheduler), api_key=api_key or self.token, tls=self.tls, **options)

    def address_of(self, scheduler=None):
        first = scheduler or self.scheduler
        others = [each for each in self.schedulers if each is not first and self._balanced]
        return _any_of([first, *others])

    def endpoint(self, process=None, *, api_key=None):
        """For generated stubs: `.open()` gives a channel and `.metadata` the headers."""
        return Endpoint((process or self.scheduler).address, api_key or self.token, self.tls)

    def logs(self, last_lines=40):
        return "\n".join(
            f"--- {process.name}\n" + "\n".join(process.log.splitlines()[-last_lines:])
            for process in self.processes
        )

    def _replicas(self, count, kind, *arguments):
        names = [f"{kind}-{number + 1}" if number else kind for number in range(count)]
        return [self._service(name, kind, *arguments) for name in names]

    def _service(self, name, kind, *arguments):
        address = f"127.0.0.1:{free_port()}"
        command = [*self._flowkeel, "serve", kind, "--listen", address, *arguments]
        return Process(name, command, self.directory, self.environment, address)

    def _security(self):
        settings = {"FLOWKEEL_SERVICE_TOKEN": self.token} if self.token else {}
        if self.tls:
            settings |= {
                "FLOWKEEL_TLS_CERT": self.tls.certificate,
                "FLOWKEEL_TLS_KEY": self.tls.key,
                "FLOWKEEL_TLS_CA": self.tls.ca,
                "FLOWKEEL_TLS_CLIENT_CA": self.tls.ca,
            }
        return settings
