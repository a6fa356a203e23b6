"""`flowkeel run`, in this process and with no terminal."""

import shlex
from pathlib import Path

import pytest
from cloudevents.core.formats.json import JSONFormat

from flowkeel.engine.lifecycle import ending
from flowkeel.model.values import decode
from tests.cli.support import HOSTILE, NODES, SPELLED_OUT, external, gate, printed_command, step, write

BIG = "[123456789012345678901234567890,0.12345678901234567890123]"


def kept():
    return list(Path(".flowkeel/runs").glob("*.db"))


def test_a_completed_run_is_summarised_and_leaves_nothing(cli):
    choice = {"expression": "true", "branches": [{"when": True, "target": "yes"}], "default": "no"}
    echo = step("yes", "t.echo", inputs={"value": "{{ inputs.n }}"})
    file = write("a", step("pick", "core.conditional", config=choice), echo, step("no"))
    Path("inputs").write_text(f'\ufeff{{"n": {BIG}}}\r\n')
    outcome = cli("run", file, "--nodes", NODES, "--input", "@inputs")
    assert (outcome.status, outcome.err) == (0, "")
    assert "● yes   running\n" in outcome.out
    assert "pick" in outcome.row("no").partition("skipped")[2]
    assert outcome.row("nodes:") == "3 nodes: 2 completed, 1 skipped"
    assert outcome.row("Outputs:") == f'Outputs: {{"yes":{{"value":{BIG}}}}}'
    assert not Path(".flowkeel").exists()


def test_a_run_that_is_set_aside_is_kept_and_not_waited_for(cli, monkeypatch):
    monkeypatch.setattr(ending, "finish", lambda step: 1 / 0)
    outcome = cli("run", write("a", step("echo", "t.echo")), "--nodes", NODES)
    assert (outcome.status, len(kept())) == (3, 1)
    assert "a run is set aside" in outcome.err


def test_json_is_only_the_runs_cloud_events(cli):
    child = write("child", step("echo", "t.echo"))
    call = step("call", "core.subWorkflow", config={"workflowId": "child"}, next="echo")
    file = write("a", call, step("echo", "t.echo", inputs={"value": "{{ inputs.text }}"}))
    inputs = '{"text": "\\u001b[2J\\u009b\\u2028"}'
    outcome = cli("run", file, child, "--nodes", NODES, "--json", "--input", inputs)
    events = [JSONFormat().read(None, line.encode()) for line in outcome.out.splitlines()]
    assert outcome.status == 0
    assert outcome.out.isascii()
    assert [event.get_extension("openwopseq") for event in events] == list(range(len(events)))
    assert events[-1].get_type() == "dev.openwop.event.run.completed"
    assert events[-1].get_data()["payload"]["outputs"] == {"echo": {"value": decode(inputs)["text"]}}
    assert "a node's own print" in outcome.err


def test_a_failure_is_shown_as_text_whatever_it_holds(cli):
    file = write("a", step("bad", "t.refuse", inputs={"message": HOSTILE}, next="later"), step("later"))
    outcome = cli("run", file, "--nodes", NODES)
    assert outcome.status == 1
    assert outcome.out.splitlines()[-1] == f"Failed at bad: refused: {SPELLED_OUT}"
    assert all(line.isprintable() for line in outcome.out.split("\n"))
    assert outcome.row("later").startswith("- later skipped")
    assert not kept()


def test_a_childs_gate_leaves_the_run_waiting_once_the_rest_is_done(cli):
    child = write("child", gate(), external())
    pause = step("pause", "core.delay", config={"delayMs": 500})
    file = write("a", step("call", "core.subWorkflow", config={"workflowId": "child"}), pause)
    first = cli("run", file, child)
    assert first.status == 3
    assert first.row("pause").startswith("✓ pause completed")
    assert "review waits for approval: Go ahead?" in first.err
    assert shlex.split(printed_command(first.err, "flowkeel runs signal"))[-1] == '{"order":"it\'s 1"}'

    again = cli(*shlex.split(printed_command(first.err, "flowkeel run "))[1:])
    assert again.status == 3
    assert again.err == first.err
    assert len(kept()) == 1


def test_a_schedule_starts_no_other_run(cli):
    trigger = {"id": "often", "type": "schedule", "config": {"cron": "* * * * * *"}}
    pause = step("pause", "core.delay", config={"delayMs": 1200})
    file = write("a", step("note", "t.note", inputs={"path": "notes"}), pause, triggers=[trigger])
    assert cli("run", file, "--nodes", NODES).status == 0
    assert len(Path("notes").read_text().splitlines()) == 1


def test_a_gate_that_soon_times_out_is_waited_out(cli):
    outcome = cli("run", write("a", gate(timeoutMs=500)))
    assert outcome.status == 1
    assert "approval_rejected" in outcome.row("Failed")


@pytest.mark.parametrize(("size", "options"), [(5_000, []), (300_000, ["--json"])])
def test_outputs_too_long_to_print_outlive_the_database(cli, size, options):
    outcome = cli("run", write("a", step("a", "core.identity", inputs={"text": "x" * size})), *options)
    assert len(outcome.out) < 5_000
    assert decode(Path(outcome.err.split()[-1]).read_text()) == {"a": {"text": "x" * size}}
    assert not kept()


def test_a_large_run_prints_little(cli):
    chain = [step(f"n{number}", next=f"n{number + 1}") for number in range(1000)]
    chain[600] = step("n600", "core.fail", next="n601")
    outcome = cli("run", write("a", *chain, step("n1000")))
    assert outcome.status == 1
    assert len(outcome.out.splitlines()) < 35
    assert outcome.row("nodes:").startswith("1,001 nodes: 600 completed, 1 failed, 400 skipped")


@pytest.mark.parametrize(
    ("node", "options", "cause"),
    [
        (step("a"), ["--input", "{"], "--input: expected JSON"),
        (step("a"), ["--input", "[1]"], "--input: expected a JSON object"),
        (step("a"), ["--input", '{"other": 1}'], "other"),
        (step("a"), ["--input", '{"n": "\udcff"}'], "UTF-8"),
        (step("a", "t.echo"), [], "--nodes"),
        (step("a", "core.http", inputs={"url": "http://127.0.0.1/"}), [], "--http-allow"),
        (step("a", next="b"), [], "a.json:"),
    ],
)
def test_a_refused_run_says_why_and_leaves_nothing(cli, node, options, cause):
    outcome = cli("run", write("a", node, variables=[{"name": "n"}]), *options)
    assert (outcome.status, outcome.out) == (2, "")
    assert cause in outcome.err
    assert not Path(".flowkeel").exists()


def test_resume_never_deletes_a_file_that_it_did_not_make(cli):
    Path("other.db").touch()
    outcome = cli("run", "--resume", "other.db")
    assert outcome.status == 2
    assert "found no such run" in outcome.err
    assert Path("other.db").exists()
