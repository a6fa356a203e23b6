"""A `flowkeel dev` with its console, the system's Chromium, and workflows to show in it."""

import os
import random
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from flowkeel.sdk import BlockingClient
from tests.support.cluster import FLOWKEEL, ORDER, Process
from tests.support.servers import free_port

TRIP = ORDER.with_name("trip")
SCOPES = ["read", "run", "author", "approve", "operate"]


@contextmanager
def flowkeel_dev(folder, token=None, arguments=()):
    """Its `client` has every right, and its console is at `url`."""
    address, http = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    command = [*FLOWKEEL, "dev", "--listen", address, "--http", http, *arguments]
    for nodes in (Path(__file__).with_name("nodes.py"), TRIP / "nodes.py"):
        command += ["--nodes", nodes]
    books = Path(folder) / "books"
    books.mkdir()
    environment = {"TRIP_BOOKS": books} | ({"FLOWKEEL_SERVICE_TOKEN": token} if token else {})
    with (
        Process("dev", command, folder, environment, address, ready="Flowkeel is ready") as dev,
        BlockingClient(address, api_key=token) as client,
    ):
        dev.client, dev.url, dev.hotel_down = client, f"http://{http}/console", books / "hotel.down"
        yield dev


@contextmanager
def chromium():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "the console's tests need `chromium` on PATH, or a browser's path in CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        browser.close()


def run_when(client, run_id, holds):
    deadline = time.monotonic() + 60
    while not holds(run := client.get_run(run_id, omit_node_values=True)):
        assert time.monotonic() < deadline, run
        time.sleep(0.05)
    return run


def stuck_trip(client, **options):
    """With the hotel down: the tickets fail, the refund is approved, and the hotel's release gives up."""
    run_id = client.start("trip", {"destination": "Lisbon", "passport_valid": False}, **options).run_id
    run_when(client, run_id, lambda run: run.interrupts)
    client.resolve(run_id, {"action": "accept"})
    client.result(run_id)
    return run_id


def gate(**config):
    return {"id": "gate", "typeId": "core.approvalGate", "config": config}


def chain(workflow_id, size):
    nodes = [{"id": f"step-{at}", "typeId": "core.noop", "next": f"step-{at + 1}"} for at in range(size)]
    del nodes[-1]["next"]
    return {"id": workflow_id, "nodes": nodes}


def pipeline(workflow_id, failing="audit-07"):
    """200 nodes: 25 lanes of 8 stages, some of which also take from the next lane."""
    stages = ("fetch", "parse", "clean", "join", "score", "audit", "load", "notify")
    chance = random.Random(7)
    nodes = []
    for at, stage in enumerate(stages):
        for lane in range(25):
            node = {"id": f"{stage}-{lane:02}", "typeId": "t.echo"}
            if node["id"] == failing:
                node |= {"typeId": "t.refuse", "inputs": {"message": "the totals differ"}}
            elif stage == "join":
                node["compensation"] = {"nodeTypeId": "t.echo"}
            if stage != stages[-1]:
                lanes = [lane, lane + 1] if lane < 24 and chance.random() < 0.2 else [lane]
                node["next"] = [f"{stages[at + 1]}-{each:02}" for each in lanes]
            nodes.append(node)
    return {"id": workflow_id, "nodes": nodes}


PAYOUT = {
    "id": "payout",
    "name": "Pay a supplier",
    "variables": [
        {"name": "supplier", "type": "string", "required": True},
        {"name": "cents", "type": "number", "defaultValue": 125000},
        {"name": "urgent", "type": "boolean", "defaultValue": False},
        {"name": "lines", "type": "array", "defaultValue": []},
    ],
    "triggers": [
        {"id": "new-year", "type": "schedule", "config": {"cron": "0 6 1 1 *", "inputs": {"supplier": "a"}}}
    ],
    "nodes": [
        {"id": "draft", "typeId": "t.echo", "inputs": {"value": "{{ inputs }}"}, "next": "size"},
        {
            "id": "size",
            "typeId": "core.conditional",
            "config": {
                "expression": "inputs.cents > 100000",
                "branches": [{"when": True, "target": "review"}],
                "default": "pay",
            },
        },
        {
            "id": "review",
            "typeId": "core.approvalGate",
            "config": {"title": "Release a large payout", "actions": ["accept", "reject", "refine"]},
            "inputs": {"artifactData": "{{ run.outputs.draft.value }}"},
            "next": "pay",
            "onError": "decline",
        },
        {"id": "pay", "typeId": "t.echo", "compensation": {"nodeTypeId": "t.echo"}},
        {"id": "decline", "typeId": "t.echo"},
    ],
    "edges": [{"sourceNodeId": "review", "targetNodeId": "draft", "loopback": {"maxIterations": 3}}],
}


def press(button):
    """Once its page has loaded its scripts."""
    button.wait_for()
    button.page.wait_for_load_state()
    button.click()


def ask(within, name):
    """Press a button, and return the dialog that it opens."""
    button = within.get_by_role("button", name=name, exact=True)
    press(button)
    return button.page.get_by_role("dialog")


def confirm(form, **fields):
    for name, text in fields.items():
        form.locator(f"[name='{name}']").fill(text)
    press(form.locator("button.primary"))


def act(within, button, **fields):
    dialog = ask(within, button)
    confirm(dialog, **fields)
    expect(dialog).to_have_count(0)
