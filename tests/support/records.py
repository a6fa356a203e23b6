"""What the database and the stream hold, read directly and not through a scheduler."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress
from math import ceil

import asyncpg
import msgspec
import nats
from nats.js.api import AckPolicy, ConsumerConfig
from nats.js.errors import NotFoundError

from flowkeel.bus.connection import STREAM
from flowkeel.model.ids import PARTITIONS
from flowkeel.model.records import decode_events

_BEHIND = """
SELECT count(*) FROM flowkeel.cursors
WHERE position < (SELECT max(position) FROM flowkeel.log WHERE log.partition = cursors.partition)
"""
# Each scheduler process commits under an application name of its own.
_WATCH_WRITERS = """
CREATE TABLE public.writers (
    partition smallint, owner text, writer text, UNIQUE (partition, owner, writer));
CREATE FUNCTION public.note_writer() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO public.writers
    SELECT partition, coalesce(owner, 'nobody'), current_setting('application_name')
    FROM flowkeel.partitions WHERE partition IN (SELECT partition FROM written) ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
CREATE TRIGGER note_writer AFTER INSERT ON flowkeel.log REFERENCING NEW TABLE AS written
FOR EACH STATEMENT EXECUTE FUNCTION public.note_writer();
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
    """Each run's (sequence, type), for a consumer that drops repeats and takes nothing out of turn."""
    for _ in range(10):
        with suppress(nats.errors.Error):  # a cluster can put the consumer on a server that is catching up
            return await _read_stream(nats_url)
        await asyncio.sleep(0.5)
    return await _read_stream(nats_url)


async def _read_stream(nats_url):
    runs = defaultdict(dict)
    decode = msgspec.json.Decoder(_Published).decode
    async with await nats.connect(nats_url.split(",")) as connection:
        jetstream = connection.jetstream(timeout=5)
        try:
            left = (await jetstream.stream_info(STREAM)).state.messages
        except NotFoundError:
            return {}
        config = ConsumerConfig(ack_policy=AckPolicy.NONE, inactive_threshold=60)
        consumer = await jetstream.pull_subscribe("flowkeel.>", stream=STREAM, config=config)
        while left:
            for message in await consumer.fetch(min(left, _BATCH), timeout=5):
                event = decode(message.data)
                taken = runs[event.openwoprunid]
                if event.openwopseq <= len(taken):
                    taken[event.openwopseq, event.type.removeprefix("dev.openwop.event.")] = None
                left -= 1
    return {run_id: list(events) for run_id, events in runs.items()}


async def watch_writers(database_url):
    """From now on the database notes who writes to the log of each partition, and who owns it then."""
    connection = await asyncpg.connect(database_url)
    await connection.execute(_WATCH_WRITERS)
    await connection.close()


async def deposed_writers(database_url):
    """The processes that wrote under more than one owner, and so to a partition that was not theirs."""
    sql = "SELECT writer FROM public.writers GROUP BY 1 HAVING count(DISTINCT owner) > 1"
    return [writer for (writer,) in await query(database_url, sql)]


async def owners(database_url):
    """The address of each partition's live owner."""
    sql = """SELECT partition, address FROM flowkeel.partitions JOIN flowkeel.replicas ON owner = replica_id
             WHERE expires_at_ms > flowkeel.now_ms()"""
    return dict(map(tuple, await query(database_url, sql)))


async def shared_among(database_url, schedulers):
    """Waits until these hold all partitions in even shares, and returns the scheduler of each partition."""
    by_address = {scheduler.address: scheduler for scheduler in schedulers}
    async with asyncio.timeout(60):
        while True:
            held = await owners(database_url)
            shares = Counter(held.values())
            even = max(shares.values(), default=0) == ceil(PARTITIONS / len(schedulers))
            if even and len(held) == PARTITIONS and shares.keys() == by_address.keys():
                return {partition: by_address[address] for partition, address in held.items()}
            await asyncio.sleep(0.05)
