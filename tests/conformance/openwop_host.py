"""An engine that serves OpenWOP's public cases, and the few moves that the cases make on it."""

from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from flowkeel.cli.serving.options import SecurityOptions
from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, FlowkeelError, Worker
from tests.conformance.openwop_nodes import NODES, PREFIX, register_fixtures
from tests.sdk.harness import first_event

TOKEN = "a-service-token-for-these-cases-only"


@asynccontextmanager
async def serving_fixtures():
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        engine = await enter(embedded("sqlite://:memory:", security=SecurityOptions(service_token=TOKEN)))
        client = await enter(Client(engine.address, api_key=TOKEN))
        await register_fixtures(client)
        await enter(Worker(NODES, engine.address, api_key=TOKEN))
        yield Host(client, enter)


async def refusal_of(call):
    with pytest.raises(FlowkeelError) as refused:
        await call
    return refused.value.code


class Host:
    def __init__(self, client, enter):
        self.client = client
        self._enter = enter

    async def start(self, name, inputs=None, *, caps=None, **options):
        configurable = caps and {"version": 1, "run": caps}
        handle = await self.client.start(PREFIX + name, inputs, configurable=configurable, **options)
        return Watched(self.client, handle.run_id)

    async def run(self, name, inputs=None, **options):
        return await (await self.start(name, inputs, **options)).ended()

    async def suspended(self, name):
        return await (await self.start(name)).reaches("node.suspended")

    async def client_of(self, principal, *scopes):
        key = await self.client.create_key("default", principal, scopes)
        return await self._enter(Client(self.client.address, api_key=key.secret))


class Watched:
    """A run, with its snapshot and its log as they stood when last waited for."""

    def __init__(self, client, run_id):
        self.client = client
        self.run_id = run_id

    async def refreshed(self):
        self.snapshot = await self.client.get_run(self.run_id)
        self.events = (await self.client.list_events(self.run_id)).events
        self.status, self.result = self.snapshot.status, self.snapshot.result
        return self

    async def reaches(self, event_type):
        await first_event(self.client, self.run_id, event_type)
        return await self.refreshed()

    async def ended(self):
        await self.client.result(self.run_id)
        return await self.refreshed()

    async def answer(self, node_id, value, client=None):
        await (client or self.client).resolve(self.run_id, value, node_id=node_id)
        return await self.refreshed()

    async def replayed(self):
        fork = await self.client.fork(self.run_id, "replay", from_sequence=0)
        return await Watched(self.client, fork.run_id).ended()

    async def child(self):
        """Once it exists, which is a moment after its node has started."""
        while not (children := (await self.client.get_ancestry(self.run_id)).children):
            pass
        [child] = children
        return Watched(self.client, child.run_id)

    @property
    def failure(self):
        assert self.status == "failed"
        return self.result.error.code, self.result.failed_node_id

    def types(self, *wanted):
        return [event.type for event in self.events if event.type.startswith(wanted or "")]

    def payloads(self, event_type):
        return [event.payload for event in self.events if event.type == event_type]

    def payload(self, event_type):
        [only] = self.payloads(event_type)
        return only

    def nodes_with(self, event_type):
        return [event.node_id for event in self.events if event.type == event_type]
