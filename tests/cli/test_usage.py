"""An option or a variable is obeyed or refused."""

import shlex

import pytest
import typer

from flowkeel.cli.main import COMMANDS, app, load_command
from flowkeel.cli.option_checks import StrictCommand
from tests.cli.support import step, write

# Past the options, this is refused for its port, so no test here serves anything.
NO_PORT = "--listen 127.0.0.1:x"
SCHEDULER = f"serve scheduler --database sqlite://:memory: {NO_PORT}"


def test_every_command_is_strict():
    groups = [load_command(name) for name in COMMANDS]
    commands = [each for group in groups for each in getattr(group, "commands", {"": group}).values()]
    assert len(commands) > 50 and all(isinstance(each, StrictCommand) for each in commands)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("runs list --status failed --status=completed", "--status takes one value, and was given 2 times"),
        ("start a --input {} --input {}", "--input takes one value"),
        ("runs list --workflow ''", "--workflow: expected a value"),
        ("runs list --tag a --tag ''", "--tag: expected a value"),
        ("start a --idempotency-key ''", "--idempotency-key: expected a value"),
        ("runs list -q --json", "one of --json and --quiet"),
        ("workflows plan a --json --mermaid", "one of --json and --mermaid"),
        ("compensation approve default/a --entry 0 --terminate", "one of --entry and --terminate"),
        ("compensation reject default/a --entry 0 --interrupt i", "one of --entry and --interrupt"),
        (f"runs fork default/{'r' * 32} --mode resume --from-sequence 0", "a resume goes on from"),
        ("keys whoami --principal ops-2", "this API key acts only as ops-1"),
        (f"{SCHEDULER} --nats-token t", "--nats-token has no effect without --nats;"),
        (f"{SCHEDULER} --nats-replicas 3", "--nats-replicas has no effect without --nats;"),
        (f"{SCHEDULER} --metrics-ids 0", "--metrics-ids has no effect without --metrics"),
        (f"serve compensation {NO_PORT} --tls-server-name a", "no effect without --tls-cert"),
        (f"serve gateway {NO_PORT} --service-token t", "leave --service-token out"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(remote, line, said):
    outcome = remote(*shlex.split(line))
    assert outcome.status == 2 and said in outcome.err, outcome


def test_what_is_repeated_or_implied_harmlessly_is_taken(remote):
    assert remote("keys", "whoami", "--principal", "ops-1", "--json", "--json").json["principal"] == "ops-1"


def test_a_run_must_have_every_tag(remote):
    remote("register", write("tagged", step("a")))
    both, _, _ = (
        remote("start", "tagged", *[f"--tag={tag}" for tag in tags]).out for tags in ("xy", "x", "y")
    )
    assert remote("runs", "list", "-q", "--tag", "x", "--tag", "y").out == both


def test_a_misspelt_variable_is_refused_unless_its_option_is_given(remote, monkeypatch):
    monkeypatch.setenv("FLOWKEEL_WORKFLOW_", "a")
    outcome = remote("runs", "list")
    assert outcome.status == 2 and "did you mean FLOWKEEL_WORKFLOW?" in outcome.err
    assert remote("runs", "list", "--workflow", "a").status == 0


def test_a_variable_like_an_option_gets_a_warning(remote, monkeypatch):
    monkeypatch.setenv("FLOWKEEL_TOKEN", "hush")
    outcome = remote("keys", "whoami")
    assert outcome.status == 0 and "FLOWKEEL_SERVICE_TOKEN?" in outcome.err and "hush" not in outcome.err


def test_others_variables_are_left_alone(cli, monkeypatch):
    links = {"PORT": "tcp://127.0.0.1:1", "NATS_PORT": "tcp://127.0.0.1:1", "SERVICE_HOST": "127.0.0.1"}
    links |= {"SERVICE_PORT_GRPC": "1", "METRICS_PORT_1_TCP_ADDR": "127.0.0.1", "NATS_SERVICE_PORT": "1"}
    for name, value in (links | {"HTTP_SECRET_BANK": "s", "TLS": "1", "NODE": "a", "IMAGE": "i"}).items():
        monkeypatch.setenv(f"FLOWKEEL_{name}", value)
    command = load_command("dev")
    root = typer.main.get_command(app).make_context("flowkeel", ["dev"])
    assert command.make_context("dev", [], root).params["nats_port"] == 0
    assert cli("schema").err == ""


def test_an_empty_token_or_http_variable_counts(cli, monkeypatch):
    monkeypatch.setenv("FLOWKEEL_SERVICE_TOKEN", "")
    monkeypatch.setenv("FLOWKEEL_HTTP", "")
    given = load_command("dev").make_context("dev", []).params
    assert (given["service_token"], given["http"]) == ("", "")
