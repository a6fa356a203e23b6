"""Users' text stays text, and output stays the size of a screen."""

import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from flowkeel.cli import terminal
from flowkeel.cli.views.progress import Progress
from flowkeel.sdk import Event
from tests.cli.support import HOSTILE


def text_of(lines):
    return ["".join(segment.text for segment in terminal.segments(line)) for line in lines]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(st.characters(max_codepoint=0x2FFF)), min_size=1, max_size=4))
def test_a_row_holds_no_control_character(cells):
    (line,) = text_of(terminal.columns([cells]))
    assert not any(ord(each) < 0x20 or 0x7F <= ord(each) <= 0x9F for each in line)
    assert len(line.splitlines()) <= 1


def test_a_printed_command_gives_a_shell_its_words_back():
    words = ["a b", "it's", "$HOME", "`id`", "*", "", "é", HOSTILE]
    command = terminal.shell("printf", "%s\\0", *words)
    printed = subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout
    assert printed.decode().split("\0")[:-1] == words
    assert terminal.visible(command) == command


def test_columns_line_up_by_width_on_the_screen_and_drop_empty_ones():
    lines = terminal.columns([["界界", "", "x"], ["a", "", "y"]], ("id", "unused", "v"))
    assert text_of(lines) == ["ID    V", "界界  x", "a     y"]


def test_the_live_view_of_ten_thousand_nodes_fits_a_screen():
    progress = Progress("wide", [f"n{number}" for number in range(10_000)])
    changes = [("node.started", number) for number in range(9000)]
    changes += [("node.completed", number) for number in range(5000)] + [("node.failed", 8000)]
    for kind, number in changes:
        progress.apply(Event("", "", 0, kind, f"n{number}", 0, {"error": {"code": "bad", "message": "why"}}))
    screen = text_of(progress.screen(24, 0))
    assert len(screen) < 24
    assert screen[1].split() == ["✗", "n8000", "failed", "bad:", "why"]
    assert screen[2].split()[1:] == ["n5000", "running"]
    assert screen[-1].endswith("5,000 completed, 1 failed, 3,999 running, 1,000 pending")
