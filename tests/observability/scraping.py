"""Reading a process's metrics, and the queries that the chart ships."""

import asyncio
import json
import re
from pathlib import Path

import aiohttp
import yaml
from prometheus_client.parser import text_string_to_metric_families

_FILES = Path(__file__).parents[2] / "helm" / "flowkeel" / "files"
ALERTS = _FILES / "alerts.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((_FILES / "dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
ANY_PORT = "127.0.0.1:0"


def metrics_address(process):
    return re.findall(r"http://([\d.:]+)/metrics", process.log)[-1]


class Scrape:
    def __init__(self, texts):
        self.families = [family for text in texts for family in text_string_to_metric_families(text)]
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == f"flowkeel_{name}" and labels.items() <= sample.labels.items()
        )


async def scrape(*addresses, until=lambda _: True):
    async with aiohttp.ClientSession(raise_for_status=True) as session, asyncio.timeout(30):
        while True:
            texts = [await (await session.get(f"http://{each}/metrics")).text() for each in addresses]
            if until(found := Scrape(texts)):
                return found
            await asyncio.sleep(0.05)
