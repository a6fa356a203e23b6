import subprocess
import sys
from decimal import Decimal
from types import SimpleNamespace

from msgspec import Raw

from flowkeel.bus.cloudevents import MAX_EVENT_BYTES, cloud_event
from flowkeel.bus.messages import _messages_of
from flowkeel.model.records import Event, Record
from flowkeel.model.values import decode, encode


def rendered(payload, node_id="pay"):
    return cloud_event(
        "shop/r1", Event("node.completed", 7, 1_700_000_000_005, node_id, Raw(encode(payload)))
    )


def test_an_event_maps_to_a_cloud_event_with_its_values_exact():
    payload = {"outputs": {"big": 2**70, "exact": Decimal("0.10000000000000000001"), "text": '\0"\n😀'}}
    assert decode(rendered(payload)) == {
        "specversion": "1.0",
        "id": "evt-shop.r1-7",
        "source": "urn:openwop:host:flowkeel:run:shop/r1",
        "type": "dev.openwop.event.node.completed",
        "time": "2023-11-14T22:13:20.005Z",
        "subject": "pay",
        "datacontenttype": "application/json",
        "openwoprunid": "shop/r1",
        "openwopseq": 7,
        "openwoptenantid": "shop",
        "data": {
            "eventId": "evt-shop.r1-7",
            "runId": "shop/r1",
            "type": "node.completed",
            "sequence": 7,
            "timestamp": "2023-11-14T22:13:20.005Z",
            "schemaVersion": 1,
            "nodeId": "pay",
            "payload": payload,
        },
    }
    of_the_run = decode(rendered({}, node_id=None))
    assert of_the_run["subject"] == "shop/r1"
    assert "nodeId" not in of_the_run["data"]


def test_a_start_carries_the_trace_context_and_nothing_else_that_is_private():
    private = {"traceparent": "00-a-b-01", "tracestate": "x=1", "secrets": {"pin": "1234"}}
    log = [Record("run.started", 0, 0, None, {}, private), Record("run.completed", 1, 0, None, {})]
    row = SimpleNamespace(run_id="shop/r1", workflow_id="w", data=encode(log))
    started, completed = (decode(message.body) for message in _messages_of(row))
    assert (started["traceparent"], started["tracestate"]) == ("00-a-b-01", "x=1")
    assert started.keys() - completed.keys() == {"traceparent", "tracestate"}


def test_only_what_would_pass_the_limit_is_left_out():
    room = MAX_EVENT_BYTES - len(rendered({"nodeId": "pay", "outputs": ""}))
    assert len(rendered({"nodeId": "pay", "outputs": "x" * room})) == MAX_EVENT_BYTES
    over = rendered({"nodeId": "pay", "outputs": "x" * (room + 1)})
    assert decode(over)["data"]["payload"] == {"nodeId": "pay", "x-omitted": ["outputs"]}

    several = decode(rendered({"a": "é" * 100_000, "b": "x" * 300_000, "c": "x" * 100_000}))["data"][
        "payload"
    ]
    assert several == {"c": "x" * 100_000, "x-omitted": ["b", "a"]}


def test_rendering_and_opening_need_no_client_library():
    script = (
        "import sys, flowkeel.bus.cloudevents, flowkeel.bus.open, flowkeel.store.open; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"nats", "asyncpg", "grpc"}.isdisjoint(loaded)
