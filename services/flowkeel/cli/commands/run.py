import secrets
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Final

from typer import Argument, Option

from flowkeel.bus.cloudevents import MAX_EVENT_BYTES
from flowkeel.cli import exits, terminal
from flowkeel.cli.definitions import read_documents
from flowkeel.cli.following import question_lines
from flowkeel.cli.local_run import LocalRun
from flowkeel.cli.nodes import leave, load
from flowkeel.cli.options import HttpAllow, Inputs, Nodes, invalid, json_object
from flowkeel.cli.terminal import Line, shell
from flowkeel.cli.views.run import LONGEST_OUTPUTS
from flowkeel.hosting.process import run_on_fast_loop

_FOLDER: Final = Path(".flowkeel", "runs")

Files = Annotated[
    list[Path] | None, Argument(metavar="FILE", help="The workflow to run, then any that it calls.")
]
AsEvents = Annotated[bool, Option("--json", help="Print the run's CloudEvents instead, one a line.")]
Resume = Annotated[
    Path | None,
    Option(metavar="FILE.db", exists=True, dir_okay=False, help="Carry on the run that this database holds."),
]


def run(
    files: Files = None,
    nodes: Nodes = None,
    inputs: Inputs = None,
    as_json: AsEvents = False,
    http_allow: HttpAllow = None,
    resume: Resume = None,
) -> None:
    """Run the first file on an embedded engine, showing each node's state, and ask at each gate.

    The run is durable, in a database under .flowkeel/runs. That is deleted if the run ends with nothing
    owed. Otherwise, as after Ctrl-C, the command that carries on is printed.
    """
    if resume and (files or inputs):
        raise invalid("--resume carries on a run as it was started: expected no FILE and no --input with it")
    if not resume and not files:
        raise invalid("expected a FILE to run, or --resume, found neither")
    documents, values = read_documents(files or ()), json_object(inputs, "--input")
    local = LocalRun(resume or _FOLDER / f"{secrets.token_hex(12)}.db", load(nodes, http_allow), as_json)
    if not resume:
        _FOLDER.mkdir(mode=0o700, parents=True, exist_ok=True)  # a log holds sensitive inputs
    disposable = False
    try:
        run_on_fast_loop(local.execute(documents, values))
        try:
            terminal.say(*(["", *local.summary] if local.summary else []))
        except BrokenPipeError:
            terminal.discard_output()
        _save_long_outputs(local)
        disposable = local.settled
    finally:
        if disposable or not (local.status or resume):
            _delete(local.database)
        elif local.status:
            terminal.tell(*_carrying_on(local, nodes or [], http_allow or []))
    leave(exits.for_run(local.status) if local.status else exits.INTERRUPTED)


def _save_long_outputs(local: LocalRun) -> None:
    """Outputs too long to print whole would otherwise go with the database."""
    if len(local.outputs_json.encode()) > (MAX_EVENT_BYTES // 2 if local.as_json else LONGEST_OUTPUTS):
        file = local.database.with_suffix(".outputs.json")
        file.write_text(local.outputs_json + "\n", "utf-8")
        terminal.tell(f"The whole outputs are in {file}")


def _delete(database: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
    with suppress(OSError):  # they hold other things
        _FOLDER.rmdir()
        _FOLDER.parent.rmdir()


def _carrying_on(local: LocalRun, node_files: list[Path], hosts: list[str]) -> list[Line]:
    nodes = [word for file in node_files for word in ("--nodes", file)]
    allowed = [word for host in hosts for word in ("--http-allow", host)]
    serve = "  " + shell("flowkeel", "dev", "--database", local.database_url, *nodes)
    if exits.for_run(local.status) != exits.WAITING:
        return [
            "",
            [("Something is still owed, so the database is kept. To carry on:", "yellow")],
            serve,
            "and beside it:",
            "  " + shell("flowkeel", "compensation", "show", local.run_id),
        ]
    lines: list[Line] = [
        "",
        [("The run has not ended, and nothing is lost. To carry on:", "yellow")],
        "  " + shell("flowkeel", "run", "--resume", local.database, *nodes, *allowed),
    ]
    if local.questions:
        lines += ["That asks when it has a terminal. To answer by command, serve the database:", serve]
        lines += question_lines(local.questions, lambda *words: shell("flowkeel", *words))
    return lines
