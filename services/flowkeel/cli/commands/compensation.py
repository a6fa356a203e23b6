"""`flowkeel compensation`: shows an operator how far runs are undone, and has each recovery action."""

import asyncio
from time import monotonic
from typing import Annotated, Final

from typer import Argument, Option, Typer

from flowkeel.cli import exits
from flowkeel.cli.commands.run_controls import decision
from flowkeel.cli.options import Every, InterruptId, Limit, OfWorkflow, RunId, invalid, json_object
from flowkeel.cli.remote import Remote, calls_engine, gather_pages
from flowkeel.cli.terminal import Line
from flowkeel.cli.views.compensation import (
    audit_lines,
    compensation_lines,
    entry_detail_lines,
    stuck_entries,
    unknown_outcome_text,
)
from flowkeel.cli.views.run import MOST_OF_A_STATE, summary_lines
from flowkeel.model.compensation import UNDO_UNKNOWN
from flowkeel.sdk import Client, Compensation, CompensationEntry, FlowkeelError

Entry = Annotated[
    int | None, Option(metavar="N", min=0, max=2**31, help="The entry, when more than one could be meant.")
]
Justification = Annotated[str, Option(metavar="TEXT", help="Why. It is kept in the audit trail.")]
PlanVersion = Annotated[
    int | None, Option(metavar="N", min=1, max=2**31, help="Refuse unless the plan is still this version.")
]
Wait = Annotated[bool, Option("--wait", help="Return when the undo has finished or needs a person again.")]
Node = Annotated[str, Option("--node", metavar="ID", help="The node, when more than one could be meant.")]
Effect = Annotated[
    str, Option("--effect", metavar="ID", help="The effect id, when more than one could be meant.")
]
Hold = Annotated[bool, Option("--hold", help="Undo nothing yet, so that the run can be resumed instead.")]

_WHY: Final = ' --justification "$WHY"'  # pasted as it is, this is empty and the skip is refused
_NO_RETRY: Final = (UNDO_UNKNOWN, "child-committed")
_FASTEST_POLL_S: Final = 0.02
_SLOWEST_POLL_S: Final = 1.0

app = Typer(help="Inspect and recover runs' undos. Every action, and every refusal of one, is audited.")


@app.command("list")
@calls_engine
async def list_owed(client: Client, remote: Remote, workflow: OfWorkflow = None, limit: Limit = 50) -> None:
    """List runs whose undo is unfinished, held or partial."""
    runs = await gather_pages(client.list_owed, limit, workflow_id=workflow)
    remote.show({"runs": runs}, lambda: summary_lines(runs), "Nothing is owed.")


@app.command()
@calls_engine
async def show(
    client: Client, remote: Remote, run_id: RunId, every: Every = False, wait: Wait = False
) -> int:
    """Show how far a run is undone, and what can be done about it."""
    return await _report(client, remote, await client.get_compensation(run_id), wait, every)


@app.command()
@calls_engine
async def request(
    client: Client, remote: Remote, run_id: RunId, justification: Justification = "", wait: Wait = False
) -> int:
    """Undo a run's effects, stopping it first if it is live."""
    compensation = await client.request_compensation(run_id, justification=justification)
    return await _report(client, remote, compensation, wait)


@app.command()
@calls_engine
async def retry(
    client: Client,
    remote: Remote,
    run_id: RunId,
    entry: Entry = None,
    justification: Justification = "",
    plan_version: PlanVersion = None,
    wait: Wait = False,
) -> int:
    """Try a held or failed entry again, under the same effect id."""
    compensation = await client.retry_compensation(
        run_id, entry, justification=justification, plan_version=plan_version
    )
    return await _report(client, remote, compensation, wait)


@app.command()
@calls_engine
async def skip(
    client: Client,
    remote: Remote,
    run_id: RunId,
    justification: Justification,
    entry: Entry = None,
    plan_version: PlanVersion = None,
    wait: Wait = False,
) -> int:
    """Waive one entry, whose effect then stands."""
    compensation = await client.skip_compensation(
        run_id, entry, justification=justification, plan_version=plan_version
    )
    return await _report(client, remote, compensation, wait)


@app.command()
@calls_engine
async def substitute(
    client: Client,
    remote: Remote,
    run_id: RunId,
    type_id: Annotated[str, Argument(metavar="TYPE", help="The node type to undo it with.")],
    entry: Entry = None,
    inputs: Annotated[
        str | None, Option("--input", metavar="JSON", help="Replaces the entry's inputs.")
    ] = None,
    justification: Justification = "",
    plan_version: PlanVersion = None,
    wait: Wait = False,
) -> int:
    """Retry an entry with another node type, voiding earlier approvals."""
    compensation = await client.substitute_compensation(
        run_id,
        entry,
        type_id=type_id,
        inputs=json_object(inputs, "--input"),
        justification=justification,
        plan_version=plan_version,
    )
    return await _report(client, remote, compensation, wait)


@app.command()
@calls_engine
async def terminate(
    client: Client,
    remote: Remote,
    run_id: RunId,
    justification: Justification = "",
    plan_version: PlanVersion = None,
    wait: Wait = False,
) -> int:
    """Waive all that is left, and close the plan for good."""
    compensation = await client.terminate_compensation(
        run_id, justification=justification, plan_version=plan_version
    )
    return await _report(client, remote, compensation, wait)


@app.command()
@calls_engine
async def confirm(
    client: Client,
    remote: Remote,
    run_id: RunId,
    outputs: Annotated[str | None, Option(metavar="JSON", help="What the node would have returned.")] = None,
    entry: Entry = None,
    node: Node = "",
    effect: Effect = "",
    hold: Hold = False,
    justification: Justification = "",
    plan_version: PlanVersion = None,
    wait: Wait = False,
) -> int:
    """Say that an effect of unknown outcome happened. Its undo, or a resume, goes on from there."""
    compensation = await client.confirm_effect(
        run_id,
        entry,
        outputs=json_object(outputs, "--outputs"),
        node_id=node,
        effect_id=effect,
        hold=hold,
        justification=justification,
        plan_version=plan_version,
    )
    return await _report(client, remote, compensation, wait, held=hold)


@app.command()
@calls_engine
async def dismiss(
    client: Client,
    remote: Remote,
    run_id: RunId,
    justification: Justification,
    entry: Entry = None,
    node: Node = "",
    effect: Effect = "",
    hold: Hold = False,
    plan_version: PlanVersion = None,
    wait: Wait = False,
) -> int:
    """Say that an effect of unknown outcome did not happen, so nothing is owed for it."""
    compensation = await client.dismiss_effect(
        run_id,
        entry,
        node_id=node,
        effect_id=effect,
        hold=hold,
        justification=justification,
        plan_version=plan_version,
    )
    return await _report(client, remote, compensation, wait, held=hold)


def _add_decision(name: str, action: str, summary: str) -> None:
    @app.command(name, help=summary)
    @calls_engine
    async def decide(
        client: Client,
        remote: Remote,
        run_id: RunId,
        entry: Entry = None,
        terminate: Annotated[bool, Option("--terminate", help="The approval of a terminate.")] = False,
        interrupt: InterruptId = None,
        justification: Justification = "",
        wait: Wait = False,
    ) -> int:
        interrupt = interrupt or _chosen(await client.get_compensation(run_id), entry, terminate)
        await client.resolve(run_id, decision(action, justification), interrupt_id=interrupt)
        return await _report(client, remote, await client.get_compensation(run_id), wait)


_add_decision("approve", "accept", "Approve an undo, a skip, a dismissal or a terminate.")
_add_decision("reject", "reject", "Refuse an undo, a skip, a dismissal or a terminate.")


@app.command()
@calls_engine
async def audit(client: Client, remote: Remote, run_id: RunId) -> None:
    """List who asked for what, and what was decided."""
    entries = await client.list_audit(run_id)
    remote.show({"entries": entries}, lambda: audit_lines(entries), "Nobody has acted on this run.")


def _open_approvals(compensation: Compensation) -> dict[int | None, str]:
    """Interrupt ids by the ordinal of their entry. The approval of a terminate is under None."""
    approvals = [
        (None, compensation.interrupt_id),
        *((each.ordinal, each.interrupt_id) for each in compensation.entries),
    ]
    return {ordinal: interrupt_id for ordinal, interrupt_id in approvals if interrupt_id}


def _chosen(compensation: Compensation, entry: int | None, terminate: bool) -> str:
    named = terminate or entry is not None
    found = [each for ordinal, each in _open_approvals(compensation).items() if not named or ordinal == entry]
    if not found:
        raise FlowkeelError("interrupt_not_found", "no such approval is open in this run's undo")
    if len(found) > 1:
        raise invalid(f"{len(found)} approvals are open; choose one with --entry, --terminate or --interrupt")
    return found[0]


async def _report(
    client: Client,
    remote: Remote,
    compensation: Compensation,
    wait: bool,
    every: bool = False,
    *,
    held: bool = False,
) -> int:
    began = monotonic()
    # No event tells of each undo's end, so this polls: quickly at first, then ever less often.
    while wait and await _is_moving(client, compensation):
        await asyncio.sleep(min(_FASTEST_POLL_S + (monotonic() - began) / 4, _SLOWEST_POLL_S))
        compensation = await client.get_compensation(compensation.run_id)
    irreversible = await _unacknowledged(client, compensation)
    steps = _next_steps(remote, compensation, irreversible)
    if held:
        steps += [
            "",
            "To go on with the run:",
            f"  {remote.command('dead-letters', 'resume', compensation.run_id)}",
        ]
    remote.show(compensation, lambda: [*compensation_lines(compensation, every), *steps])
    return (
        exits.WAITING if wait and (stuck_entries(compensation) or _open_approvals(compensation)) else exits.OK
    )


async def _is_moving(client: Client, compensation: Compensation) -> bool:
    if any(entry.state == "running" for entry in compensation.entries):
        return True
    reported = {(each.ordinal, each.attempt) for each in compensation.attempts if each.outcome == "failed"}
    if any(
        each.reason == UNDO_UNKNOWN and each.state == "held" and (each.ordinal, each.attempts) not in reported
        for each in compensation.entries
    ):
        return True  # an undo was running when the plan was terminated, and has yet to report
    if _open_approvals(compensation) or compensation.status not in ("none", "pending", "running"):
        return False
    # A live run has no plan until it has stopped, and it ends once that is finished or held.
    return (await client.get_run(compensation.run_id, omit_node_values=True)).result is None


async def _unacknowledged(client: Client, compensation: Compensation) -> list[CompensationEntry]:
    """Terminating a plan leaves irreversible entries as they are, so only the run says if they are owed."""
    entries = [entry for entry in compensation.entries if entry.state == "irreversible"]
    if not entries or compensation.status in ("pending", "running"):
        return []
    run = await client.get_run(compensation.run_id, omit_node_values=True)
    return entries if "owes-undo" in run.summary.attention else []


def _next_steps(
    remote: Remote, compensation: Compensation, irreversible: list[CompensationEntry]
) -> list[Line]:
    def command(action: str, *words: object) -> str:
        return "  " + remote.command("compensation", action, compensation.run_id, *words)

    def about(entry: CompensationEntry, action: str) -> str:
        return command(action, "--entry", entry.ordinal, "--plan-version", compensation.plan_version)

    lines: list[Line] = []
    for entry in stuck_entries(compensation)[:MOST_OF_A_STATE]:
        lines += ["", *entry_detail_lines(entry)]
        lines += [] if entry.reason in _NO_RETRY else [about(entry, "retry")]
        lines.append(about(entry, "skip") + _WHY)
    for outcome in compensation.unknown_outcomes[:MOST_OF_A_STATE]:
        outputs = "" if outcome.of_undo else ' --outputs "$OUTPUTS"'
        lines += ["", [(unknown_outcome_text(outcome), "yellow")]]
        lines.append(command("confirm", "--effect", outcome.effect_id) + outputs)
        lines.append(command("dismiss", "--effect", outcome.effect_id) + _WHY)
    for entry in irreversible[:MOST_OF_A_STATE]:
        lines += ["", f"Entry {entry.ordinal} cannot be undone, and stays owed until it is acknowledged:"]
        lines.append(about(entry, "skip") + _WHY)
    for ordinal, interrupt_id in list(_open_approvals(compensation).items())[:MOST_OF_A_STATE]:
        subject = "Terminating the plan" if ordinal is None else f"Entry {ordinal}"
        lines += ["", [(f"{subject} waits for approval", "yellow")]]
        lines += [] if ordinal is None else entry_detail_lines(compensation.entries[ordinal])[1:]
        lines.append(command("approve", "--interrupt", interrupt_id))
    return lines
