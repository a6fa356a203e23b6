import asyncio
import json
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

import nats
import pytest

from flowkeel.bus.open import BusSettings, open_bus
from flowkeel.scheduler.jobs.publisher import Publisher
from flowkeel.store.open import open_store
from tests.store.writer import Writer


class Rig:
    """A store, and publishers that follow it to one NATS server."""

    def __init__(self, stack, url, store, writer):
        self._stack = stack
        self.url = url
        self.store = store
        self.writer = writer

    async def bus(self, **settings):
        bus = await open_bus(BusSettings(**{"url": self.url, **settings}))
        self._stack.push_async_callback(bus.close)
        return bus

    async def publisher(self, bus=None, leases=None, **options):
        publisher = Publisher(self.store, bus or await self.bus(), **options)
        for lease in leases or self.writer.leases:
            publisher.adopt(lease)
        self._stack.callback(asyncio.create_task(publisher.run()).cancel)
        return publisher

    async def write(self, publisher, run_ids, *types, **options):
        rows = [self.writer.row(run_id, *types, **options) for run_id in run_ids]
        publisher.offer(await self.writer.commit(log=rows))

    @asynccontextmanager
    async def jetstream(self):
        async with await nats.connect(self.url.split(",")) as client:
            yield client.jetstream()

    async def messages(self):
        async with self.jetstream() as jetstream:
            count = (await jetstream.stream_info("FLOWKEEL")).state.messages
            subscription = await jetstream.subscribe("flowkeel.>", ordered_consumer=True)
            return [await subscription.next_msg(10) for _ in range(count)]

    async def sequences(self):
        """Each run's event numbers, as they stand in the stream."""
        found = defaultdict(list)
        for message in await self.messages():
            event = json.loads(message.data)
            found[event["openwoprunid"]].append(event["openwopseq"])
        return found


@pytest.fixture
async def rig(nats_url):
    async with AsyncExitStack() as stack:
        store = await open_store("sqlite://:memory:")
        stack.push_async_callback(store.close)
        yield Rig(stack, nats_url, store, await Writer.of(store))
