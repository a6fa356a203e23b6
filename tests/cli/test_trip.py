"""The trip example, and the runbook that uses it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.cli.support import ROOT, TRIP, books, printed_command

RUN = ("run", TRIP / "trip.yaml", "--nodes", TRIP / "nodes.py")
BOOKS = Path(".flowkeel/trip-books")
RESERVED = ["reserve airline", "reserve car-hire", "reserve hotel"]
RELEASED = ["release airline", "release car-hire", "release hotel"]

# Each `flowkeel` in the page is passed to the test, which saves starting an interpreter for it.
RELAY = """
set -euo pipefail
flowkeel() {
  { printf '%s\\0' "$@"; echo; } > request
  local status; read -r status < reply
  cat output; return "$status"
}
trap 'echo > request' EXIT
"""


def test_a_trip_is_booked(cli):
    assert cli(*RUN).status == 0
    assert books(BOOKS) == ["charge", "email", *RESERVED, "tickets"]


def test_a_declined_card_releases_the_reservations(cli):
    outcome = cli(*RUN, "--input", '{"nights": 30}')
    assert outcome.status == 1
    assert outcome.row("Undo").startswith("✓ Undo completed: 3 undone")
    assert books(BOOKS) == [*RELEASED, *RESERVED]
    assert not Path(".flowkeel/runs").exists()


def test_a_refund_waits_for_approval(cli):
    outcome = cli(*RUN, "--input", '{"passport_valid": false}')
    assert outcome.status == 3
    assert "The undo waits for approval: Undo charge" in outcome.err
    assert books(BOOKS) == ["charge", "email", *RESERVED]


def test_the_database_is_kept_while_an_undo_is_owed(cli):
    BOOKS.mkdir(parents=True)
    (BOOKS / "hotel.down").touch()
    outcome = cli(*RUN, "--input", '{"nights": 30}')
    (database,) = Path(".flowkeel/runs").glob("*.db")
    assert outcome.status == 1
    assert "held retries-exhausted; 3 attempts; supplier_down" in outcome.row("held")
    assert f"--database sqlite://{database.resolve()} " in printed_command(outcome.err, "flowkeel dev")


def test_a_rejected_refund_is_held(remote):
    remote("register", TRIP / "trip.yaml")
    run_id = remote("start", "trip", "--input", '{"passport_valid": false}').out.strip()
    assert remote("compensation", "show", run_id, "--wait").status == 3
    outcome = remote("compensation", "reject", run_id, "--wait")
    assert outcome.status == 3
    assert "charge trip.refund held approval-denied" in outcome.row("held")
    assert "version_conflict" in remote("compensation", "retry", run_id, "--plan-version", "7").err
    assert "refused" in remote("compensation", "audit", run_id).row("compensation.retry")


def run_script(script, cli):
    """Returns what each of its commands printed."""
    outcomes = []
    os.mkfifo("request")
    os.mkfifo("reply")
    with subprocess.Popen(["bash", "-c", RELAY + script], stdout=subprocess.DEVNULL) as shell:
        while arguments := Path("request").read_text().split("\0")[:-1]:
            outcome = cli(*arguments)
            outcomes.append((arguments, outcome))
            Path("output").write_text(outcome.out)
            Path("reply").write_text(f"{outcome.status}\n")
    assert shell.returncode == 0, outcomes[-1]
    return outcomes


def test_the_runbook(remote, client, engine):
    shutil.rmtree(engine.folder / BOOKS, ignore_errors=True)
    (engine.folder / ".flowkeel").mkdir(exist_ok=True)
    Path(".flowkeel").symlink_to(engine.folder / ".flowkeel")
    shutil.copy(TRIP / "trip.yaml", ".")
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "runbook.md").read_text(), re.DOTALL))
    outcomes = run_script(script, remote)

    stuck, other = (outcome.out.strip() for arguments, outcome in outcomes if arguments[0] == "start")
    before, after = (
        outcome.out for arguments, outcome in outcomes if arguments[:2] == ["compensation", "list"]
    )
    assert "flowkeel compensation" not in outcomes[-1][1].out  # a closed plan offers nothing
    assert stuck in before
    assert stuck not in after
    undone = ["letter car-hire", "refund", "release airline", "release hotel"]
    assert books(BOOKS) == sorted([*2 * ["charge", "email", *RESERVED], "tickets", *undone])
    assert [entry.action for entry in client.list_audit(stuck)] == [
        f"compensation.{action}" for action in ("approve", "retry", "substitute", "skip")
    ]
    assert {entry.state for entry in client.get_compensation(other).entries} == {"terminated", "irreversible"}
