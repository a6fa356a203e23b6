"""docs/asyncapi.yaml against what the core writes and the bus encodes."""

import json
from random import Random

import jsonschema_rs
import pytest

from flowkeel.bus.cloudevents import cloud_event
from flowkeel.engine.appliers.table import APPLIERS
from flowkeel.engine.commands import Cancel, Start
from flowkeel.model.node_types import NodeType
from flowkeel.model.records import PRIVATE, decode_events, encode_records
from tests.compensation.test_random import disturb, random_saga, repair
from tests.engine.test_random import eventful_graph, play
from tests.observability.asyncapi import CHANNEL, check
from tests.support.core import RUN_ID, Run, compiled, core, edge, flow, parameter, start, work


def messages(log):
    return [json.loads(cloud_event(RUN_ID, event)) for event in decode_events(encode_records(log))]


def random_logs():
    for seed in range(60):
        random = Random(seed)
        run = Run(compiled(eventful_graph(random)), Start("main", '{"items":[1,2,3]}'))
        play(run, random, steered=True)
        yield run.log
    for seed in range(25):
        random = Random(seed)
        saga = random_saga(random)
        saga.core.checks = False
        saga.forward()
        for _ in range(25):
            disturb(saga, random)
        repair(saga)
        yield saga.records


def rare_logs():
    voting = start(flow(core("gate", "approvalGate", {"requiredApprovals": 2, "actions": ["accept", "ask"]})))
    voting.answer("gate", {"action": "ask", "feedback": "why?"})
    voting.signal("paid", {}, "signal-1")
    for principal in ("ops-1", "ops-2"):
        voting.answer("gate", {"action": "accept"}, principal)
    yield voting.log

    large = start(flow(work("a")), tags=("t",), metadata_json="{}")
    large.stream("a", 0, "piece")
    large.succeed("a", "x" * 300_000)
    yield large.log

    call = core("call", "subWorkflow", {"workflowId": "child", "outputMapping": {"got": "result"}})
    child = flow(work("a"), id="child", variables=[{"name": "result", "defaultValue": 1}])
    parent = start(flow(call, variables=[{"name": "got"}]), child)
    parent.collect(parent.child("call").finish())
    yield parent.log

    picky = NodeType("test.picky", parameters={"sku": parameter(required=True, when_missing="skip")})
    each = core(
        "each", "map", {"items": "dyn([{}])", "typeId": "test.picky"}, inputs={"sku": "{{ item.sku }}"}
    )
    yield start(flow(each), types=[picky]).log

    endless = edge("a", "a", loopback={"maxIterations": 1, "onExhausted": "fail"})
    yield start(flow(work("a"), edges=[endless])).finish().log

    yield start(flow(work("a", irreversibleEffect=True, next="keep"), core("keep", "commit"))).finish().log

    cut_short = start(flow(core("nap", "delay", {"delayMs": 5000}, next="a"), work("a")))
    cut_short.send(Cancel())
    yield cut_short.fork("replay").log


def test_real_events_of_every_type_agree_with_the_document():
    seen, private = set(), set()
    for log in (*random_logs(), *rare_logs()):
        private |= {record.type for record in log if record.sequence == PRIVATE}
        for message in messages(log):
            check(message)
            seen.add(message["data"]["type"])

    # The core can write no record that has no applier. Private ones are named apart from events.
    events = {name for name in APPLIERS if "." in name and not name.startswith("unwind.")}
    assert private.isdisjoint(events)
    assert seen == events == set(CHANNEL["messages"])


def test_a_wrong_payload_is_noticed():
    started = messages(start(flow(work("a"))).log)[0]
    started["data"]["payload"]["workflowId"] = 7

    with pytest.raises(jsonschema_rs.ValidationError):
        check(started)
