import pytest
from opentelemetry import trace
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from flowkeel.sdk import Worker, node
from tests.sdk.harness import one_step


@pytest.fixture
def exporter(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works once per process
    return exporter


async def test_one_trace_spans_the_client_both_kinds_of_node_and_a_child_run(exporter, client):
    @node("t.parent")
    async def parent():
        with trace.get_tracer("test").start_as_current_span("inside"):
            pass

    @node("t.child")
    def child():
        raise ValueError("private")

    nodes = [
        {"id": "a", "typeId": "t.parent", "next": "b"},
        {"id": "b", "typeId": "core.subWorkflow", "config": {"workflowId": "child"}},
    ]
    async with Worker([parent, child], client.address):
        await client.register({"id": "w", "nodes": nodes}, one_step("t.child", "child"))
        upstream = extract({"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "tracestate": "vendor=1"})
        with trace.get_tracer("test").start_as_current_span("caller", upstream) as caller:
            result = await client.run("w")
    spans = {span.name: span for span in exporter.get_finished_spans()}
    assert {spans[name].context.trace_id for name in ("t.parent", "t.child")} == {caller.context.trace_id}
    assert spans["t.child"].context.trace_state.to_header() == "vendor=1"
    assert spans["inside"].parent == spans["t.parent"].context
    assert spans["t.parent"].attributes["flowkeel.run_id"] == result.run_id
    assert (spans["t.parent"].status.is_ok, spans["t.child"].status.is_ok) == (True, False)
    assert "private" not in spans["t.child"].to_json()
