"""The commands of `flowkeel runs` that change a run's course."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from flowkeel.cli import exits
from flowkeel.cli.following import announce
from flowkeel.cli.options import IdempotencyKey, InterruptId, Reason, RunId, Wait, json_object, json_value
from flowkeel.cli.remote import Remote, calls_engine
from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.run import failure_text
from flowkeel.cli.views.words import state
from flowkeel.model.errors import FlowkeelError
from flowkeel.sdk import CancelOutcome, Client
from flowkeel.wire.errors import RETRYABLE_CODES

RunIds = Annotated[list[str], Argument(metavar="RUN", help="Run ids, or - to read them from stdin.")]
NodeId = Annotated[str | None, Argument(metavar="NODE", help="The node that asks, when several do.")]
Feedback = Annotated[str | None, Option(metavar="TEXT", help="Recorded with the decision.")]

app = Typer()


def _show_status(remote: Remote, run_id: str, status: str, done: str = "") -> None:
    line: Line = [f"{done}{run_id} is ", state(status)]
    remote.show({"run_id": run_id, "status": status}, lambda: [line])


@app.command()
@calls_engine
async def cancel(
    client: Client,
    remote: Remote,
    run_ids: RunIds,
    reason: Reason = "",
    keep_effects: Annotated[
        bool, Option("--keep-effects", help="End runs that are set aside at once, and undo nothing.")
    ] = False,
) -> int:
    """Cancel runs, and undo their effects if their workflow says so."""
    if not keep_effects:
        return _show_outcomes(remote, await client.cancel_many(_each_once(run_ids), reason=reason))
    outcomes = await _outcomes(partial(client.cancel, reason=reason, keep_effects=True), run_ids)
    ended = [await client.get_run(each.run_id, omit_node_values=True) for each in outcomes if each.status]
    return _show_outcomes(remote, outcomes, {run.run_id: run.termination or "" for run in ended})


@app.command()
@calls_engine
async def retry(client: Client, remote: Remote, run_ids: RunIds) -> int:
    """Try runs that are set aside again now."""
    return _show_outcomes(remote, await _outcomes(client.retry, run_ids))


def _each_once(run_ids: list[str]) -> list[str]:
    return list(dict.fromkeys(sys.stdin.read().split() if run_ids == ["-"] else run_ids))


async def _outcomes(act: Callable[[str], Awaitable[str]], run_ids: list[str]) -> list[CancelOutcome]:
    outcomes = []
    for run_id in _each_once(run_ids):
        try:
            outcomes.append(CancelOutcome(run_id, await act(run_id), None))
        except FlowkeelError as refusal:
            if refusal.code in RETRYABLE_CODES:  # the engine is unreachable, and each run would wait for it
                raise
            outcomes.append(CancelOutcome(run_id, None, refusal.as_failure()))
    return outcomes


def _show_outcomes(remote: Remote, outcomes: list[CancelOutcome], notes: dict[str, str] | None = None) -> int:
    rows: list[list[Span]] = [
        [
            each.run_id,
            state(each.status or "refused"),
            failure_text(each.error) or (notes or {}).get(each.run_id, ""),
        ]
        for each in outcomes
    ]
    remote.show({"outcomes": outcomes}, lambda: columns(rows), "No runs.")
    return exits.REFUSED if any(each.error for each in outcomes) else exits.OK


@app.command()
@calls_engine
async def pause(
    client: Client,
    remote: Remote,
    run_id: RunId,
    reason: Reason = "",
    immediate: Annotated[
        bool, Option("--immediate", help="Cut running attempts short, to start again.")
    ] = False,
) -> None:
    """Start no more of a run's nodes until it is resumed."""
    _show_status(remote, run_id, await client.pause(run_id, reason=reason, immediate=immediate))


@app.command()
@calls_engine
async def resume(client: Client, remote: Remote, run_id: RunId, reason: Reason = "") -> None:
    """Let a paused run go on. For a failed one, see dead-letters resume."""
    _show_status(remote, run_id, await client.resume(run_id, reason=reason))


@app.command()
@calls_engine
async def fork(
    client: Client,
    remote: Remote,
    run_id: RunId,
    mode: Annotated[
        Literal["replay", "branch", "resume"],
        Option(help="replay fires no effect; branch runs the rest for real; resume goes on from a failure."),
    ] = "replay",
    from_sequence: Annotated[
        int | None, Option(metavar="N", min=0, max=2**53, help="The first event not copied.")
    ] = None,
    overlay: Annotated[str | None, Option(metavar="JSON", help="Run options for a branch.")] = None,
    idempotency_key: IdempotencyKey = None,
    wait: Wait = False,
) -> int:
    """Make a new run from this one's log, and print its id."""
    handle = await client.fork(
        run_id,
        mode,
        from_sequence=from_sequence,
        overlay=json_object(overlay, "--overlay"),
        idempotency_key=idempotency_key,
    )
    return await announce(client, remote, handle, wait)


@app.command()
@calls_engine
async def signal(
    client: Client,
    remote: Remote,
    run_id: RunId,
    name: Annotated[str, Argument(metavar="EVENT", help="The eventType that a node waits for.")],
    payload: Annotated[str, Option(metavar="JSON", help="The event's body; also @FILE or -.")] = "{}",
    signal_id: Annotated[str | None, Option(metavar="ID", help="A repeat with this id counts once.")] = None,
) -> None:
    """Send an external event, which is kept until a node waits for it."""
    is_new = await client.signal(run_id, name, json_value(payload, "--payload"), signal_id=signal_id)
    text = (
        f"Sent {name} to {run_id}" if is_new else "The run had already seen this signal id; nothing changed."
    )
    remote.show({"run_id": run_id, "duplicate": not is_new}, lambda: [text])


def decision(action: str, feedback: str | None) -> dict[str, str]:
    return {"action": action, "feedback": feedback} if feedback else {"action": action}


def _add_decision(name: str, action: str, done: str) -> None:
    @app.command(name, help=f"Answer an open approval with {action}.")
    @calls_engine
    async def decide(
        client: Client,
        remote: Remote,
        run_id: RunId,
        node: NodeId = None,
        interrupt: InterruptId = None,
        feedback: Feedback = None,
    ) -> None:
        status = await client.resolve(
            run_id, decision(action, feedback), node_id=node, interrupt_id=interrupt
        )
        _show_status(remote, run_id, status, done)


_add_decision("approve", "accept", "Approved. ")
_add_decision("reject", "reject", "Rejected. ")


@app.command()
@calls_engine
async def resolve(
    client: Client,
    remote: Remote,
    run_id: RunId,
    value: Annotated[
        str, Option(metavar="JSON", help='Such as {"answers": {"q1": "blue"}}; also @FILE or -.')
    ],
    node: NodeId = None,
    interrupt: InterruptId = None,
) -> None:
    """Answer any open question with a JSON value."""
    status = await client.resolve(run_id, json_value(value, "--value"), node_id=node, interrupt_id=interrupt)
    _show_status(remote, run_id, status, "Answered. ")
