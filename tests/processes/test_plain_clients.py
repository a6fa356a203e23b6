"""The order example, for a client with only the generated stubs and a consumer with only NATS."""

import json

import grpc
import nats
import pytest
from cloudevents.core.formats.json import JSONFormat

from flowkeel.v1 import common_pb2, run_pb2, run_pb2_grpc, workflow_pb2, workflow_pb2_grpc
from tests.support.cluster import ORDER


@pytest.mark.parametrize(
    ("address", "status", "last_event"),
    [
        ("1 Harbour Road", common_pb2.RUN_STATUS_COMPLETED, "run.completed"),
        ("nowhere", common_pb2.RUN_STATUS_FAILED, "run.failed"),
    ],
)
async def test_stubs_run_the_example_and_nats_carries_every_event(address, status, last_event, cluster, bus):
    headers = [("authorization", f"Bearer {cluster.token}")]
    async with grpc.aio.insecure_channel(cluster.address) as channel:
        documents = [workflow_pb2.Document(text=path.read_text()) for path in ORDER.glob("*.yaml")]
        register = workflow_pb2_grpc.WorkflowServiceStub(channel).RegisterWorkflows
        await register(workflow_pb2.RegisterWorkflowsRequest(documents=documents), metadata=headers)
        runs = run_pb2_grpc.RunServiceStub(channel)
        start = run_pb2.CreateRunRequest(
            workflow_id="order", inputs_json=json.dumps({"address": address}), wait=True
        )
        created = await runs.CreateRun(start, metadata=headers)
        logged = await runs.ListRunEvents(
            run_pb2.ListRunEventsRequest(run_id=created.run_id), metadata=headers
        )

    heard = []
    async with await nats.connect(bus.url) as connection:
        consumer = await connection.jetstream().subscribe("flowkeel.default.order.>", ordered_consumer=True)
        while len(heard) < len(logged.events):
            event = JSONFormat().read(None, (await consumer.next_msg(timeout=30)).data)
            if event.get_extension("openwoprunid") == created.run_id:
                heard.append(event)

    assert created.result.status == status
    assert last_event in [event.type for event in logged.events]
    assert [(event.get_id(), event.get_type(), event.get_data()["payload"]) for event in heard] == [
        (event.event_id, f"dev.openwop.event.{event.type}", json.loads(event.payload_json))
        for event in logged.events
    ]
    assert [event.get_extension("openwopseq") for event in heard] == list(range(len(heard)))
