"""Help, validate, plan and schema, which need no engine."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest
from typer.core import TyperGroup, TyperOption

from flowkeel.cli.main import COMMANDS, load_command
from tests.cli.support import HOSTILE, NODES, ROOT, TRIP, step, write

MISSPELT = """\
id: order
nodes:
  - id: reserve
    typeId: core.noop
    next: chrage
  - id: charge
    typeId: core.noop
"""


def every_command():
    for name in COMMANDS:
        command = load_command(name)
        if isinstance(command, TyperGroup):
            yield from ((f"{name} {child}", each) for child, each in command.commands.items())
        else:
            yield name, command


def test_every_command_has_help_and_documentation_and_each_option_its_variable(cli):
    manual = (ROOT / "docs" / "cli.md").read_text()
    for name, command in every_command():
        assert command.help, name
        assert f"`{name}" in manual or name.startswith("serve "), name
        for option in (each for each in command.params if isinstance(each, TyperOption)):
            assert option.envvar == "FLOWKEEL_" + option.opts[0][2:].upper().replace("-", "_")
    assert all(f"\n  {name} " in cli("--help").out for name in COMMANDS)


def test_help_and_validate_load_nothing_heavy(cli):
    script = f"""
import sys
from flowkeel.cli.main import main
for arguments in (["--help"], ["validate", {str(write("a", step("a")))!r}]):
    try:
        main(arguments)
    except SystemExit as ended:
        assert ended.code == 0
print("loaded:", *sorted(sys.modules.keys() & {{"grpc", "asyncpg", "nats", "structlog"}}))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "loaded:"


def test_a_misspelt_command_gets_a_suggestion(cli):
    outcome = cli("validat")
    assert outcome.status == 2
    assert "Did you mean 'validate'?" in outcome.err


@pytest.mark.parametrize("text", [MISSPELT, "\ufeff" + MISSPELT.replace("\n", "\r\n")])
def test_an_issue_is_shown_as_a_compiler_would(cli, text):
    Path("order.yaml").write_bytes(text.encode())
    outcome = cli("validate", "order.yaml")
    lines = outcome.err.splitlines()
    assert (outcome.status, outcome.out) == (2, "")
    assert lines[0].startswith("error[unknown_edge_target]: ")
    assert lines[1:4] == [
        " --> order.yaml:5:11 at nodes[0].next",
        "5 |     next: chrage",
        "  |           ^^^^^^",
    ]
    assert re.fullmatch(r"  = help: did you mean .?charge.?\?", lines[4])
    assert lines[-1] == "Refused: 1 issue."


def test_issues_as_json(cli):
    Path("order.yaml").write_text(MISSPELT)
    outcome = cli("validate", "order.yaml", "--json")
    (issue,) = outcome.json["issues"]
    assert outcome.status == 2
    assert (issue["kind"], issue["path"], issue["line"]) == ("unknown_edge_target", "nodes[0].next", 5)
    assert cli("validate", write("fine", step("a")), "--json").json["issues"] == []


def test_the_caret_stays_under_its_token_on_a_long_line_of_wide_text(cli):
    name = "界" * 200
    Path("a.json").write_text(
        f'{{"id":"a","name":"{name}","nodes":[{{"id":"a","typeId":"core.noop","next":"b"}}]}}'
    )
    source, carets = cli("validate", "a.json").err.splitlines()[2:4]
    assert len(source) < 120
    assert carets.index("^^^") == source.index('"b"') + source.count("界")


def test_checks_that_need_declarations_are_deferred_or_made(cli):
    file = write("a", step("a", "t.echo", inputs={"valeu": 1}))
    without, given = cli("validate", file), cli("validate", file, "--nodes", NODES)
    assert without.status == 0
    assert "t.echo" in without.out.partition("Deferred")[2]
    assert given.status == 2
    assert "error[unknown_parameter]" in given.err


@pytest.mark.parametrize("command", ["validate", "plan", "run"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"id: \xff", "expected UTF-8"), (b" " * 9_000_000, "definition_bytes")],
    ids=["missing", "not-utf8", "too-large"],
)
def test_an_unreadable_file_gets_one_line(cli, command, content, cause):
    if content is not None:
        Path("a.yaml").write_bytes(content)
    outcome = cli(command, "a.yaml")
    (line,) = outcome.err.splitlines()
    assert outcome.status == 2
    assert "a.yaml" in line
    assert cause in line


def test_a_broken_file_of_nodes_is_named_with_its_line(cli):
    Path("broken.py").write_text("x = 1\n1 / 0\n")
    outcome = cli("validate", write("a", step("a")), "--nodes", "broken.py")
    assert outcome.status == 2
    assert outcome.err == "error[validation_error]: broken.py:2: ZeroDivisionError: division by zero\n"


def test_the_plan_as_text_and_json(cli):
    text, plan = cli("plan", TRIP / "trip.yaml"), cli("plan", TRIP / "trip.yaml", "--json").json
    assert plan["order"] == ["reserve", "flight", "hotel", "car", "charge", "confirm", "tickets"]
    assert plan["terminals"] == ["tickets"]
    assert text.row("trip.charge") == "5 charge trip.charge flight, hotel, car trip.refund, with approval"
    assert text.row("trip.issue_tickets") == "7 tickets trip.issue_tickets confirm, flight (read)"


def test_json_is_utf8_whatever_the_locale(cli, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr("sys.stdout", output)
    cli("plan", write("a", step("a", name="Zoë 界")), "--json")
    assert json.loads(output.buffer.getvalue())["nodes"][0]["name"] == "Zoë 界"


def test_users_text_cannot_change_a_mermaid_chart(cli):
    attack = '"]; click n0 href "x" %%{init}%% <b> `' + HOSTILE
    choice = {"expression": "1", "branches": [{"when": attack, "target": "end"}]}
    file = write("a", step("subgraph", "core.conditional", config=choice), step("end"))
    heading, *rest = cli("plan", file, "--mermaid").out.splitlines()
    label = r'"(?:[A-Za-z0-9 .,_-]|#\d+;|<br>)*"'
    assert heading == "flowchart TD"
    assert [re.sub(label, "L", line) for line in rest] == ["  n0{L}", "  n1[L]", "  n0 -->|L| n1"]


def test_the_schema_tells_good_definitions_from_bad(cli):
    validator = jsonschema_rs.validator_for(cli("schema").json, offline=True)
    assert validator.is_valid({"id": "a", "nodes": [step("a")]})
    assert not validator.is_valid({"id": "a", "nodes": [step("a", nxt="b")]})
