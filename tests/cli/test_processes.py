"""What only a real process shows: a terminal, signals and pipes."""

import os
import pty
import shlex
import signal
import subprocess
import termios
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.cli.support import NODES, gate, printed_command, step, write
from tests.support.cluster import FLOWKEEL, Process, clean_environment

SLOW_NODES = """
from pathlib import Path
from time import sleep
from flowkeel.sdk import node

@node("t.drained")
def drained(path: str) -> None:
    print("working", flush=True)
    while not Path(path).exists():
        sleep(0.01)
"""


@contextmanager
def started(*arguments, **streams):
    streams = streams or {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = clean_environment(TERM="xterm")
    with subprocess.Popen([*FLOWKEEL, *arguments], env=environment, text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(stream, text):
    assert any(text in line for line in stream)


def test_a_terminal_gets_the_live_view_and_is_asked_at_each_gate(cli):
    questions = [{"id": "size", "question": "How many", "schema": {"type": "integer"}}]
    clarify = step("ask", "core.clarificationGate", config={"questions": questions})
    pause = step("pause", "core.delay", config={"delayMs": 300}, next="review")
    file = write("a", pause, gate(next="ask", approversList=["ops-1"]), clarify)
    dialogue = [("Who answers> ", "ops-2"), ("accept / reject> ", "y")]  # refused, so it asks again
    dialogue += [("Who answers> ", "ops-1"), ("accept / reject> ", "a"), ("How many (integer)> ", "7")]
    keyboard, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    seen = b""
    with started("run", file, stdin=terminal, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        for prompt, answer in dialogue:
            while not seen.endswith(prompt.encode()):
                seen += os.read(keyboard, 65536)
            os.write(keyboard, f"{answer}\n".encode())
            seen += os.read(keyboard, 65536)
        with suppress(OSError):  # how a terminal says that its last user has gone
            while data := os.read(keyboard, 65536):
                seen += data
        assert process.wait() == 0
    os.close(keyboard)
    screen = seen.decode()
    assert "pending" in screen
    assert "error[forbidden]" in screen
    assert '{"answers":{"size":7}}' in screen
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")  # the cursor is given back


def test_ctrl_c_loses_nothing_and_repeats_nothing(cli, tmp_path):
    nodes = tmp_path / "my nodes' file.py"
    nodes.write_text(NODES.read_text())
    first = step("first", "t.note", inputs={"path": "notes"}, next="slow")
    file = write("a", first, step("slow", "t.await_file", inputs={"path": "go"}))
    with started("run", file, "--nodes", nodes) as process:  # its thread is still in `slow` when it exits
        read_until(process.stdout, "awaiting the file")
        process.send_signal(signal.SIGINT)
        read_until(process.stderr, "Ctrl-C again")
        process.send_signal(signal.SIGINT)
        advice = process.stderr.read()
        assert process.wait() == 3
    assert "Traceback" not in advice
    carry_on = shlex.split(printed_command(advice, "flowkeel run "))[1:]

    without_nodes = cli(*carry_on[:3])
    assert without_nodes.status == 2
    assert "--nodes" in without_nodes.err

    Path("go").touch()
    assert cli(*carry_on).status == 0
    assert len(Path("notes").read_text().splitlines()) == 1
    assert not Path(".flowkeel").exists()


def test_a_closed_pipe_is_quiet_and_does_not_stop_the_run(cli):
    file = write("a", step("first", next="last"), step("last", "t.note", inputs={"path": "notes"}))
    with started("run", file, "--nodes", NODES, "--json") as running, started("plan", file) as planning:
        running.stdout.close()
        planning.stdout.close()
        assert (running.wait(), running.stderr.read()) == (0, "")
        assert (planning.wait(), planning.stderr.read()) == (141, "")
    assert Path("notes").exists()


def test_a_worker_finishes_its_task_after_sigterm(remote, client, engine, tmp_path):
    Path("slow.py").write_text(SLOW_NODES)
    command = [*FLOWKEEL, "worker", "slow.py", "--http-allow", "127.0.0.1", "--address", engine.address]
    with Process("worker", command, tmp_path, {"FLOWKEEL_API_KEY": engine.key}, ready="serving") as worker:
        client.register(write("drained", step("a", "t.drained", inputs={"path": "go"})))
        run_id = client.start("drained").run_id
        worker.wait_for("working")
        worker.terminate(wait=False)
        Path("go").touch()
        assert worker.wait() == 0
    assert "core.http" in worker.log
    assert client.result(run_id).status == "completed"
    assert [effect.attempt for effect in client.get_effects(run_id)] == [1]
