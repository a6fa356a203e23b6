"""An engine to test against, and a network link to it that can fail."""

import asyncio
from contextlib import aclosing, suppress


def one_step(type_id, workflow_id="w", **fields):
    return {"id": workflow_id, "nodes": [{"id": "step", "typeId": type_id, **fields}]}


def waits_for(event_type, workflow_id="w"):
    config = {"kind": "external-event", "data": {"eventType": event_type}}
    return one_step("core.interrupt", workflow_id, config=config)


async def first_event(client, run_id, event_type):
    async with aclosing(client.events(run_id)) as events:
        async for event in events:
            if event.type == event_type:
                return event
    raise AssertionError(f"the run ended without {event_type}")


class Link:
    """A TCP relay on loopback. While `deaf`, what the engine sends is lost; `cut` breaks every connection."""

    def __init__(self, target=None):
        self.target = target  # with none, connections are dropped as they arrive
        self.deaf = False
        self.connections = 0
        self._writers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()
        self._writers.clear()
        self.deaf = False

    async def losing_reply(self, call, taken_effect):
        """Make `call`, and break the link once it has taken effect, before its reply gets back."""
        self.deaf, connections = True, self.connections
        calling = asyncio.ensure_future(call)
        await taken_effect
        assert not calling.done()
        self.cut()
        reply = await calling
        assert self.connections > connections
        return reply

    async def _relay(self, near_reader, near_writer):
        if self.target is None:
            near_writer.transport.abort()
            return
        self.connections += 1
        far_reader, far_writer = await asyncio.open_connection(*self.target.rsplit(":", 1))
        self._writers |= {near_writer, far_writer}
        with suppress(asyncio.CancelledError):
            await asyncio.gather(
                self._copy(near_reader, far_writer, lambda: False),
                self._copy(far_reader, near_writer, lambda: self.deaf),
            )

    async def _copy(self, reader, writer, lost):
        with suppress(ConnectionError):
            while data := await reader.read(1 << 20):
                if not lost():
                    writer.write(data)
        writer.close()
