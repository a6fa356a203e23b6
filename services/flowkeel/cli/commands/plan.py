from flowkeel.cli import terminal
from flowkeel.cli.definitions import compile_offline, read_documents, refuse
from flowkeel.cli.options import AsJson, Files, Mermaid, Nodes
from flowkeel.cli.views.plan import mermaid_lines, plan_lines


def plan(files: Files, nodes: Nodes = None, as_json: AsJson = False, mermaid: Mermaid = False) -> None:
    """Show the first file's plan, offline: the order of its nodes, what each waits for, and its undo."""
    documents = read_documents(files)
    compiled = compile_offline(documents, nodes)
    if compiled.issues:
        refuse(compiled.issues, documents, as_json)
    first = next(iter(compiled.plans.values()))
    if as_json:
        terminal.say_json(first)
    else:
        terminal.say(*(mermaid_lines if mermaid else plan_lines)(first))
