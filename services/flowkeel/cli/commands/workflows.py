from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from flowkeel.cli import terminal
from flowkeel.cli.nodes import load
from flowkeel.cli.options import Limit, Mermaid, WorkflowId, invalid
from flowkeel.cli.remote import Remote, calls_engine, gather_pages
from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.plan import mermaid_lines, plan_lines
from flowkeel.cli.views.words import moment
from flowkeel.expressions.schema_types import outputs_from
from flowkeel.model.plan import decode_bundle
from flowkeel.model.values import encode
from flowkeel.model.wording import clipped, count
from flowkeel.planner.export import to_yaml
from flowkeel.sdk import Client, NodeType, WorkflowVersion

app = Typer(help="See registered workflows and node types.")


def _version_lines(versions: Iterable[WorkflowVersion]) -> list[Line]:
    rows: list[list[Span]] = [
        [
            each.workflow_id,
            each.version or "",
            moment(each.registered_at),
            (each.digest, "dim"),
            each.name or "",
        ]
        for each in versions
    ]
    return columns(rows, ("workflow", "version", "registered", "digest", "name"))


@app.command("list")
@calls_engine
async def list_workflows(client: Client, remote: Remote, limit: Limit = 1000) -> None:
    """List the latest version of each workflow."""
    latest = await gather_pages(client.list_workflows, limit)
    remote.show({"workflows": latest}, lambda: _version_lines(latest), "No workflows.")


@app.command()
@calls_engine
async def show(
    client: Client,
    remote: Remote,
    workflow_id: WorkflowId,
    digest: Annotated[str | None, Option(metavar="SHA256", help="An earlier version.")] = None,
) -> None:
    """Print a definition, as YAML that can be registered again."""
    workflow = await client.get_workflow(workflow_id, digest=digest)
    lines = to_yaml(workflow.definition).removesuffix("\n").split("\n")
    if remote.as_json or all(terminal.visible(line) == line for line in lines):
        remote.show(workflow, lambda: lines)
    else:  # spelling a character out would change YAML's text, and does not change JSON's
        terminal.say_json(workflow.definition)


@app.command()
@calls_engine
async def versions(client: Client, remote: Remote, workflow_id: WorkflowId, limit: Limit = 50) -> None:
    """List a workflow's versions, newest first."""
    found = await gather_pages(client.list_workflow_versions, limit, workflow_id=workflow_id)
    remote.show({"versions": found}, lambda: _version_lines(found), "No versions.")


@app.command()
@calls_engine
async def plan(
    client: Client,
    remote: Remote,
    workflow_id: WorkflowId,
    plan_digest: Annotated[str | None, Option(metavar="SHA256", help="What an earlier run pinned.")] = None,
    mermaid: Mermaid = False,
) -> None:
    """Show the plan that a run started now would pin."""
    pinned = await client.get_plan(workflow_id, plan_digest=plan_digest)
    plans = decode_bundle(encode(pinned.bundle)).plans
    if workflow_id not in plans:
        raise invalid(f"expected a plan digest of {workflow_id}, found one of {', '.join(plans)}")
    remote.show(pinned, lambda: (mermaid_lines if mermaid else plan_lines)(plans[workflow_id]))


@app.command("node-types")
@calls_engine
async def node_types(client: Client, remote: Remote) -> None:
    """List the catalogue of node types. A required parameter has a *, and ... stands for any other name."""
    catalogue = await client.list_node_types()
    rows = map(_node_type_row, catalogue)
    remote.show(
        {"node_types": catalogue},
        lambda: columns(rows, ("type", "parameters", "outputs", "description")),
        "No node types.",
    )


def _node_type_row(node_type: NodeType) -> list[Span]:
    names = [name + "*" * parameter.required for name, parameter in node_type.parameters.items()]
    summary = clipped(node_type.description.partition("\n")[0], 100)
    parameters = ", ".join(names + ["..."] * node_type.accepts_any)
    outputs = outputs_from(node_type.outputs)
    has_more = bool(outputs.names()) and any(form.rest for form in outputs.forms)
    ports = ", ".join(outputs.names() + ["..."] * has_more)
    return [(node_type.type_id, "bold"), parameters, ports, summary]


@app.command()
@calls_engine
async def declare(
    client: Client,
    remote: Remote,
    files: Annotated[list[Path], Argument(metavar="FILE.py", help="Files of @node functions.")],
) -> None:
    """Add node types to the catalogue without serving them."""
    declared = [node.declaration for node in load(files)]
    await client.declare_node_types(declared)
    remote.show({"node_types": declared}, lambda: [f"Declared {count(len(declared), 'node type')}."])
