"""Loopback ports in place of a cluster's addresses."""

import asyncio
import itertools
import re
import threading
import time
from contextlib import suppress

from tests.support.servers import free_port


def wait_until(holds, explain, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not holds():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)


def readdress(text, ports):
    """Replaces each HOST:PORT that is a key of `ports` with its port on loopback."""
    return re.sub(
        r"[\w.-]+:\d+", lambda found: f"127.0.0.1:{ports[found[0]]}" if found[0] in ports else found[0], text
    )


class Balancers:
    """As kube-proxy does, sends each new connection to the next ready pod."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._servers = []

    def add(self, ready_ports):
        """Returns the port on which it listens."""
        turns, port = itertools.count(), free_port()

        async def connect(reader, writer):
            try:
                if targets := ready_ports():
                    its_reader, its_writer = await asyncio.open_connection(
                        "127.0.0.1", targets[next(turns) % len(targets)]
                    )
                    await asyncio.gather(_copy(reader, its_writer), _copy(its_reader, writer))
            except (OSError, asyncio.CancelledError):
                pass
            finally:
                writer.close()

        self._servers.append(self._wait(asyncio.start_server(connect, "127.0.0.1", port)))
        return port

    def close(self):
        self._wait(self._end_all())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _end_all(self):
        for server in self._servers:
            server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def _wait(self, job):
        return asyncio.run_coroutine_threadsafe(job, self._loop).result()


async def _copy(reader, writer):
    try:
        with suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
    finally:
        writer.close()
