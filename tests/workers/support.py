"""An engine and workers as real processes, on SQLite."""

import time

from tests.support.cluster import FLOWKEEL, Process
from tests.support.servers import free_port


def engine_process(folder, **environment):
    address = f"127.0.0.1:{free_port()}"
    command = [*FLOWKEEL, "dev", "--listen", address, "--http", ""]
    return Process("engine", command, folder, environment, address, ready="ready")


def worker_process(engine, nodes, *arguments):
    command = [*FLOWKEEL, "worker", nodes, "--address", engine.address, *arguments]
    return Process("worker", command, engine.log_path.parent, ready="serving")


def until(probe, within_s=60):
    deadline = time.monotonic() + within_s
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found
