"""What the database and the stream hold, read directly and not through a scheduler."""

import asyncio
import time
from collections import defaultdict

import asyncpg
import msgspec
import nats
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import NotFoundError

from flowkeel.bus.connection import STREAM
from flowkeel.model.records import decode_events

_BEHIND = """
SELECT count(*) FROM flowkeel.cursors
WHERE position < (SELECT max(position) FROM flowkeel.log WHERE log.partition = cursors.partition)
"""
_BATCH = 5000


class _Published(msgspec.Struct):
    openwoprunid: str
    openwopseq: int
    type: str


async def query(database_url, sql, *arguments):
    connection = await asyncpg.connect(database_url)
    try:
        return await connection.fetch(sql, *arguments)
    finally:
        await connection.close()


async def publishers_caught_up(database_url, timeout_s=60):
    """By their own account. `published_events` tells whether it is true."""
    deadline = time.monotonic() + timeout_s
    while (await query(database_url, _BEHIND))[0][0]:
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.1)
    return True


async def logged_events(database_url):
    """Each run's (sequence, type), as stored."""
    runs = defaultdict(list)
    sql = "SELECT run_id, data FROM flowkeel.log WHERE published ORDER BY run_id, first_record"
    for run_id, data in await query(database_url, sql):
        runs[run_id] += [(event.sequence, event.type) for event in decode_events(data)]
    return dict(runs)


async def published_events(nats_url):
    """Each run's (sequence, type), in the order in which the stream first holds them."""
    runs = defaultdict(dict)
    decode = msgspec.json.Decoder(_Published).decode
    async with await nats.connect(nats_url) as connection:
        jetstream = connection.jetstream(timeout=60)
        try:
            left = (await jetstream.stream_info(STREAM)).state.messages
        except NotFoundError:
            return {}
        config = ConsumerConfig(ack_policy=AckPolicy.NONE, inactive_threshold=60)
        consumer = await jetstream.pull_subscribe("flowkeel.>", stream=STREAM, config=config)
        while left:
            for message in await consumer.fetch(min(left, _BATCH), timeout=60):
                event = decode(message.data)
                runs[event.openwoprunid][event.openwopseq, event.type.removeprefix("dev.openwop.event.")] = (
                    None
                )
                left -= 1
    return {run_id: list(events) for run_id, events in runs.items()}
