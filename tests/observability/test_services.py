"""Metrics, traces and logs of the stock services as real processes, turned on by variables alone."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from flowkeel.model.errors import FlowkeelError
from flowkeel.model.ids import PARTITIONS
from flowkeel.serving.trace_export import exporting_traces, installed_provider
from tests.observability.scraping import ANY_PORT, DASHBOARD, PANEL_QUERIES, RULES, metrics_address, scrape
from tests.support.cluster import FLOWKEEL, Cluster, Process, clean_environment
from tests.support.core import core, flow
from tests.support.servers import Nats, free_port

MANUAL = (Path(__file__).parents[2] / "docs" / "observability.md").read_text()
TRACE_ID, CALLER_ID = "ab" * 16, "cd" * 8
TALK = {"id": "a", "typeId": "t.talk", "compensation": {"nodeTypeId": "t.talk"}, "next": "b"}
DEFINITIONS = (
    flow(TALK, core("b", "subWorkflow", {"workflowId": "child"})),
    flow({"id": "c", "typeId": "t.crash"}, id="child"),
)


@pytest.fixture
async def collector():
    """Receives OTLP over HTTP."""

    async def receive(request):
        for batch in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            [service] = [a.value.string_value for a in batch.resource.attributes if a.key == "service.name"]
            server.spans += [(service, span) for scope in batch.scope_spans for span in scope.spans]
        return web.Response()

    application = web.Application()
    application.router.add_post("/v1/traces", receive)
    async with Server(application) as server:
        server.spans = []
        yield server


def check_names(found):
    """Every metric and label that a rule or panel names exists, and the manual has every metric and rule."""
    labels_of = {}
    for sample in found.samples:
        labels_of.setdefault(sample.name, {"namespace", "job", "instance"}).update(sample.labels)
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"][1:]]
    for query in (*(rule["expr"] for rule in RULES), *PANEL_QUERIES, *variables):
        names = re.findall(r"\b(?:flowkeel|process)_\w+", query)
        assert names and set(names) <= labels_of.keys(), query
        grouped = re.findall(r"\w+", " ".join(re.findall(r"(?:by|on) \((.*?)\)", query)))
        matched = re.findall(r'(\w+)[=!]+~?"', query)
        assert {*grouped, *matched} <= set().union(*(labels_of[name] for name in names)), query
    ours = {
        family.name.removeprefix("flowkeel_") + "_total" * (family.type == "counter")
        for family in found.families
        if family.name.startswith("flowkeel_")
    }
    assert ours == set(re.findall(r"`flowkeel_(\w+)`", MANUAL))
    assert {rule["alert"] for rule in RULES} == set(re.findall(r"`(Flowkeel\w+)`", MANUAL))
    [unserved] = [rule["expr"] for rule in RULES if "flowkeel_partitions" in rule["expr"]]
    assert unserved.endswith(f"< {PARTITIONS}")


def check_logs(worker, run_id):
    lines = {line["event"]: line for line in map(json.loads, worker.log.splitlines())}
    assert {line["service"] for line in lines.values()} == {"worker"}
    assert lines["from logging"]["run_id"] == run_id
    for event, node_id in (("from logging", "a"), ("from structlog", "c"), ("node raised", "c")):
        assert (lines[event]["tenant"], lines[event]["node_id"]) == ("default", node_id)
        assert lines[event]["run_id"].startswith("default/")


def check_trace(spans):
    names = {span.span_id.hex(): span.name for _, span in spans} | {CALLER_ID: "caller"}
    assert {
        (service, span.name, names[span.parent_span_id.hex()])
        for service, span in spans
        if span.trace_id.hex() == TRACE_ID
    } == {
        ("flowkeel-scheduler", "run main", "caller"),
        ("flowkeel-scheduler", "run child", "run main"),
        ("flowkeel-worker", "t.talk", "run main"),
        ("flowkeel-worker", "t.crash", "run child"),
    }


async def test_a_deployment_is_observed_while_it_works_and_while_its_parts_are_away(postgres_url, collector):
    settings = {"FLOWKEEL_METRICS": ANY_PORT, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.make_url("")}
    nodes, http = [Path(__file__).with_name("nodes.py")], f"127.0.0.1:{free_port()}"
    with Nats() as bus, Cluster(postgres_url, bus.url, nodes=nodes, environment=settings) as cluster:
        command = [*FLOWKEEL, "serve", "gateway", "--listen", http, "--scheduler", cluster.address]
        with Process("gateway", command, cluster.directory, settings) as gateway:
            addresses = [metrics_address(process) for process in (*cluster.processes, gateway)]
            async with cluster.client() as client, aiohttp.ClientSession(raise_for_status=True) as session:
                await client.register(*DEFINITIONS)
                started = await session.post(
                    f"http://{http}/runs",
                    json={"workflowId": "main"},
                    headers={"traceparent": f"00-{TRACE_ID}-{CALLER_ID}-01"},
                )
                run_id = (await started.json())["runId"]
                await client.result(run_id)
                found = await scrape(*addresses)
                check_names(found)
                check_logs(cluster.worker, run_id)
                assert (found("build_info"), found("worker_connected"), found("compensation_up")) == (5, 1, 1)
                assert found("http_responses_total", code="201") == 1

                bus.kill()
                cluster.compensation.kill()
                await client.start("main")
                found = await scrape(
                    metrics_address(cluster.scheduler),
                    until=lambda found: (
                        (found("nats_up"), found("compensation_up"), found("unwinds_owed")) == (0, 0, 1)
                    ),
                )
                assert found("publish_lag_rows") > 0
        for process in (cluster.worker, cluster.scheduler):  # leaving sends the spans that are left
            assert await asyncio.to_thread(process.terminate) == 0

    check_trace(collector.spans)


def test_nothing_is_loaded_while_it_is_all_off():
    program = """
import asyncio, sys
from flowkeel.hosting.single_process import embedded
from flowkeel.hosting.observing import observed
async def main():
    async with observed("dev", None), embedded("sqlite://:memory:"):
        print([name for name in sys.modules if name.startswith(("opentelemetry", "prometheus"))])
asyncio.run(main())
"""
    environment = {name: value for name, value in clean_environment().items() if not name.startswith("OTEL_")}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "[]\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_TRACES_EXPORTER", "absent")],
)
def test_export_stays_off_when_told_to_or_when_its_exporter_is_not_installed(name, value, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv(name, value)
    with exporting_traces("test"):
        assert installed_provider() is None


def test_an_unknown_protocol_is_refused(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "pigeon")
    with (
        pytest.raises(FlowkeelError, match="http/protobuf or grpc, found 'pigeon'"),
        exporting_traces("test"),
    ):
        pass
