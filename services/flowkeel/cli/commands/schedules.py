from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Typer

from flowkeel.cli.options import OfWorkflow, WorkflowId
from flowkeel.cli.remote import Remote, calls_engine
from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.words import moment, state
from flowkeel.sdk import Client, Schedule

TriggerId = Annotated[str, Argument(metavar="TRIGGER", help="The trigger's id.")]

app = Typer(help="List, pause and resume the schedules that definitions declare.")


def _lines(schedules: Iterable[Schedule]) -> list[Line]:
    rows: list[list[Span]] = [
        [
            each.workflow_id,
            each.trigger_id,
            each.cron,
            each.timezone,
            state("paused") if each.paused else moment(each.next_at),
            each.overlap,
            each.catch_up,
            each.last_run_id or "",
        ]
        for each in schedules
    ]
    return columns(rows, ("workflow", "trigger", "cron", "zone", "next", "overlap", "catch-up", "last run"))


@app.command("list")
@calls_engine
async def list_schedules(client: Client, remote: Remote, workflow: OfWorkflow = None) -> None:
    """List schedules, with when each fires next."""
    schedules = await client.list_schedules(workflow_id=workflow)
    remote.show({"schedules": schedules}, lambda: _lines(schedules), "No schedules.")


@app.command()
@calls_engine
async def pause(client: Client, remote: Remote, workflow_id: WorkflowId, trigger_id: TriggerId) -> None:
    """Start no more runs until it is resumed."""
    schedule = await client.pause_schedule(workflow_id, trigger_id)
    remote.show(schedule, lambda: _lines([schedule]))


@app.command()
@calls_engine
async def resume(client: Client, remote: Remote, workflow_id: WorkflowId, trigger_id: TriggerId) -> None:
    """Go on from the next slot. Those that passed do not run."""
    schedule = await client.resume_schedule(workflow_id, trigger_id)
    remote.show(schedule, lambda: _lines([schedule]))
