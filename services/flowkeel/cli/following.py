"""Following a run to its end, and explaining it afterwards."""

import asyncio
from collections.abc import Callable
from typing import Final

from flowkeel.cli import exits, terminal
from flowkeel.cli.displays import Display, for_a_person
from flowkeel.cli.remote import Remote
from flowkeel.cli.terminal import Line
from flowkeel.cli.views.compensation import compensation_lines, undone_nodes
from flowkeel.cli.views.progress import Progress
from flowkeel.cli.views.questions import answering_words, question_text
from flowkeel.cli.views.run import MOST_OF_A_STATE, SMALL_RUN, fact_lines, heading, node_lines, result_lines
from flowkeel.model.records import TERMINAL_TYPES
from flowkeel.sdk import Client, Compensation, EventPage, Interrupt, Run, RunHandle

_LONG_POLL_MS: Final = 20_000
_COMPENSATION_POLL_MS: Final = 200


class Follower:
    def __init__(self, client: Client, run_id: str, display: Display) -> None:
        self.ended = False
        self._client = client
        self._run_id = run_id
        self._display = display
        self._sequence = 0
        self._polls_compensation = display.is_live

    async def advance(self, wait_ms: int) -> EventPage:
        """Show the next events, up to the terminal one, waiting so long for the first."""
        progress = self._display.progress
        if progress.compensating and self._polls_compensation:
            compensation = await self._client.get_compensation(self._run_id)
            self._polls_compensation = (
                len(compensation.entries) <= SMALL_RUN
            )  # a large plan costs too much to poll
            progress.apply_compensation(compensation)
            wait_ms = min(wait_ms, _COMPENSATION_POLL_MS)
        page = await self._client.list_events(self._run_id, from_sequence=self._sequence, wait_ms=wait_ms)
        events = page.events
        last = next((index for index, event in enumerate(events) if event.type in TERMINAL_TYPES), None)
        self.ended = last is not None
        self._sequence += len(events)
        self._display.show(events if last is None else events[: last + 1])
        return page


async def compensation_of(client: Client, run: Run) -> Compensation | None:
    if not run.nodes:  # it cannot be read
        return None
    compensation = await client.get_compensation(run.run_id)
    return compensation if compensation.status != "none" or compensation.kept else None


def explanation(
    run: Run, compensation: Compensation | None, *, with_facts: bool, every: bool = False
) -> list[Line]:
    lines = [heading(run.summary), *([*fact_lines(run), ""] if with_facts else [])]
    if run.nodes:
        lines += node_lines(run.nodes, undone_nodes(compensation) if compensation else {}, every)
    if compensation:
        lines += ["", *compensation_lines(compensation, every)]
    if run.result and (ending := result_lines(run.result, every)):
        lines += ["", *ending]
    if run.termination:
        lines += ["", [(run.termination, "yellow")]]
    return lines


def question_lines(questions: list[tuple[str, Interrupt]], command: Callable[..., str]) -> list[Line]:
    lines: list[Line] = []
    for run_id, interrupt in questions[:MOST_OF_A_STATE]:
        lines += [
            "",
            [(question_text(interrupt), "yellow")],
            f"  {command(*answering_words(run_id, interrupt))}",
        ]
    if len(questions) > MOST_OF_A_STATE:
        lines += ["", f"{len(questions) - MOST_OF_A_STATE:,} more questions are open."]
    return lines


async def announce(client: Client, remote: Remote, handle: RunHandle, wait: bool) -> int:
    """Print a new run's id alone, so that scripts can take it. With `wait`, follow the run instead."""
    if handle.already_existed and not remote.as_json:
        terminal.tell([("An earlier request made this run.", "dim")])
    if wait:
        return await wait_for(client, remote, handle.run_id)
    remote.show(handle, lambda: [handle.run_id])
    return exits.OK


async def wait_for(client: Client, remote: Remote, run_id: str) -> int:
    try:
        if remote.as_json:
            result = await client.result(run_id)
            terminal.say_json(result)
            return exits.for_run(result.status)
        run = await client.get_run(run_id, omit_node_values=True)
        display = for_a_person(Progress(run.summary.workflow_id, (node.node_id for node in run.nodes)))
        terminal.say([(f"Following {run_id}", "dim")])
        follower = Follower(client, run_id, display)
        async with display.showing():
            while not follower.ended:
                await follower.advance(_LONG_POLL_MS)
    except asyncio.CancelledError:  # Ctrl-C
        terminal.tell(
            "", "The run goes on. To wait for it again:", f"  {remote.command('runs', 'result', run_id)}"
        )
        return exits.WAITING
    run = await client.get_run(run_id, omit_node_values=True)
    terminal.say("", *explanation(run, await compensation_of(client, run), with_facts=False))
    return exits.for_run(run.status)
