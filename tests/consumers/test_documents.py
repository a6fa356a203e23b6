"""The AsyncAPI document, alert rules and dashboard, as the programs that read them judge them."""

import json
import re
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import jsonschema_rs

from tests.observability.asyncapi import DOCUMENT
from tests.observability.scraping import ALERTS, PANEL_QUERIES, RULES, metrics_address
from tests.support.cluster import Process
from tests.support.core import WORK, flow, work
from tests.support.servers import free_port

SPECIFICATIONS = Path(__file__).parent / "node_modules" / "@asyncapi" / "specs" / "schemas"


def test_the_events_document_is_valid_asyncapi():
    schema = json.loads((SPECIFICATIONS / f"{DOCUMENT['asyncapi']}-without-$id.json").read_text())

    jsonschema_rs.Draft7Validator(schema).validate(DOCUMENT)


def test_prometheus_takes_every_query_and_raises_just_the_alerts_that_are_due(cluster, environment, tmp_path):
    with cluster.client(blocking=True) as client:
        client.register(flow(work("a")), nodes=[WORK])
        client.start("main")  # no worker serves it
    targets = [metrics_address(process) for process in cluster.processes]
    settings = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "flowkeel", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    address = f"127.0.0.1:{free_port()}"

    def ask(path, **query):
        with urlopen(f"http://{address}/api/v1/{path}?{urlencode(query)}") as response:
            return json.load(response)["data"]

    command = ["prometheus", f"--web.listen-address={address}"]
    with Process("prometheus", command, tmp_path, environment, ready="ready to receive"):
        while {each["labels"]["alertname"] for each in ask("alerts")["alerts"]} != {
            "FlowkeelTasksHaveNoWorker"
        }:
            time.sleep(0.1)
        [alert] = ask("alerts")["alerts"]
        rules = [rule for group in ask("rules")["groups"] for rule in group["rules"]]
        shown = [
            ask("query", query=re.sub(r"\$\w+", ".*", query.replace("$__rate_interval", "1m")))["result"]
            for query in PANEL_QUERIES
        ]

    assert alert["annotations"]["summary"].startswith("1 tasks of default/test.work wait")
    assert (len(rules), [rule for rule in rules if rule["health"] == "err"]) == (len(RULES), [])
    assert "32" in [series["value"][1] for panel in shown for series in panel]
