"""The commands that call an engine."""

import asyncio
import io
import shlex
from pathlib import Path

import nats
import pytest

from flowkeel.cli.remote import ConnectionOptions
from flowkeel.model.values import decode
from tests.cli.support import HOSTILE, NODES, SPELLED_OUT, external, gate, printed_command, step, write
from tests.support.certificates import issue_certificates
from tests.support.cluster import FLOWKEEL, Process
from tests.support.servers import free_port


def launch(remote, workflow_id, *nodes, options=()):
    assert remote("register", write(workflow_id, *nodes)).status == 0
    return remote("start", workflow_id, *options).out.strip()


def follow_advice(remote, outcome, beginning):
    return remote(*shlex.split(printed_command(outcome.out, beginning))[1:])


def test_register_then_look_at_the_workflow(remote):
    first = remote("register", write("shelf", step("a"), name="NO", description="x\u202ey"), "--json").json[
        "workflows"
    ][0]
    second = remote("register", write("shelf", step("a"), step("b"), name=HOSTILE))
    assert "Registered shelf" in second.out
    assert remote("workflows", "list").row("shelf").endswith(SPELLED_OUT)
    assert len(remote("workflows", "versions", "shelf", "--json").json["versions"]) == 2
    assert remote("workflows", "plan", "shelf").row("Terminals:") == "Terminals: a, b"
    latest = remote("workflows", "show", "shelf", "--json").json["version"]["digest"]
    for digest in (latest, first["digest"]):
        Path("again.yaml").write_text(remote("workflows", "show", "shelf", "--digest", digest).out)
        assert digest in remote("register", "again.yaml").out
    assert remote("workflows", "declare", NODES).out == "Declared 5 node types.\n"
    assert remote("workflows", "node-types").row("t.echo") == "t.echo value Give the value back."


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_register_shows_the_engines_issues_in_the_file(remote, options):
    outcome = remote("register", write("wrong", step("a", "t.ecoh")), *options)
    assert outcome.status == 2
    assert '"typeId": "t.ecoh"' in outcome.err
    assert "t.echo" in outcome.err
    assert remote("workflows", "show", "wrong").status == 2


def test_start_wait_and_find(remote):
    big = 123456789012345678901234567890
    echo = step("a", "t.echo", inputs={"value": "{{ inputs.n }}"})
    options = [
        "--input",
        f'{{"n": {big}}}',
        "--idempotency-key",
        "once",
        "--tag",
        "t-1",
        "--metadata",
        '{"m":1}',
    ]
    run_id = launch(remote, "echo", echo, options=options)
    repeat = remote("start", "echo", *options, "--wait", "--json")
    assert (repeat.status, repeat.json["run_id"], repeat.json["outputs"]) == (
        0,
        run_id,
        {"a": {"value": big}},
    )
    assert "idempotency_key_mismatch" in remote("start", "echo", "--idempotency-key", "once").err
    assert remote("start", "echo", "--wait").row("node:") == "1 node: 1 completed"

    assert str(big) in remote("runs", "result", run_id).out
    assert remote("runs", "show", run_id, "--node", "a").row("Outputs") == f'Outputs {{"value":{big}}}'
    assert remote("runs", "show", run_id, "--json").json["metadata"] == {"m": 1}
    assert remote("runs", "effects", run_id).row("a").split()[1:5] == ["a", "forward", "1", "completed"]

    def listed(*filters):
        return remote("runs", "list", "--workflow", "echo", "-q", *filters).out.split()

    assert listed("--tag", "t-1", "--status", "completed", "--since", "1h") == [run_id]
    assert listed("--before", "2020-01-01") == listed("--status", "failed") == []
    assert (len(listed("--limit", "1")), len(listed("--limit", "0"))) == (1, 2)


def test_show_explains_a_wait_and_prints_commands_that_end_it(remote):
    clarify = step("ask", "core.clarificationGate", config={"questions": [{"id": "q", "question": HOSTILE}]})
    run_id = launch(remote, "asks", gate(next="after"), step("after"), external(), clarify)
    shown = remote("runs", "show", run_id)
    assert "review" in shown.row("after").partition("pending")[2]
    assert SPELLED_OUT in shown.out
    assert remote("runs", "result", run_id, "--timeout", "10ms").status == 3
    assert remote(
        "runs", "list", "--workflow", "asks", "--attention", "waits-for-input", "-q"
    ).out.split() == [run_id]
    for command in ("approve", "signal", "resolve"):
        assert follow_advice(remote, shown, f"flowkeel runs {command}").status == 0
    assert remote("runs", "events", run_id, "--follow").out.splitlines()[-1].split()[2] == "run.completed"


def test_pause_resume_signal_and_reject(remote):
    run_id = launch(remote, "steered", gate())
    assert remote("runs", "pause", run_id).out == f"{run_id} is paused\n"
    assert remote("runs", "resume", run_id, "--json").json["status"] == "waiting-approval"
    signal = ("runs", "signal", run_id, "x", "--signal-id", "1", "--json")
    assert [remote(*signal).json["duplicate"] for _ in range(2)] == [False, True]
    assert remote("runs", "reject", run_id, "review", "--feedback", "too dear").status == 0
    ended = remote("runs", "result", run_id)
    assert ended.status == 1
    assert "approval_rejected" in ended.out


def test_cancel_many_reports_each(remote, client, monkeypatch):
    ended = launch(remote, "many", gate())
    assert remote("runs", "cancel", ended).status == 0
    live = [client.start("many").run_id for _ in range(3)]
    monkeypatch.setattr("sys.stdin", io.StringIO("\r\n".join([ended, "", *live])))
    outcome = remote("runs", "cancel", "-", "--reason", "tidying")
    assert outcome.status == 2
    assert "run_terminal" in outcome.row(ended)
    assert {client.result(run_id).status for run_id in live} == {"cancelled"}


def test_a_dead_letter_resumes_without_repeating_an_effect(remote, tmp_path):
    note = step("note", "t.note", inputs={"path": str(tmp_path / "notes")}, next="need")
    run_id = launch(remote, "dead", note, step("need", "t.needs_file", inputs={"path": str(tmp_path / "go")}))
    assert remote("runs", "result", run_id).status == 1
    assert run_id in remote("dead-letters", "list", "--workflow", "dead").out
    shown = remote("dead-letters", "show", run_id)
    assert str(tmp_path / "go") in shown.row("Inputs")

    Path("go").touch()
    fork_id = follow_advice(remote, shown, "flowkeel dead-letters resume").out.strip()
    assert remote("runs", "result", fork_id).status == 0
    assert remote("runs", "fork", run_id, "--mode", "replay", "--wait").status == 1
    assert len(Path("notes").read_text().splitlines()) == 1
    assert remote("dead-letters", "list", "--workflow", "dead").err == "No dead letters.\n"
    assert fork_id in remote("runs", "ancestry", run_id).out
    assert remote("runs", "ancestry", fork_id).row("Forked") == f"Forked from {run_id}"


def test_printed_events_are_those_on_the_bus(remote, nats_server):
    async def published(count):
        async with await nats.connect(nats_server.url) as connection:
            subscription = await connection.jetstream().subscribe(
                "flowkeel.default.bus.>", ordered_consumer=True
            )
            return [(await subscription.next_msg(30)).data for _ in range(count)]

    run_id = launch(remote, "bus", step("a", "t.echo", inputs={"value": [0.1, 10**30, "é"]}))
    printed = remote("runs", "events", run_id, "--follow", "--json").out.encode().splitlines()
    assert remote("events", "republish", "--since", "1h", "--json").json["events"] >= len(printed)
    assert asyncio.run(published(len(printed))) == printed
    later = remote("runs", "events", run_id, "--from-sequence", "2", "--json").out.splitlines()
    assert decode(later[0])["openwopseq"] == 2


def test_schedules(remote):
    trigger = {"id": "yearly", "type": "schedule", "config": {"cron": "0 0 29 2 *"}}
    remote("register", write("leap", step("a"), triggers=[trigger]))
    assert "paused" in remote("schedules", "pause", "leap", "yearly").row("leap")
    assert remote("schedules", "list", "--workflow", "leap", "--json").json["schedules"][0]["paused"]
    assert "-02-29T00:00:00Z" in remote("schedules", "resume", "leap", "yearly").row("leap")


def test_a_keys_life(cli, engine):
    at = ("--address", engine.address)
    admin = (*at, "--service-token", engine.token)
    made = cli("keys", "create", *admin, "--tenant", "acme", "--principal", "ops-2", "--scope", "read,run")
    mine = (*at, "--api-key", made.out.strip())
    assert cli("keys", "whoami", *mine, "--json").json == {
        "tenant": "acme",
        "principal": "ops-2",
        "scopes": ["read", "run"],
    }
    assert "error[forbidden]" in cli("keys", "list", *mine).err
    (key,) = cli("keys", "list", *admin, "--tenant", "acme", "--json").json["keys"]
    assert "REVOKED" in cli("keys", "revoke", key["key_id"], *admin).out
    assert "error[key_revoked]" in cli("runs", "list", *mine).err
    assert "error[unauthenticated]" in cli("runs", "list", *at).err
    assert cli("capabilities", *at).row("Authentication") == "Authentication required"


def test_printed_commands_reach_the_same_engine_and_hold_no_key(cli, monkeypatch):
    connection = ConnectionOptions(address="engine:1", api_key="secret", tls=True, tls_ca=Path("my ca.pem"))
    assert connection.command("runs") == "flowkeel runs --address engine:1 --tls --tls-ca 'my ca.pem'"
    monkeypatch.setenv("FLOWKEEL_ADDRESS", "engine:1")
    assert ConnectionOptions(address="engine:1").command("runs") == "flowkeel runs"
    assert ConnectionOptions().command("runs") == "flowkeel runs --address 127.0.0.1:7470"


def test_mutual_tls(cli, tmp_path):
    tls, address = issue_certificates(tmp_path), f"127.0.0.1:{free_port()}"
    identity = ["--tls-cert", tls.certificate, "--tls-key", tls.key]
    command = [*FLOWKEEL, "serve", "planner", "--listen", address, "--database", f"sqlite://{tmp_path}/a.db"]
    with Process("planner", [*command, *identity, "--tls-client-ca", tls.ca], tmp_path):
        outcome = cli("workflows", "list", "--address", address, "--tls-ca", tls.ca, *identity, "--json")
    assert outcome.json == {"workflows": []}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["start", "nowhere"], "nowhere"),
        (["runs", "show", "default/r0123456789abcdef0123"], "not_found"),
        (["runs", "show", "nonsense"], "validation_error"),
        (["runs", "show", "\udcff"], "UTF-8"),
        (["runs", "list", "--status", "done"], "expected one of pending"),
        (["runs", "list", "--since", "yesterday"], "--since: expected a time"),
        (["runs", "list", "--since", "999999999d"], "--since: expected a time"),
        (["runs", "list", "--tls-key", NODES], "together"),
        (["worker"], "expected a Python file"),
        (["worker", "missing.py"], "missing.py"),
    ],
)
def test_a_refusal_is_one_line(remote, arguments, cause):
    outcome = remote(*arguments)
    (line,) = outcome.err.splitlines()
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in line


def test_an_unreachable_address_is_one_line(cli):
    address = f"127.0.0.1:{free_port()}"
    outcome = cli("runs", "list", "--address", address)
    (line,) = outcome.err.splitlines()
    assert outcome.status == 2
    assert address in line
