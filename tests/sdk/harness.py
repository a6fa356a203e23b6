"""An engine to test against, and a network link to it that can fail."""

import asyncio
from contextlib import aclosing

from tests.support import links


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


class Link(links.Link):
    """While `deaf`, what the engine sends does not arrive. `cut` breaks every connection, and ends that."""

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.close()

    deaf = property(fset=lambda self, deaf: self.silence(replies_only=True) if deaf else self.heal())

    def cut(self):
        self.reset()
        self.heal()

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
