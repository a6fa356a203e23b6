"""`flowkeel runs`: looking at runs. Changing their course is in run_controls.py."""

import asyncio
import sys
from collections.abc import Sequence
from typing import Annotated, Final

from typer import Option, Typer

from flowkeel.cli import exits, terminal
from flowkeel.cli.commands import run_controls
from flowkeel.cli.displays import cloud_events
from flowkeel.cli.following import compensation_of, explanation, question_lines
from flowkeel.cli.options import Every, Limit, OfWorkflow, RunId, instant, seconds
from flowkeel.cli.remote import Remote, calls_engine, gather_pages
from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.run import heading, node_detail_lines, result_lines, summary_lines, wait_lines
from flowkeel.cli.views.words import facts, mark, moment, state, value_text
from flowkeel.model.records import TERMINAL_TYPES
from flowkeel.model.wording import clipped
from flowkeel.sdk import Ancestry, Client, Event
from flowkeel.wire.enums import ATTENTION, COMPENSATION_STATUS, RUN_STATUS, Words

_LONG_POLL_MS: Final = 20_000
_SHOW_PATIENCE_S: Final = 2.0  # an outage may be the very answer, so it is not waited out

app = Typer(help="Find, explain and control runs.")
app.add_typer(run_controls.app)


def _one_of(words: Words) -> str:
    return ", ".join(words.number) + "."


@app.command("list")
@calls_engine
async def list_runs(
    client: Client,
    remote: Remote,
    workflow: OfWorkflow = None,
    status: Annotated[str | None, Option(metavar="WORD", help=_one_of(RUN_STATUS))] = None,
    compensation_status: Annotated[
        str | None, Option(metavar="WORD", help=_one_of(COMPENSATION_STATUS))
    ] = None,
    attention: Annotated[
        list[str] | None, Option(metavar="WORD", help=f"Any of {_one_of(ATTENTION)}")
    ] = None,
    tags: Annotated[
        list[str] | None,
        Option("--tag", metavar="TAG", help="Only runs with this tag. Repeat for all of several."),
    ] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="Created then or later: a time, or 2h.")] = None,
    before: Annotated[str | None, Option(metavar="TIME", help="Created before then.")] = None,
    limit: Limit = 50,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only the ids.")] = False,
) -> None:
    """List runs, newest first."""
    runs = await gather_pages(
        client.list_runs,
        limit,
        workflow_id=workflow,
        status=status,
        compensation_status=compensation_status,
        attention=attention or (),
        tags=tags or (),
        created_from=instant(since, "--since"),
        created_before=instant(before, "--before"),
    )
    remote.show(
        {"runs": runs}, lambda: [run.run_id for run in runs] if quiet else summary_lines(runs), "No runs."
    )


@app.command()
@calls_engine
async def show(
    client: Client,
    remote: Remote,
    run_id: RunId,
    node: Annotated[str | None, Option(metavar="ID", help="Only this node, with its values.")] = None,
    every: Every = False,
) -> None:
    """Explain a run: what it waits for, and why each node waits, was skipped or failed."""
    async with remote.open(_SHOW_PATIENCE_S) as impatient:
        run = await impatient.get_run(run_id, node_id=node, omit_node_values=not (node or remote.as_json))
    if remote.as_json:
        terminal.say_json(run)
    elif node:
        terminal.say(heading(run.summary), *(line for each in run.nodes for line in node_detail_lines(each)))
    else:
        terminal.say(
            *explanation(run, await compensation_of(client, run), with_facts=True, every=every),
            *wait_lines(run, remote.command),
            *question_lines([(run_id, each) for each in run.interrupts], remote.command),
        )


@app.command()
@calls_engine
async def events(
    client: Client,
    remote: Remote,
    run_id: RunId,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
    from_sequence: Annotated[int, Option(metavar="N", min=0, max=2**53, help="The first event wanted.")] = 0,
) -> None:
    """Print a run's events; as CloudEvents with --json."""

    def show_events(batch: Sequence[Event]) -> None:
        if remote.as_json:
            terminal.say_encoded(cloud_events(batch), sys.stdout)
        else:
            terminal.say(*map(_event_line, batch))

    wait_ms = 0
    while True:
        page = await client.list_events(run_id, from_sequence=from_sequence, wait_ms=wait_ms)
        show_events(page.events)
        from_sequence += len(page.events)
        ended = f"run.{page.status}" in TERMINAL_TYPES
        if not page.more and (not follow or (ended and not page.events)):
            return
        wait_ms = 0 if ended or page.more else _LONG_POLL_MS


def _event_line(event: Event) -> Line:
    payload = {key: value for key, value in event.payload.items() if key != "nodeId"}
    return [
        (f"{event.sequence:>4}  {moment(event.time, 'milliseconds')}  ", "dim"),
        (event.type.ljust(16), "bold"),
        f"  {event.node_id}" if event.node_id else "",
        (f"  {clipped(value_text(payload))}".rstrip(), "dim"),
    ]


@app.command()
@calls_engine
async def result(
    client: Client,
    remote: Remote,
    run_id: RunId,
    timeout: Annotated[str | None, Option(metavar="TIME", help="Give up after this, such as 30s.")] = None,
) -> int:
    """Wait for a run to end, print how, and exit with its status."""
    patience_s = None if timeout is None else seconds(timeout, "--timeout")
    outcome = None
    if patience_s is not None:  # so that a short timeout still reports an ended run, or a wrong id
        outcome = (await client.get_run(run_id, omit_node_values=True)).result
    try:
        ended = outcome or await asyncio.wait_for(client.result(run_id), patience_s)
    except TimeoutError:
        terminal.tell(
            f"The run has not ended after {timeout}. To see why:",
            f"  {remote.command('runs', 'show', run_id)}",
        )
        return exits.WAITING
    line: list[Span] = [mark(ended.status), " ", state(ended.status)]
    if ended.compensation_status != "none":
        line += ["; undo ", state(ended.compensation_status)]
    remote.show(ended, lambda: [line, *result_lines(ended, whole=True)])
    return exits.for_run(ended.status)


@app.command()
@calls_engine
async def effects(client: Client, remote: Remote, run_id: RunId) -> None:
    """List every attempt at an effect or at its undo."""
    ledger = await client.get_effects(run_id)
    rows: list[list[Span]] = [
        [
            moment(effect.at),
            effect.node_id,
            "undo" if effect.forward_effect_id else "forward",
            str(effect.attempt),
            state(effect.state),
            effect.effect_id,
        ]
        for effect in ledger
    ]
    header = ("time", "node", "direction", "attempt", "state", "effect id")
    remote.show({"effects": ledger}, lambda: columns(rows, header), "No effects.")


@app.command()
@calls_engine
async def ancestry(client: Client, remote: Remote, run_id: RunId) -> None:
    """Show a run's parent, source, children and forks."""
    relatives = await client.get_ancestry(run_id)
    remote.show(relatives, lambda: _ancestry_lines(relatives), "No parent, source, children or forks.")


def _ancestry_lines(relatives: Ancestry) -> list[Line]:
    lines = facts({"Parent": relatives.parent_run_id, "Forked from": relatives.source_run_id})
    for title, runs in (("Children", relatives.children), ("Forks", relatives.forks)):
        if runs:
            lines += [[(title, "bold")], *summary_lines(runs, "  ")]
    return lines
