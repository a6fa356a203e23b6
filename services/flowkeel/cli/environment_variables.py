"""The FLOWKEEL_ variables, each of which stands for the option that it is named after."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, Final

import typer
from typer.core import TyperOption

_PREFIX: Final = "FLOWKEEL_"
# core.http's credentials, and what Kubernetes sets for a Service whose name starts with flowkeel.
_NOT_AN_OPTION: Final = re.compile(
    r"HTTP_(SECRET|ORIGIN|HEADER)_\w+|(\w+_)?(SERVICE_(HOST|PORT)|PORT_\d+_(TCP|UDP|SCTP))\w*"
)
_SERVICE_LINK: Final = re.compile(r"(tcp|udp|sctp)://.+")
# Any other empty variable counts as unset. An empty token must not turn authentication off.
_MEANT_WHEN_EMPTY: Final = ("--service-token", "--http")
_LIKENESS: Final = 0.8


def name_of(option: str) -> str:
    return _PREFIX + option.removeprefix("--").upper().replace("-", "_")


def _ours() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX)
        and not _NOT_AN_OPTION.fullmatch(name.removeprefix(_PREFIX))
        and not (name.endswith("_PORT") and _SERVICE_LINK.fullmatch(value))
    }


def ignore_kubernetes_links(options: dict[str, TyperOption]) -> None:
    """Kubernetes sets FLOWKEEL_NATS_PORT for a Service called flowkeel-nats, and it is no port number."""
    for name, option in options.items():
        if name_of(name) in os.environ and name_of(name) not in _ours():
            option.envvar = None


def empty_values(options: dict[str, TyperOption]) -> dict[str | None, str]:
    """Defaults for the options whose variable is set but empty, which Typer would take for unset."""
    return {
        options[name].name: ""
        for name in _MEANT_WHEN_EMPTY
        if name in options and os.environ.get(name_of(name)) == ""
    }


def check_spelling(ctx: Any, unset_options: set[str]) -> None:
    """Only names like those of the options left unset are judged, since users have variables of their own."""
    wanted = sorted(name_of(option).removeprefix(_PREFIX) for option in unset_options)
    for name in _ours():
        stem = name.removeprefix(_PREFIX)
        words = set(stem.split("_"))
        misspelt = get_close_matches(stem.upper(), wanted, 1, _LIKENESS)
        alike = misspelt or [
            each for each in wanted if words <= (theirs := set(each.split("_"))) or theirs <= words
        ]
        if alike and stem not in wanted and name not in _every_variable(ctx):
            message = f"the variable {name!r} stands for no option; did you mean {_PREFIX}{alike[0]}?"
            if misspelt:
                ctx.fail(message)
            typer.echo(f"warning: {message}", err=True)


def _every_variable(ctx: Any) -> Iterator[str]:
    """Commands are slow to import, so those that share an environment with most others come first."""
    root = ctx.find_root().command
    yield from _variables_of(ctx.command)
    for name in sorted(root.commands, key=lambda name: name not in ("dev", "serve")):
        yield from _variables_of(root.resolve_command(ctx, [name])[1])


def _variables_of(command: Any) -> Iterator[str]:
    yield from (each.envvar for each in command.params if each.envvar)
    for child in getattr(command, "commands", {}).values():
        yield from _variables_of(child)
