from typing import Annotated

from typer import Option

from flowkeel.cli.definitions import read_documents, refuse
from flowkeel.cli.nodes import load
from flowkeel.cli.options import Files, Nodes
from flowkeel.cli.remote import Remote, calls_engine
from flowkeel.cli.views.words import mark
from flowkeel.sdk import Client, Document, FlowkeelError

DryRun = Annotated[bool, Option("--dry-run", help="Check against the engine's catalogue, and store nothing.")]


@calls_engine
async def register(
    client: Client, remote: Remote, files: Files, nodes: Nodes = None, dry_run: DryRun = False
) -> None:
    """Store the definitions, and the node types of --nodes: all of them, or none.

    Runs started afterwards use these versions. Runs under way keep theirs.
    """
    documents, types = read_documents(files), load(nodes)
    texts = [Document(each.name, each.text) for each in documents]
    if dry_run:
        if issues := await client.validate(*texts, nodes=types):
            refuse(issues, documents, remote.as_json)
        remote.show({"issues": []}, lambda: [[mark("completed"), f" {each.name} is valid"] for each in texts])
        return
    try:
        versions = await client.register(*texts, nodes=types)
    except FlowkeelError as refusal:
        if refusal.issues:
            refuse(refusal.issues, documents, remote.as_json)
        raise
    remote.show(
        {"workflows": versions},
        lambda: [
            [mark("completed"), f" Registered {each.workflow_id}  ", (each.digest, "dim")]
            for each in versions
        ],
    )
