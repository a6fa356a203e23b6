"""How long a run's page takes to open in Chromium, graph drawn: python -m benchmarks.console_opening"""

import statistics
import tempfile
import time

from tests.console.support import chain, chromium, flowkeel_dev, pipeline

OPENINGS = 5

with tempfile.TemporaryDirectory() as folder, flowkeel_dev(folder) as dev, chromium() as browser:
    page = browser.new_page()
    for definition in (chain("small", 5), pipeline("medium"), chain("large", 10_000)):
        dev.client.register(definition)
        url = f"{dev.url}/runs/{dev.client.run(definition['id']).run_id}"
        took_s = []
        for _ in range(OPENINGS):
            start = time.perf_counter()
            page.goto(url)
            page.locator(".node").first.wait_for()
            took_s.append(time.perf_counter() - start)
        nodes = len(definition["nodes"])
        print(f"{nodes:>6,} nodes: first {took_s[0]:.2f} s, median {statistics.median(took_s):.2f} s")
