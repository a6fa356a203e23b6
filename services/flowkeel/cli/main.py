"""The entry point. It imports a command's module only when that command is used, so help is instant."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import Annotated, Any, Final

import typer
from typer.core import TyperCommand, TyperGroup

from flowkeel.cli import exits
from flowkeel.cli.option_checks import StrictCommand

# name: (the function or Typer under flowkeel.cli, its line in the help)
COMMANDS: Final = {
    "run": ("commands.run:run", "Run a workflow here, on an embedded engine."),
    "validate": ("commands.validate:validate", "Check definitions, offline."),
    "plan": ("commands.plan:plan", "Show what would run, in what order, offline."),
    "schema": ("commands.schema:schema", "Print the JSON Schema of definitions."),
    "dev": ("serving.commands:dev", "Serve every service in one process."),
    "serve": ("serving.commands:serve_app", "Serve one service."),
    "worker": ("commands.worker:worker", "Serve the node types in Python files."),
    "register": ("commands.register:register", "Store definitions on an engine."),
    "start": ("commands.start:start", "Start a run of a registered workflow."),
    "runs": ("commands.runs:app", "Find, explain and control runs."),
    "dead-letters": ("commands.dead_letters:app", "Inspect and resume runs that failed for good."),
    "compensation": ("commands.compensation:app", "Inspect and recover runs' undos."),
    "workflows": ("commands.workflows:app", "See registered workflows and node types."),
    "schedules": ("commands.schedules:app", "List, pause and resume schedules."),
    "keys": ("commands.keys:app", "Create, list and revoke API keys."),
    "events": ("commands.events:app", "Rebuild the event stream."),
    "database": ("commands.database:app", "Create or upgrade the tables."),
    "capabilities": ("commands.capabilities:capabilities", "Show what an engine implements."),
}


def _application(**settings: Any) -> typer.Typer:
    # Rich's help would double the start-up time, and would read users' arguments in errors as markup.
    return typer.Typer(add_completion=False, rich_markup_mode=None, **settings)


def load_command(name: str) -> Any:
    module, attribute = COMMANDS[name][0].split(":")
    target = getattr(import_module(f"flowkeel.cli.{module}"), attribute)
    holder = _application()
    if isinstance(target, typer.Typer):
        holder.add_typer(target, name=name, no_args_is_help=True)
    else:
        holder.command(name)(target)
    _make_strict(holder)
    return typer.main.get_group(holder).commands[name]


def _make_strict(application: typer.Typer) -> None:
    for command in application.registered_commands:
        command.cls = StrictCommand
    for group in application.registered_groups:
        if group.typer_instance:
            _make_strict(group.typer_instance)


class _Root(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, short_help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load_command(name), rest

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (typer.Exit, typer.TyperException):
            raise
        except Exception as error:
            from flowkeel.cli.errors import report

            raise typer.Exit(report(error)) from None


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"flowkeel {version('flowkeel')}")
        raise typer.Exit(exits.OK)


app = _application(cls=_Root, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback()
def _flowkeel(
    version: Annotated[
        bool, typer.Option("--version", help="Print the release.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """A durable workflow engine that runs exactly the declared graph, and undoes what a failure leaves.

    Each option has a variable named after it, such as FLOWKEEL_ADDRESS. Exit status: 0 completed or
    valid, 1 failed or cancelled, 2 refused, 3 left waiting.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    # gRPC reads these when it is imported. Its C core logs in a format of its own, and its fork handlers
    # can abort a subprocess that a node starts.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    typer.main.get_command(app).main(arguments, prog_name="flowkeel")
