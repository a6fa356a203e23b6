from collections.abc import Sequence

import typer

from flowkeel.cli import exits, terminal
from flowkeel.cli.definitions import compile_offline, read_documents, refuse
from flowkeel.cli.options import AsJson, Files, Nodes
from flowkeel.cli.views.issues import issues_json
from flowkeel.cli.views.words import mark
from flowkeel.model.errors import Issue
from flowkeel.model.wording import count

_MOST_DEFERRED = 10


def validate(files: Files, nodes: Nodes = None, as_json: AsJson = False) -> None:
    """Check definitions, offline, and report every issue at once.

    Without --nodes, the checks that need a node type's declaration wait for registration. So do those
    that need a child workflow that is not among the files.
    """
    documents = read_documents(files)
    compiled = compile_offline(documents, nodes)
    if as_json:
        terminal.say_json(
            {"issues": issues_json(compiled.issues), "deferred": issues_json(compiled.deferred)}
        )
        raise typer.Exit(exits.REFUSED if compiled.issues else exits.OK)
    if compiled.issues:
        refuse(compiled.issues, documents)
    for document, plan in zip(documents, compiled.plans.values(), strict=False):
        size = f"{count(len(plan.nodes), 'node')}, {count(len(plan.edges), 'edge')}"
        terminal.say(
            [mark("completed"), f" {document.name}: {plan.workflow_id} is valid", (f" ({size})", "dim")]
        )
    if compiled.deferred:
        _say_deferred(compiled.deferred, advise_nodes=not nodes)


def _say_deferred(deferred: Sequence[Issue], advise_nodes: bool) -> None:
    messages = list(dict.fromkeys(issue.message for issue in deferred))
    terminal.say("", "Deferred until registration:", *(f"  {text}" for text in messages[:_MOST_DEFERRED]))
    if len(messages) > _MOST_DEFERRED:
        terminal.say(f"  and {len(messages) - _MOST_DEFERRED:,} more, which --json lists")
    advice = "--nodes FILE.py and the files of child workflows" if advise_nodes else "the children's files"
    terminal.say([(f"To make these checks now, add {advice}.", "dim")])
