"""An operator's work in a real browser, against `flowkeel dev` with no keys."""

import re
from itertools import combinations

import pytest
from playwright.sync_api import expect

from flowkeel.gateway.console.timeline import WINDOW
from flowkeel.sdk import FlowkeelError
from tests.console.support import (
    PAYOUT,
    TRIP,
    act,
    ask,
    chain,
    confirm,
    flowkeel_dev,
    gate,
    pipeline,
    run_when,
    stuck_trip,
)

MARKUP = "<img src=x onerror=alert(1)>\"'</pre></textarea><script>alert(2)</script>{{ 7*7 }}"
LARGE = 123456789012345678901234567891
COUNT_LAYOUTS = """
window.layouts = 0;
document.addEventListener("load", ({ target }) => {
  if (!target.src?.includes("dagre")) return;
  const { layout } = dagre;
  dagre = { ...dagre, layout: (graph) => (layouts++, layout(graph)) };
}, true);
"""


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with flowkeel_dev(tmp_path_factory.mktemp("dev")) as process:
        process.client.register(TRIP / "trip.yaml", PAYOUT)
        yield process


def node(page, node_id):
    return page.locator(f"[data-node='{node_id}']")


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def entry(within, node_id):
    return within.locator("table.entries tr", has_text=node_id)


def test_a_run_is_followed_live_and_its_gate_approved_by_keyboard(dev, page, tmp_path):
    nodes = [
        {"id": "work", "typeId": "t.await_file", "config": {"path": str(tmp_path / "go")}, "next": "gate"},
        {"id": "gate", "typeId": "core.approvalGate", "config": {"title": "Go on?"}, "next": "constructor"},
        {"id": "constructor", "typeId": "t.echo", "inputs": {"value": "done"}},
    ]
    dev.client.register({"id": "followed", "nodes": nodes})
    page.goto(f"{dev.url}/runs?workflow=followed")
    expect(page.get_by_text("No run matches")).to_be_visible()
    run_id = dev.client.start("followed").run_id
    page.get_by_role("link", name="followed").click()
    expect(node(page, "work")).to_contain_text("Running")
    page.wait_for_load_state()
    loads = []
    page.on("load", loads.append)

    node(page, "constructor").press("Enter")
    expect(region(page, "Node")).to_contain_text("waits for gate")
    (tmp_path / "go").touch()
    expect(node(page, "gate")).to_contain_text("Waiting")
    expect(node(page, "work")).to_contain_text("Completed")
    expect(node(page, "constructor")).to_be_focused()

    page.get_by_role("button", name="Approve").press("Enter")
    page.keyboard.type("looks right")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#status")).to_contain_text("Completed")
    expect(region(page, "Node")).to_contain_text('"value": "done"')
    expect(region(page, "Timeline").locator("li").last).to_contain_text("Run completed")
    page.keyboard.press("Escape")
    expect(region(page, "Node")).to_have_count(0)
    assert "looks right" in str(dev.client.get_run(run_id, node_id="gate").nodes[0].outputs)
    assert not loads


def test_a_stuck_unwind_is_taken_to_its_end(dev, page):
    dev.hotel_down.touch()
    run_id = dev.client.start("trip", {"passport_valid": False}).run_id
    page.goto(f"{dev.url}/attention")
    act(page.locator(f"[id='waits-for-input-{run_id}']"), "Approve")
    case = page.locator(f"[id='owes-undo-{run_id}']")
    expect(entry(case, "hotel")).to_contain_text("Held")
    expect(entry(case, "hotel")).to_contain_text("the hotel does not answer")

    act(entry(case, "hotel"), "Retry")
    expect(entry(case, "hotel")).to_contain_text(re.compile(r"4 attempts\s+Held"))
    dialog = ask(entry(case, "hotel"), "Substitute")
    confirm(dialog, type="trip.no_such_type", justification="the hotel has closed")
    expect(dialog.get_by_role("alert")).to_contain_text("a registered node type")
    confirm(dialog, type="trip.release_by_letter")
    expect(entry(case, "hotel")).to_have_count(0)
    act(entry(case, "confirm"), "Skip", justification="the traveller was told")
    expect(case).to_have_count(0)

    page.goto(f"{dev.url}/runs/{run_id}")
    expect(node(page, "hotel")).to_contain_text(re.compile(r"Undone\s+trip.release_by_letter"))
    expect(node(page, "confirm")).to_contain_text("Waived")
    expect(page.locator(".edge .back[d]")).to_have_count(5)
    page.get_by_role("link", name="Audit trail").click()
    expect(page.get_by_role("row", name="compensation.skip")).to_contain_text("the traveller was told")
    expect(page.get_by_role("row", name="Refused")).to_contain_text("compensation.substitute")
    assert "owes-undo" not in dev.client.get_run(run_id).summary.attention
    assert len(list(dev.hotel_down.parent.glob("letter-*"))) == 1


def test_an_action_on_a_plan_that_has_changed_is_refused_and_terminate_closes_it(dev, page):
    dev.hotel_down.touch()
    run_id = stuck_trip(dev.client)
    page.goto(f"{dev.url}/runs/{run_id}")
    dialog = ask(page, "Terminate")
    hotel = next(each for each in dev.client.get_compensation(run_id).entries if each.node_id == "hotel")
    dev.client.substitute_compensation(run_id, hotel.ordinal, type_id="trip.release")
    run_when(dev.client, run_id, lambda run: run.compensation_status == "manual")
    confirm(dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("version_conflict")
    page.keyboard.press("Escape")
    expect(page.locator("#compensation")).to_contain_text("plan version 2")
    act(page, "Terminate")
    expect(node(page, "hotel")).to_contain_text("Abandoned")


def test_an_unwind_is_requested_and_continued_after_a_cancel_holds_it(dev, page, tmp_path):
    undo = {"nodeTypeId": "t.await_file", "inputMapping": {"path": str(tmp_path / "go")}}
    nodes = [
        {"id": "first", "typeId": "t.echo", "compensation": {"nodeTypeId": "t.echo"}, "next": "second"},
        {"id": "second", "typeId": "t.echo", "compensation": undo, "next": "gate"},
        {"id": "gate", "typeId": "core.approvalGate"},
    ]
    policy = {"triggers": ["operator-request"], "onParentCancel": "manual"}
    dev.client.register({"id": "held", "settings": {"compensation": policy}, "nodes": nodes})
    run_id = dev.client.start("held").run_id
    run_when(dev.client, run_id, lambda run: run.interrupts)
    page.goto(f"{dev.url}/runs/{run_id}")
    act(page, "Undo")
    expect(node(page, "second")).to_contain_text("Undoing")
    dev.client.cancel(run_id)
    (tmp_path / "go").touch()
    expect(page.locator("#status")).to_contain_text("Undo held")
    act(page, "Continue")
    expect(node(page, "first")).to_contain_text("Undone")


def test_a_run_is_started_from_the_form_and_rejected_with_every_digit_kept(dev, page):
    page.goto(f"{dev.url}/workflows/payout")
    form = region(page, "Start a run")
    confirm(form, **{"text:supplier": "007", "json:cents": "a lot"})
    expect(form.get_by_role("alert")).to_contain_text("cents")
    confirm(
        form, **{"json:cents": str(2**63 - 1), "json:lines": f"[{LARGE}, 0.1000000000000000000001, 19.90]"}
    )
    expect(region(page, "Inputs")).to_contain_text(f"[ {LARGE}, 0.1000000000000000000001, 19.90 ]")
    expect(region(page, "Inputs")).to_contain_text('"supplier": "007"')
    act(page, "Send back", justification="check the lines")
    expect(region(page, "Timeline")).to_contain_text("loop repeated")
    dialog = ask(page, "Reject")
    expect(dialog).to_contain_text(f'"cents": {2**63 - 1}')
    confirm(dialog)
    expect(node(page, "decline")).to_contain_text("Completed")
    run = dev.client.get_run(page.url.partition("/runs/")[2])
    assert run.inputs["lines"][0] == LARGE


def test_a_schedule_is_paused_and_resumed_and_a_version_read(dev, page):
    page.goto(f"{dev.url}/workflows")
    page.get_by_role("link", name="payout").click()
    for button, paused in (("Pause", True), ("Resume", False)):
        act(region(page, "Schedules"), button)
        assert dev.client.list_schedules(workflow_id="payout")[0].paused is paused
    region(page, "Versions").get_by_role("link").click()
    expect(page.locator("pre")).to_contain_text('"cron": "0 6 1 1 *"')


def test_an_earlier_version_is_drawn_as_it_was(dev, page):
    for size in (3, 1):
        dev.client.register(chain("shrunk", size))
    page.goto(f"{dev.url}/workflows/shrunk")
    region(page, "Versions").get_by_role("link").last.click()
    expect(page.get_by_text("Earlier version")).to_be_visible()
    node(page, "step-1").click()
    expect(region(page, "Node")).to_contain_text('"next": "step-2"')


def test_markup_stays_text_on_every_page(dev, page):
    def static(value):
        return {"type": "static", "value": value}

    nodes = [
        {
            "id": "a.b:c",
            "typeId": "t.echo",
            "inputs": {"value": static({MARKUP: LARGE})},
            "compensation": {"nodeTypeId": "t.refuse", "inputMapping": {"message": MARKUP.partition("{")[0]}},
            "next": "gate",
        },
        {"id": "gate", "typeId": "core.approvalGate", "inputs": {"title": static(MARKUP)}, "next": "route"},
        {
            "id": "route",
            "typeId": "core.conditional",
            "config": {"expression": "1", "branches": [{"when": "<img>", "target": "no"}], "default": "no"},
        },
        {"id": "no", "typeId": "t.refuse", "inputs": {"message": static(MARKUP)}},
    ]
    dev.client.register({"id": "markup", "name": MARKUP, "version": "<img>", "nodes": nodes})
    run_id = dev.client.start("markup", {MARKUP: MARKUP}, tags=[MARKUP]).run_id
    page.goto(f"{dev.url}/runs/{run_id}?node=a.b:c")
    expect(region(page, "Node")).to_contain_text(f'{{{{ 7*7 }}}}": {LARGE}')
    dialog = ask(page, "Approve")
    expect(dialog.get_by_role("heading")).to_have_text(f"Approve: {MARKUP}")
    confirm(dialog)
    expect(page.locator("main > .note")).to_contain_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)
    with pytest.raises(FlowkeelError, match="no entry 9"):
        dev.client.skip_compensation(run_id, 9, justification=MARKUP)

    run = f"/runs/{run_id}"
    for path in (
        *(f"{run}?node=no", f"{run}/nodes", f"{run}/audit", "/runs?workflow=markup", "/attention"),
        *("/workflows", "/workflows/markup?node=gate"),
        *(f"{run}?node=<img src=x>", "/runs?status=<img src=x>"),
    ):
        page.goto(dev.url + path)
        expect(page.locator("main")).to_contain_text("<img src=x")
        expect(page.locator("main img, main script")).to_have_count(0)


def test_a_run_is_steered_answered_and_resumed_after_its_failure(dev, page):
    questions = [
        {"id": "<b>", "question": "Which ledger?"},
        {"id": "n", "question": "How many?", "schema": {"type": "integer"}},
    ]
    event = {"kind": "external-event", "data": {"eventType": "paid", "correlation": {"id": LARGE}}}
    nodes = [
        {"id": "ask", "typeId": "core.clarificationGate", "config": {"questions": questions}, "next": "paid"},
        {"id": "paid", "typeId": "core.interrupt", "config": event, "next": "child"},
        {"id": "child", "typeId": "core.subWorkflow", "config": {"workflowId": "short"}, "next": "gate"},
        {"id": "gate", "typeId": "core.approvalGate"},
    ]
    dev.client.register({"id": "steered", "nodes": nodes}, chain("short", 1))
    run_id = dev.client.start("steered").run_id
    page.goto(f"{dev.url}/runs/{run_id}")
    act(page, "Pause")
    act(page, "Resume")
    act(page, "Answer", **{"text:<b>": "12", "json:n": "12"})
    act(page, "Send the signal")
    act(page, "Reject")
    region(page, "Children").get_by_role("link").click()
    page.get_by_text("Child of").get_by_role("link").click()
    act(page, "Resume")
    expect(page.get_by_text("Forked from").get_by_role("link")).to_have_attribute("title", run_id)
    act(page, "Cancel")
    expect(page.locator("#status")).to_contain_text("Cancelled")
    (asked,) = dev.client.get_run(run_id, node_id="ask").nodes
    assert asked.outputs == {"output": {"answers": {"<b>": "12", "n": 12}}}


def test_a_gate_is_asked_and_edited_and_a_custom_question_answered(dev, page):
    edited = gate(actions=["edit-accept", "ask"], artifactData={"id": LARGE, "cents": 100})
    custom = {"kind": "custom", "data": {"customKind": "colour", "payload": ["red", "blue"]}}
    nodes = [edited, {"id": "pick", "typeId": "core.interrupt", "config": custom}]
    dev.client.register({"id": "edited", "nodes": nodes})
    run_id = dev.client.start("edited").run_id
    page.goto(f"{dev.url}/runs/{run_id}")
    act(page, "Ask a question", justification="why so much?")
    expect(region(page, "Timeline")).to_contain_text("anonymous: why so much?")
    dialog = ask(page, "Edit and approve")
    confirm(dialog, artifact=dialog.locator("[name=artifact]").input_value().replace("100", "90"))
    expect(dialog).to_have_count(0)
    act(page, "Answer", value='"blue"')
    outputs = dev.client.result(run_id).outputs
    assert outputs["gate"]["editedArtifactData"] == {"id": LARGE, "cents": 90}
    assert outputs["pick"] == "blue"


def test_200_nodes_are_all_drawn_apart_and_in_view(dev, page):
    dev.client.register(pipeline("pipeline"))
    page.add_init_script(COUNT_LAYOUTS)
    page.goto(f"{dev.url}/runs/{dev.client.run('pipeline').run_id}")
    expect(node(page, "audit-07")).to_contain_text("Failed")
    sides = "all => all.map(one => one.getBoundingClientRect().toJSON())"
    (view,), boxes = (page.locator(each).evaluate_all(sides) for each in (".viewport", ".node"))

    def overlap(a, b):
        return all(
            a[low] < b[high] and b[low] < a[high] for low, high in (("left", "right"), ("top", "bottom"))
        )

    assert (len(boxes), page.evaluate("layouts")) == (200, 1)
    assert all(overlap(box, view) for box in boxes)
    assert not any(overlap(*pair) for pair in combinations(boxes, 2))

    for _ in range(3):
        page.get_by_role("button", name="Zoom in").click()
    node(page, "join-12").click()
    expect(region(page, "Node")).to_contain_text("Undo of join-12")
    expect(node(page, "notify-24")).not_to_be_in_viewport()
    page.get_by_role("button", name="Fit the whole graph").click()
    expect(node(page, "notify-24")).to_be_in_viewport()


def test_of_10000_nodes_a_part_is_drawn_and_any_can_be_reached(dev, page):
    dev.client.register(chain("long", 10_000))
    opened = page.goto(f"{dev.url}/runs/{dev.client.run('long').run_id}")
    assert len(opened.body()) < 200_000
    expect(region(page, "Graph")).to_contain_text("of 10,000 nodes nearest to step-0")
    page.get_by_role("link", name="Earlier events").click()
    expect(page.locator(f"#event-{20_002 - 2 * WINDOW}")).to_be_attached()
    page.get_by_role("link", name="Nodes", exact=True).click()
    page.get_by_label("Part of a node id").fill("7777")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="step-7777").click()
    expect(node(page, "step-7778")).to_be_in_viewport()


def test_the_theme_follows_the_system_until_one_is_chosen(dev, page):
    page.emulate_media(color_scheme="dark")
    page.goto(f"{dev.url}/sign-in")
    expect(page).to_have_url(f"{dev.url}/runs")
    expect(page.locator("header.top")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    expect(page.locator("header.top")).to_have_css("background-color", "rgb(255, 255, 255)")
