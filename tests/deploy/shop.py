"""The order example, and the commands that the manual and the chart's notes give for it."""

import asyncio
import json
import re
import sqlite3
import textwrap
from contextlib import closing

import nats

from tests.deploy.control_plane import ROOT
from tests.support.cluster import ORDER, clean_environment
from tests.support.wheel import run

DEFINITIONS = (ORDER / "order.yaml", ORDER / "shipment.yaml")
NODE_FILES = {name: (ORDER / name).read_text() for name in ("nodes.py", "order_ledger.py")}
SHIPPED = ["reserve", "charge", "pack", "dispatch"]
UNDONE = ["reserve", "charge", "pack", "unpack", "refund", "release"]


def documented(page, heading):
    """The shell blocks under a heading of a page in docs/."""
    section = re.split(r"\n##+ ", (ROOT / "docs" / page).read_text().partition(f"# {heading}\n")[2])[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    assert blocks, f"{page} has no commands under {heading}"
    return [textwrap.dedent(block) for block in blocks]


def shell(script, directory, *folders, **variables):
    """What a user would paste, with `folders` first on PATH. Returns its output."""
    environment = clean_environment(**variables)
    environment["PATH"] = ":".join([*map(str, folders), environment["PATH"]])
    return run("bash", "-e", "-o", "pipefail", "-c", script, cwd=directory, env=environment)


def actions(ledger, run_id, client):
    """What really happened for a run and its children, in order."""
    family = {run_id, *(child.run_id for child in client.get_ancestry(run_id).children)}
    with closing(sqlite3.connect(ledger, timeout=30)) as books:
        rows = books.execute("SELECT run_id, action FROM entries ORDER BY number").fetchall()
    return [action for its_run, action in rows if its_run in family]


def ship_one_and_undo_one(client, ledger, tag=""):
    """Idempotency keys spread the runs over the partitions, so some belong to another scheduler."""
    shipped = client.run("order", idempotency_key=f"shipped-{tag}")
    undone = client.run("order", {"address": "nowhere"}, idempotency_key=f"undone-{tag}")
    assert (shipped.status, undone.status, undone.compensation_status) == ("completed", "failed", "completed")
    assert actions(ledger, shipped.run_id, client) == SHIPPED
    assert actions(ledger, undone.run_id, client) == UNDONE
    return shipped.run_id


def on_nats(job, **options):
    """The result of `await job(jetstream)`."""

    async def connected():
        async with await nats.connect(**options) as client:
            return await job(client.jetstream())

    return asyncio.run(connected())


def stream_of(**options):
    """{run id: its events' envelopes}, as the stream holds them now."""

    async def read(jetstream):
        count = (await jetstream.stream_info("FLOWKEEL")).state.messages
        subscription = await jetstream.subscribe("flowkeel.>", ordered_consumer=True)
        runs = {}
        for _ in range(count):
            event = json.loads((await subscription.next_msg(30)).data)["data"]
            runs.setdefault(event["runId"], []).append(event)
        return runs

    return on_nats(read, **options)
