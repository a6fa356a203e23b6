"""Kept effects, findings and late undos, through the command line and a real engine."""

import shlex
import time
from pathlib import Path

import pytest

from tests.cli.support import printed_command, step, write
from tests.support.cluster import FLOWKEEL, Process

NODES = Path(__file__).with_name("payment_nodes.py")
BOOM = step("boom", "core.fail")


@pytest.fixture(scope="module", autouse=True)
def worker(engine, tmp_path_factory):
    command = [*FLOWKEEL, "worker", NODES, "--address", engine.address]
    folder = tmp_path_factory.mktemp("worker")
    with Process("worker", command, folder, {"FLOWKEEL_API_KEY": engine.key}, ready="serving"):
        yield


def charge(**fields):
    mapping = {"payment": "${nodes.charge.output.id}", "folder": str(Path.cwd())}
    return step(
        "charge", "pay.charge", compensation={"nodeTypeId": "pay.refund", "inputMapping": mapping}, **fields
    )


def start(remote, workflow_id, *nodes):
    assert remote("register", write(workflow_id, *nodes)).status == 0
    return remote("start", workflow_id).out.strip()


def test_what_was_kept_is_shown_and_cannot_be_requested(remote):
    run_id = start(remote, "kept", charge(next="keep"), step("keep", "core.commit", next="boom"), BOOM)
    remote("runs", "result", run_id)

    shown = remote("runs", "show", run_id)
    assert "1 effect kept" in shown.out
    assert shown.row("Kept") == "Kept for good: charge (1)"
    assert remote("compensation", "show", run_id, "--json").json["kept"] == [
        {"node_id": "charge", "count": 1}
    ]
    assert "kept for good" in remote("compensation", "request", run_id).err
    assert not Path("asked").exists()


def lost_charge(remote):
    ship = step("ship", "t.echo", inputs={"value": "{{ run.outputs.charge.id }}"})
    run_id = start(remote, "lost", charge(inputs={"answers": False}, next="ship"), ship)
    shown = remote("compensation", "show", run_id, "--wait")
    assert (shown.status, "The effect of charge may or may not have happened" in shown.out) == (3, True)
    return run_id, shown


def test_the_printed_confirm_command_has_the_payment_refunded(remote):
    _, shown = lost_charge(remote)
    words = shlex.split(printed_command(shown.out, "flowkeel compensation confirm"))[1:-1]
    assert "inputMapping.payment" in remote(*words, "{}").err

    confirmed = remote(*words, '{"id": "pay_9"}', "--wait")

    assert (confirmed.status, Path("asked").read_text()) == (0, "pay_9")
    assert "Undo completed: 1 undone" in confirmed.out


def test_a_held_confirmation_lets_the_run_go_on(remote, client):
    run_id, _ = lost_charge(remote)
    held = remote("compensation", "confirm", run_id, "--outputs", '{"id": "pay_9"}', "--hold")
    fork_id = remote(*shlex.split(printed_command(held.out, "flowkeel dead-letters resume"))[1:]).out.strip()
    assert client.result(fork_id).outputs == {"ship": {"value": "pay_9"}}
    assert not Path("asked").exists()


def test_a_dismissal_is_audited_and_leaves_nothing_owed(remote):
    run_id, _ = lost_charge(remote)
    dismissed = remote("compensation", "dismiss", run_id, "--justification", "no such payment")
    assert "1 dismissed" in dismissed.out
    assert remote("compensation", "audit", run_id).row("compensation.dismiss").endswith("no such payment")
    assert run_id not in remote("compensation", "list").out


def test_a_refund_that_outlives_a_terminate_is_unknown_and_then_recorded(remote):
    Path("slow").touch()
    run_id = start(remote, "slow", charge(next="boom"), BOOM)
    while not Path("asked").exists():
        time.sleep(0.01)

    assert (
        "The undo of charge may or may not have happened" in remote("compensation", "terminate", run_id).out
    )
    assert "may have been undone" in remote("runs", "show", run_id).out
    assert "manual" in remote("compensation", "list").row(run_id)

    Path("slow").unlink()
    assert "Undo completed: 1 undone" in remote("compensation", "show", run_id, "--wait").out


def test_the_engine_says_that_it_supports_compensation(client):
    assert client.get_capabilities().capabilities["compensation"]["supported"] is True
