from typer import Typer

from flowkeel.cli import terminal
from flowkeel.cli.following import announce, compensation_of, explanation
from flowkeel.cli.options import Limit, OfWorkflow, RunId, Wait
from flowkeel.cli.remote import Remote, calls_engine, gather_pages
from flowkeel.cli.views.run import node_detail_lines, summary_lines
from flowkeel.sdk import Client

app = Typer(help="Inspect and resume runs that failed for good.")


@app.command("list")
@calls_engine
async def list_dead_letters(
    client: Client, remote: Remote, workflow: OfWorkflow = None, limit: Limit = 50
) -> None:
    """List failed runs that were neither resumed nor undone, newest first."""
    runs = await gather_pages(client.list_runs, limit, workflow_id=workflow, attention="dead-letter")
    remote.show({"runs": runs}, lambda: summary_lines(runs), "No dead letters.")


@app.command()
@calls_engine
async def show(client: Client, remote: Remote, run_id: RunId) -> None:
    """Explain the failure, with what the failed node was given."""
    run = await client.get_run(run_id, omit_node_values=not remote.as_json)
    if remote.as_json:
        terminal.say_json(run)
        return
    compensation = await compensation_of(client, run)
    lines = explanation(run, compensation, with_facts=True)
    if run.result and run.result.failed_node_id:
        for node in (await client.get_run(run_id, node_id=run.result.failed_node_id)).nodes:
            lines += node_detail_lines(node)
    if "dead-letter" not in run.summary.attention:
        lines += ["", "This run is not a dead letter."]
    elif compensation and any(entry.state == "completed" for entry in compensation.entries):
        lines += ["", "Some of its effects were undone, so it cannot be resumed. Start a new run."]
    else:
        lines += ["", "To go on from the failure:", f"  {remote.command('dead-letters', 'resume', run_id)}"]
    terminal.say(*lines)


@app.command()
@calls_engine
async def resume(client: Client, remote: Remote, run_id: RunId, wait: Wait = False) -> int:
    """Go on from the failure in a new run, repeating no completed node."""
    return await announce(client, remote, await client.fork(run_id, "resume"), wait)
