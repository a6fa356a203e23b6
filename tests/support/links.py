"""A TCP proxy on loopback that stands for the network between two processes.

    with Link(f"127.0.0.1:{postgres.port}") as link:
        ...  # connect to link.address, or to link.port
        link.silence()
        link.heal()

It runs on a thread of its own, so it serves sync and async tests alike. Each method returns at once,
with the change in force.
"""

import asyncio
import socket
import struct
import threading
from contextlib import suppress

_PIECE_BYTES = 64 * 1024
_PIECES_IN_FLIGHT = 64
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Link:
    """`target` is "host:port". It may be set later, and until then connections are reset.

    With `path`, the link listens on that Unix socket, and has no port.
    """

    def __init__(self, target=None, *, path=None):
        self.target = target
        self.connections = 0  # that have reached the target
        self._is_cut = False
        self._delay_s, self._bytes_per_s = 0, None
        self._transports = set()
        if path:
            self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
            self.address = f"unix:{path}"
        else:
            self._listener = socket.create_server(("127.0.0.1", 0))
            self.port = self._listener.getsockname()[1]
            self.address = f"127.0.0.1:{self.port}"
        self._requests, self._replies = _Direction(), _Direction()
        self._closing = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def reset(self):
        """Break the open connections. New ones are carried."""
        self._on_loop(self._reset)

    def cut(self):
        """Break the open connections, and each new one as it arrives."""
        self._is_cut = True
        self.reset()

    def silence(self, *, replies_only=False):
        """Nothing arrives, not even a close. As with TCP, what was sent meanwhile arrives after `heal`."""
        self._on_loop(self._replies.open.clear)
        if not replies_only:
            self._on_loop(self._requests.open.clear)

    def slow(self, *, delay_s=0, bytes_per_s=None):
        """Both hold for each direction. All connections share the rate."""
        self._delay_s, self._bytes_per_s = delay_s, bytes_per_s

    def heal(self):
        self._is_cut = False
        self.slow()
        self._on_loop(self._requests.open.set)
        self._on_loop(self._replies.open.set)

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _on_loop(self, change):
        async def make():
            change()

        asyncio.run_coroutine_threadsafe(make(), self._loop).result()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        server = await asyncio.start_server(self._connect, sock=self._listener)
        await self._closing.wait()
        server.close()
        self._reset()

    def _reset(self):
        for transport in self._transports:
            _abort(transport)

    async def _connect(self, near_reader, near_writer):
        ends = [near_writer.transport]
        self._transports.update(ends)
        try:
            await self._requests.open.wait()
            if self._is_cut or self.target is None or near_writer.is_closing():
                return
            far_reader, far_writer = await asyncio.open_connection(*self.target.rsplit(":", 1))
            ends.append(far_writer.transport)
            self._transports.update(ends)
            self.connections += 1
            async with asyncio.TaskGroup() as group:
                for reader, writer, direction in (
                    (near_reader, far_writer, self._requests),
                    (far_reader, near_writer, self._replies),
                ):
                    pieces = asyncio.Queue(_PIECES_IN_FLIGHT)
                    group.create_task(self._read(reader, pieces))
                    group.create_task(self._write(pieces, writer, direction))
            near_writer.close()
            far_writer.close()
            await asyncio.gather(near_writer.wait_closed(), far_writer.wait_closed())
        except (OSError, ExceptionGroup, asyncio.CancelledError):
            pass  # one end is gone, and the other is told below
        finally:
            self._transports.difference_update(ends)
            for transport in ends:
                _abort(transport)

    async def _read(self, reader, pieces):
        """The last piece is empty, or the error that ended the connection."""
        while True:
            try:
                piece = await reader.read(_PIECE_BYTES)
            except OSError as error:
                piece = error
            await pieces.put((self._loop.time() + self._delay_s, piece))
            if not piece or isinstance(piece, OSError):
                return

    async def _write(self, pieces, writer, direction):
        while True:
            due_at, piece = await pieces.get()
            if self._bytes_per_s and isinstance(piece, bytes):
                # A timer that fired a little late must not lower the rate.
                starts_at = max(direction.free_at, self._loop.time() - 0.01)
                direction.free_at = starts_at + len(piece) / self._bytes_per_s
                due_at = max(due_at, direction.free_at)
            await asyncio.sleep(due_at - self._loop.time())
            await direction.open.wait()
            if isinstance(piece, OSError):
                raise piece
            if writer.is_closing():
                raise ConnectionResetError
            if not piece:
                writer.write_eof()
                return
            writer.write(piece)
            await writer.drain()


class _Direction:
    def __init__(self):
        self.open = asyncio.Event()
        self.open.set()
        self.free_at = 0.0  # when all that was sent so far has passed, at the set rate


def _abort(transport):
    if not transport.is_closing():
        with suppress(OSError):
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE
            )
        transport.abort()
