"""examples/consumer on a real stream, whose messages are also held against docs/asyncapi.yaml."""

import asyncio
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import nats

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client
from tests.observability.asyncapi import CHANNEL, DOCUMENT, check
from tests.sdk.harness import one_step
from tests.support.cluster import Process

EXAMPLE = Path(__file__).parents[2] / "examples" / "consumer" / "endings.py"


async def test_the_consumer_catches_up_after_a_kill_and_records_each_ending_once(nats_url, tmp_path):
    command = [sys.executable, EXAMPLE, nats_url, "endings.db"]
    consumer = Process("consumer", command, tmp_path, ready="listening")
    async with (
        embedded("sqlite://:memory:", nats=nats_url) as engine,
        Client(engine.address) as client,
        await nats.connect(nats_url) as connection,
    ):
        await client.register(one_step("core.noop", "good"), one_step("core.fail", "bad"))
        live = await connection.subscribe("flowkeel.>")
        await connection.flush()
        first = await client.run("good")
        heard = [await live.next_msg(30) for _ in range(4)]
        with consumer:
            await asyncio.to_thread(consumer.wait_for, first.run_id)
        missed = await client.run("bad")
        await connection.jetstream().publish(heard[-1].subject, heard[-1].data)  # a late repeat
        with consumer:
            await asyncio.to_thread(consumer.wait_for, f"{missed.run_id} run.failed")
            await asyncio.to_thread(consumer.wait_for, f"{first.run_id} was recorded before")

    with closing(sqlite3.connect(tmp_path / "endings.db")) as database:
        recorded = database.execute("SELECT run_id, type FROM endings ORDER BY type").fetchall()
    assert recorded == [(first.run_id, "run.completed"), (missed.run_id, "run.failed")]
    for message in heard:
        check(event := json.loads(message.data))
        parts = {"tenant": "default", "workflowId": "good", "eventType": event["data"]["type"]}
        assert message.subject == CHANNEL["address"].format(**parts)
        assert message.headers["Content-Type"] == DOCUMENT["defaultContentType"]
