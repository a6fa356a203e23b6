"""Definition files: reading them, compiling them offline, and showing what is wrong with them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

import typer

from flowkeel.cli import exits, terminal
from flowkeel.cli.options import read_text
from flowkeel.cli.views.issues import issue_lines, issues_json, source_lines
from flowkeel.model.errors import Issue
from flowkeel.model.wording import count
from flowkeel.planner.catalogue import Catalogue
from flowkeel.planner.compiler import Compiled, Document, compile_documents

_MOST_ISSUES = 100


def read_documents(files: Iterable[Path]) -> list[Document]:
    return [Document(str(file), read_text(file, "definition_bytes")) for file in dict.fromkeys(files)]


def compile_offline(documents: list[Document], node_files: Sequence[Path] | None) -> Compiled:
    if not node_files:
        return compile_documents(documents, None)
    from flowkeel.cli.nodes import load

    declarations = [node.declaration for node in load(node_files)]
    return compile_documents(documents, Catalogue({each.type_id: each for each in declarations}))


def refuse(issues: Sequence[Issue], documents: Iterable[Document], as_json: bool = False) -> NoReturn:
    if as_json:
        terminal.say_json({"issues": issues_json(issues)})
        raise typer.Exit(exits.REFUSED)
    sources = {document.name: source_lines(document.text) for document in documents}
    for issue in issues[:_MOST_ISSUES]:
        terminal.tell(*issue_lines(issue, sources.get(issue.document or "", [])), "")
    rest = f"; the first {_MOST_ISSUES} are shown, and --json lists all" if len(issues) > _MOST_ISSUES else ""
    terminal.tell([("Refused", "bold red"), f": {count(len(issues), 'issue')}{rest}."])
    raise typer.Exit(exits.REFUSED)
