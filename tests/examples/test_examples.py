"""The examples in the sandbox, and each by the command in its README."""

import re
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.examples.conftest import EXAMPLES

ANSWER = "Order 1042 is at the depot in Lyon."


def customers():
    return len(list(Path(".flowkeel/customers").glob("*.json")))


@pytest.mark.parametrize(("name", "status"), [("agent", 3), ("import", 0), ("nightly", 0)])
def test_the_readmes_command(cli, name, status):
    shutil.copytree(EXAMPLES / name, ".", dirs_exist_ok=True)
    (command,) = re.findall(r"^flowkeel (.*)", Path("README.md").read_text(), re.MULTILINE)
    assert cli(*shlex.split(command)).status == status


def test_the_agent_streams_and_sends_only_what_was_accepted(flowkeel, example):
    example("agent")
    run = flowkeel.run("agent")
    assert " ".join(run.chunks) == f"Looking the order up. Tracking its parcel. {ANSWER}"
    assert [each.payload["data"]["artifactData"] for each in run.questions] == [ANSWER]
    assert not flowkeel.calls("send")
    assert run.approve().outputs["send"] == {"sent": ANSWER}


def test_an_agent_that_never_answers_runs_out_of_turns(flowkeel, example):
    example("agent")
    flowkeel.mock("think", {"tool": "find_parcel", "argument": "1042"})
    assert flowkeel.run("agent").error.code == "loop_limit_exceeded"
    assert len(flowkeel.calls("use_tool")) == 6


def test_an_import_puts_up_with_one_bad_row(flowkeel, example):
    example("import")
    rows = flowkeel.run("import").outputs["create"]
    assert [row and row.get("company") for row in rows] == ["Bakery", "Florist", None, "Library", "Pharmacy"]
    assert customers() == 4


def test_a_damaged_import_is_taken_back(flowkeel, example):
    example("import")
    run = flowkeel.run("import", {"file": "damaged.csv"})
    assert (run.status, run.undone, customers()) == ("failed", ["create", "create"], 0)


def test_the_books_close_once_a_night_as_the_clocks_go_forward(flowkeel, example):
    flowkeel.advance(datetime(2030, 3, 30, tzinfo=UTC))
    example("nightly")
    flowkeel.advance(days=3)
    times = [f"{call.at.astimezone(ZoneInfo('Europe/Berlin')):%d %H:%M}" for call in flowkeel.calls("total")]
    assert times == ["30 02:30", "31 03:00", "01 02:30"]
    assert flowkeel.runs()[-1].outputs["report"] == "The main ledger closed at 60.49."
