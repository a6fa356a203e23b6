"""Keys, scopes and forged forms, against an engine with authentication on and two gateways."""

import secrets

import pytest
from playwright.sync_api import expect

from flowkeel.sdk import BlockingClient, FlowkeelError
from tests.console.support import PAYOUT, SCOPES, act, ask, confirm, flowkeel_dev, gate, run_when
from tests.support.cluster import FLOWKEEL, Process
from tests.support.servers import free_port

TOKEN = secrets.token_hex(24)


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with flowkeel_dev(tmp_path_factory.mktemp("dev"), TOKEN) as process:
        process.client.register(PAYOUT)
        yield process


@pytest.fixture
def waiting(dev):
    run_id = dev.client.start("payout", {"supplier": "a"}).run_id
    return run_when(dev.client, run_id, lambda run: run.interrupts)


def sign_in(page, dev, url, scopes=SCOPES, tenant="default"):
    made = dev.client.create_key(tenant, "ops-1", scopes)
    page.goto(url)
    confirm(page, key=made.secret)
    expect(page.locator(".who")).to_contain_text(f"ops-1 · {tenant}")
    return made


def post(page, url, headers=None, **fields):
    fields.setdefault("form_token", page.locator("[name=form_token]").first.input_value())
    return page.request.post(url, form=fields, headers=headers, max_redirects=0)


def test_a_session_opens_the_page_asked_for_and_holds_on_another_replica(dev, page, waiting, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    command = [*FLOWKEEL, "serve", "gateway", "--listen", address, "--scheduler", dev.address]
    path = f"/runs/{waiting.run_id}?node=review"
    with Process("gateway", command, tmp_path) as replica:
        page.goto(dev.url + path)
        confirm(page, key="not-a-key")
        expect(page.get_by_role("alert")).to_contain_text("unauthenticated")
        made = sign_in(page, dev, dev.url + path)
        expect(page).to_have_url(dev.url + path)
        assert made.secret not in page.content() + page.evaluate("document.cookie")

        page.goto(f"http://{address}/console{path}")
        act(page, "Approve")
        expect(page.locator("#status")).to_contain_text("Completed")
        assert [each.principal for each in dev.client.list_audit(waiting.run_id)] == ["ops-1"]
        replica.kill()
        expect(page.get_by_role("status")).to_contain_text("cannot be updated")

    page.goto(dev.url + path)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("API key")).to_be_visible()
    assert "/sign-in" in page.goto(dev.url + path).url


def test_the_browser_keeps_neither_a_key_nor_anything_that_outlasts_its_session(dev, page):
    made = sign_in(page, dev, f"{dev.url}/runs")
    (session,) = (each["value"] for each in page.context.cookies() if each["name"] == "flowkeel_session")
    assert made.secret[-64:] not in session
    for key in (session, TOKEN, dev.client.create_key("default", "worker-1", ["worker"]).secret):
        assert post(page, f"{dev.url}/sign-in", key=key).status == 403
    with (
        BlockingClient(dev.address, api_key=session) as client,
        pytest.raises(FlowkeelError, match="session"),
    ):
        client.start("payout", {"supplier": "a"})


def test_revoking_the_key_ends_an_open_page(dev, page):
    made = sign_in(page, dev, f"{dev.url}/runs")
    dev.client.revoke_key(made.key.key_id)
    expect(page.get_by_label("API key")).to_be_visible()


def test_a_second_approver_approves_only_the_edit_on_show(dev, page):
    twice = gate(requiredApprovals=2, actions=["accept", "edit-accept"], artifactData={"cents": 100})
    dev.client.register({"id": "twice", "nodes": [twice]})
    run_id = dev.client.start("twice").run_id
    sign_in(page, dev, f"{dev.url}/runs/{run_id}")
    dialog = ask(page, "Approve")
    dev.client.resolve(run_id, {"action": "edit-accept", "editedArtifactData": {"cents": 999}})
    confirm(dialog)
    expect(dialog.get_by_role("alert")).to_contain_text("version_conflict")
    page.keyboard.press("Escape")
    expect(page.locator(".question")).to_contain_text("edited and approved by service")
    dialog = ask(page, "Approve")
    expect(dialog).to_contain_text('"cents": 999')
    confirm(dialog)
    assert dev.client.result(run_id).outputs["gate"]["editedArtifactData"] == {"cents": 999}


def test_a_question_sent_twice_is_asked_once(dev, page):
    dev.client.register({"id": "asked", "nodes": [gate(actions=["accept", "ask"])]})
    run = run_when(dev.client, dev.client.start("asked").run_id, lambda run: run.interrupts)
    url, fields = f"{dev.url}/runs/{run.run_id}", {"interrupt": run.interrupts[0].interrupt_id}
    sign_in(page, dev, url)
    for _ in range(2):
        post(page, f"{url}/vote", action="ask", justification="why?", request_id="once", **fields)
    assert [each.action for each in dev.client.list_audit(run.run_id)] == ["approval.ask"]


def test_a_key_has_only_its_scopes(dev, page, waiting):
    url = f"{dev.url}/runs/{waiting.run_id}"
    sign_in(page, dev, url, ["read"])
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    vote = post(page, f"{url}/vote", action="accept", interrupt=waiting.interrupts[0].interrupt_id)
    assert (vote.status, post(page, f"{url}/cancel").status) == (403, 403)
    assert "cannot read the audit trail" in page.request.get(f"{url}/audit").text()
    assert dev.client.get_run(waiting.run_id).status == "waiting-approval"


def test_a_key_sees_only_its_tenant(dev, page, waiting):
    sign_in(page, dev, f"{dev.url}/runs", tenant="other")
    for path, words in (("runs", "No runs"), ("attention", "Nothing needs"), ("workflows", "No workflows")):
        assert words in page.request.get(f"{dev.url}/{path}").text()
    assert page.request.get(f"{dev.url}/runs/{waiting.run_id}").status == 403


def test_a_form_that_the_console_did_not_serve_is_refused(dev, page, waiting):
    url = f"{dev.url}/runs/{waiting.run_id}"
    sign_in(page, dev, url)
    for token in ("", "0" * 32, "é"):
        assert post(page, f"{url}/cancel", form_token=token).status == 403
    assert post(page, f"{url}/cancel", {"origin": "http://127.0.0.1:1"}).status == 403
    assert page.request.get(f"{url}/cancel").status == 404
    assert dev.client.get_run(waiting.run_id).status == "waiting-approval"
    assert post(page, f"{url}/cancel").status == 204


def test_sign_in_leads_only_into_the_console_and_guards_its_cookie(dev, page):
    key = dev.client.create_key("default", "ops-1", SCOPES).secret
    policy = page.goto(f"{dev.url}/sign-in").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    behind_tls = {"x-forwarded-proto": "https"}
    answer = post(page, f"{dev.url}/sign-in", behind_tls, key=key, next="//elsewhere.example/console/")
    assert answer.headers["location"] == "/console/runs"
    assert {"HttpOnly", "Secure", "SameSite=lax"} <= set(answer.headers["set-cookie"].split("; "))


def test_a_start_form_sent_twice_makes_one_run_and_bad_requests_are_named(dev, page, waiting):
    made = sign_in(page, dev, f"{dev.url}/runs")
    fields = {"request_id": "once", "text:supplier": "a", "tags": "twice"}
    answers = [post(page, f"{dev.url}/workflows/payout/start", **fields) for _ in range(2)]
    with BlockingClient(dev.address, api_key=made.secret) as client:
        (run,) = client.list_runs(tag="twice").items
    assert {each.headers["location"] for each in answers} == {f"/console/runs/{run.run_id}"}

    run_url = f"{dev.url}/runs/{waiting.run_id}"
    for url in (
        *(f"{run_url}?before={'9' * 5000}", f"{run_url}/nodes?from=-1", f"{dev.url}/runs?page=x"),
        *(f"{dev.url}/runs?tag=%00", f"{dev.url}/attention?kind=x", f"{dev.url}/workflows/%00"),
        *(f"{dev.url}/runs/default/%00", f"{dev.url}/workflows/payout/versions/x", f"{dev.url}/nothing"),
    ):
        answer = page.request.get(url)
        assert answer.status in (400, 404) and 'id="refusal"' in answer.text(), url
    assert post(page, f"{run_url}/vote", action="accept").status == 400
    assert post(page, f"{run_url}/skip", ordinal="one").status == 400
