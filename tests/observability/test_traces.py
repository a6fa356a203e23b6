"""One trace from the client through the scheduler, workers and child runs."""

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio

from flowkeel.hosting.single_process import embedded
from flowkeel.sdk import Client, NodeError, Worker, node
from tests.sdk.harness import first_event, one_step
from tests.support.core import core, flow

MEMORY = "sqlite://:memory:"


@node("t.charge")
async def charge():
    pass


@node("t.refund")
async def refund():
    pass


@node("t.ship")
def ship():
    raise NodeError("undeliverable", "to a private address", retryable=False)


@pytest.fixture
def install(monkeypatch):
    def install(**settings):
        exporter, provider = InMemorySpanExporter(), TracerProvider(**settings)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works once per process
        return exporter

    return install


def parents(exporter):
    spans = exporter.get_finished_spans()
    by_id = {(span.context.trace_id, span.context.span_id): span.name for span in spans}
    return sorted(
        (span.name, by_id[span.context.trace_id, span.parent.span_id] if span.parent else "")
        for span in spans
    )


async def test_one_trace_spans_client_scheduler_worker_and_child_run_across_a_restart(install, tmp_path):
    exporter, database_url = install(), f"sqlite://{tmp_path}/flowkeel.db"
    order = flow(
        {"id": "a", "typeId": "t.charge", "compensation": {"nodeTypeId": "t.refund"}, "next": "gate"},
        core("gate", "approvalGate", next="call"),
        core("call", "subWorkflow", {"workflowId": "shipment"}),
        id="order",
    )
    nodes = [charge, refund, ship]
    async with (
        embedded(database_url) as engine,
        Client(engine.address) as client,
        Worker(nodes, engine.address),
    ):
        await client.register(order, one_step("t.ship", "shipment"))
        with trace.get_tracer("test").start_as_current_span("checkout"):
            run_id = (await client.start("order")).run_id
        await first_event(client, run_id, "node.suspended")
    async with (
        embedded(database_url) as engine,
        Client(engine.address) as client,
        Worker(nodes, engine.address),
    ):
        await client.resolve(run_id, {"action": "accept"}, node_id="gate")
        await client.result(run_id)

    assert parents(exporter) == [
        ("checkout", ""),
        ("run order", "checkout"),
        ("run shipment", "run order"),
        ("t.charge", "run order"),
        ("t.refund", "run order"),
        ("t.ship", "run shipment"),
    ]
    spans = {span.name: span for span in exporter.get_finished_spans()}
    run = spans["run order"]
    assert (
        run.start_time <= spans["t.charge"].start_time < spans["t.refund"].start_time < run.end_time + 10**6
    )
    assert (run.attributes["flowkeel.run_id"], run.attributes["flowkeel.status"]) == (run_id, "failed")
    assert spans["run shipment"].attributes["error.type"] == "undeliverable"
    assert not run.status.is_ok
    assert not [span for span in spans.values() if "private" in span.to_json()]


async def test_a_run_with_no_caller_has_its_own_trace_which_is_sampled_whole_or_not_at_all(install):
    exporter = install(sampler=ParentBasedTraceIdRatio(0.5))
    async with embedded(MEMORY) as engine, Client(engine.address) as client, Worker([charge], engine.address):
        await client.register(one_step("t.charge"))
        for number in range(20):
            await client.run("w", idempotency_key=f"order-{number}")

    found = parents(exporter)
    sampled = len(found) // 2
    assert 0 < sampled < 20
    assert found == [("run w", "")] * sampled + [("t.charge", "run w")] * sampled


async def test_a_span_processor_that_raises_stops_no_run(install):
    class Broken(SimpleSpanProcessor):
        def on_end(self, span):
            raise RuntimeError("broken")

    trace_exporter = install()
    trace.get_tracer_provider().add_span_processor(Broken(trace_exporter))
    async with embedded(MEMORY) as engine, Client(engine.address) as client:
        await client.register(one_step("core.noop"))
        assert [(await client.run("w")).status for _ in range(2)] == ["completed"] * 2
