from typing import Annotated

from typer import Option

from flowkeel.cli.following import announce
from flowkeel.cli.options import IdempotencyKey, Inputs, Wait, WorkflowId, json_object
from flowkeel.cli.remote import Remote, calls_engine
from flowkeel.sdk import Client


@calls_engine
async def start(
    client: Client,
    remote: Remote,
    workflow_id: WorkflowId,
    inputs: Inputs = None,
    wait: Wait = False,
    idempotency_key: IdempotencyKey = None,
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="TAG", help="To find it by. Repeatable.")
    ] = None,
    metadata: Annotated[
        str | None, Option(metavar="JSON", help="Kept with the run; never affects it.")
    ] = None,
    configurable: Annotated[
        str | None, Option(metavar="JSON", help="Run options, such as a deadline.")
    ] = None,
) -> int:
    """Start a run of a workflow's latest version, and print its id."""
    handle = await client.start(
        workflow_id,
        json_object(inputs, "--input"),
        idempotency_key=idempotency_key,
        tags=tags or (),
        metadata=json_object(metadata, "--metadata"),
        configurable=json_object(configurable, "--configurable"),
    )
    return await announce(client, remote, handle, wait)
