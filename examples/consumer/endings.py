"""A durable consumer that keeps a table of how each run ended: python endings.py NATS_URL FILE.db

Stop it at any moment. It goes on where it left off, and records no event twice.
"""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing, suppress

import nats
from nats.js.api import ConsumerConfig

ENDINGS = {"run.completed", "run.failed", "run.cancelled"}


def record(database: sqlite3.Connection, event: dict) -> None:
    """Delivery is at least once, so the event's id is stored in the same transaction as what it causes."""
    with database:
        row = (event["eventId"], event["runId"], event["type"])
        is_new = database.execute("INSERT OR IGNORE INTO endings VALUES (?, ?, ?)", row).rowcount
    print(event["runId"], event["type"] if is_new else "was recorded before", flush=True)


async def consume(url: str, database: sqlite3.Connection) -> None:
    database.execute("CREATE TABLE IF NOT EXISTS endings (event_id PRIMARY KEY, run_id, type)")
    async with await nats.connect(url, max_reconnect_attempts=-1) as connection:
        # The server remembers a durable consumer's place, and sends again what is not acknowledged.
        subscription = await connection.jetstream().pull_subscribe(
            "flowkeel.default.*.run.*", "endings", "FLOWKEEL", ConsumerConfig(ack_wait=5)
        )
        print("listening", flush=True)
        while True:
            with suppress(TimeoutError):  # nothing has happened
                for message in await subscription.fetch(100, timeout=1):
                    event = json.loads(message.data)["data"]
                    if event["type"] in ENDINGS:
                        record(database, event)
                    await message.ack()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with closing(sqlite3.connect(sys.argv[2])) as opened, suppress(KeyboardInterrupt):
        asyncio.run(consume(sys.argv[1], opened))
