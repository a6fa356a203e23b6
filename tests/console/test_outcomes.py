"""Kept effects and unknown outcomes on a run's page, and over REST."""

import json
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from tests.console.support import act, ask, confirm, flowkeel_dev


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outcomes")
    lost = {"inputs": {"path": str(folder / "never")}, "settings": {"timeoutMs": 50}}
    nodes = [
        {"id": "first", "typeId": "t.echo", "compensation": {"nodeTypeId": "t.echo"}, "next": "keep"},
        {"id": "keep", "typeId": "core.commit", "next": "lost"},
        {"id": "lost", "typeId": "t.await_file", "compensation": {"nodeTypeId": "t.echo"}, **lost},
    ]
    with flowkeel_dev(folder) as running:
        running.client.register({"id": "doubt", "nodes": nodes})
        yield running


def test_an_operator_says_that_it_happened(dev, page):
    page.goto(f"{dev.url}/runs/{dev.client.run('doubt').run_id}")
    expect(page.locator("#kept")).to_contain_text("first 1 effect")
    dialog = ask(page.locator("#unknown-outcomes"), "It happened")
    dialog.locator("[name='hold']").select_option("yes")
    confirm(dialog, outputs="{}")
    expect(page.locator("#compensation")).to_contain_text("An operator found that it happened")
    expect(page.locator("#unknown-outcomes")).to_have_count(0)
    act(page, "Resume")
    expect(page.locator("#status")).to_contain_text("Completed")


def test_an_operator_says_that_it_did_not(dev, page):
    page.goto(f"{dev.url}/runs/{dev.client.run('doubt').run_id}")
    act(page.locator("#unknown-outcomes"), "It did not", justification="the bank has no record")
    expect(page.locator("#compensation")).to_contain_text("Never happened")


def test_rest_takes_a_finding_and_advertises_the_capability(dev):
    def call(path, body=None):
        url, data = dev.url.removesuffix("/console") + path, body and json.dumps(body).encode()
        with urlopen(Request(url, data, {"Content-Type": "application/json"})) as answer:
            return json.load(answer)

    unwind = f"/host/flowkeel/runs/{dev.client.run('doubt').run_id.replace('/', '%2F')}/compensation"
    before = call(unwind)["compensation"]
    assert [each["nodeId"] for each in (*before["kept"], *before["unknownOutcomes"])] == ["first", "lost"]
    held = call(f"{unwind}:confirm", {"nodeId": "lost", "outputs": {}, "hold": True})["compensation"]
    assert held["entries"][0]["reason"] == "confirmed"
    assert call(f"{unwind}:dismiss", {"justification": "after all"})["compensation"]["status"] == "completed"

    discovery = call("/.well-known/openwop")
    assert discovery["extensions"]["flowkeel.compensation"] == {"supported": True}
    assert "supported" not in discovery["compensation"]
