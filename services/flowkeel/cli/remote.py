"""What every command that calls an engine shares: how to reach it, and the choice of text or JSON."""

import asyncio
import functools
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Final, TypeVar
from urllib.parse import unquote

import typer
from typer import Option

from flowkeel.cli import environment_variables, terminal
from flowkeel.cli.options import AsJson, invalid
from flowkeel.cli.serving.options import with_groups
from flowkeel.cli.terminal import Line
from flowkeel.sdk import Client, FlowkeelError, Page
from flowkeel.wire.channels import DEFAULT_ADDRESS, Tls

Item = TypeVar("Item")

_LARGEST_PAGE: Final = 1000
_PATIENCE_S: Final = 60.0
_CONNECT_TIMEOUT_S: Final = 1.0  # a person who mistyped an address should hear so at once
# Repeated in the commands that we print. Credentials never are.
_REPEATED: Final = ("address", "tenant", "tls", "tls_ca", "tls_cert", "tls_key", "tls_server_name")


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


def _file(help: str) -> Any:
    return Option(metavar="FILE", exists=True, dir_okay=False, help=help)


@dataclass(frozen=True)
class ConnectionOptions:
    address: Annotated[str, _text("HOST:PORT", "The engine.")] = DEFAULT_ADDRESS
    api_key: Annotated[str | None, _text("KEY", "Prefer the variable.")] = field(default=None, repr=False)
    service_token: Annotated[str | None, _text("TOKEN", "Used when there is no key.")] = field(
        default=None, repr=False
    )
    tenant: Annotated[str | None, _text("NAME", "The tenant, when no key says.")] = None
    tls: Annotated[bool, Option("--tls", help="Use TLS. Any other --tls option implies it.")] = False
    tls_ca: Annotated[Path | None, _file("Trust this CA, not the system's roots.")] = None
    tls_cert: Annotated[Path | None, _file("A client certificate, for mutual TLS.")] = None
    tls_key: Annotated[Path | None, _file("Its private key.")] = None
    tls_server_name: Annotated[str | None, _text("NAME", "Expect this name in the certificate.")] = None

    def settings(self) -> dict[str, Any]:
        """The keywords that the SDK's Client and Worker have in common."""
        if bool(self.tls_cert) != bool(self.tls_key):
            raise invalid("expected --tls-cert and --tls-key together, found one of them")
        tls = Tls(self.tls_ca, self.tls_cert, self.tls_key, self.tls_server_name)
        return {
            "address": self.address,
            "api_key": self.api_key or self.service_token or "",
            "tenant": self.tenant,
            "tls": tls if self.tls or tls != Tls() else None,
        }

    def command(self, *words: object) -> str:
        """A command line that reaches the same engine from the same shell."""
        options: list[object] = []
        for name in _REPEATED:
            value = getattr(self, name)
            implied = os.environ.get(environment_variables.name_of(name), getattr(ConnectionOptions, name))
            if value and str(value) != implied:
                options += ["--" + name.replace("_", "-"), *([] if value is True else [value])]
        return terminal.shell("flowkeel", *words, *options)


@dataclass(frozen=True)
class Remote(ConnectionOptions):
    principal: Annotated[str | None, _text("NAME", "Who acts, when no key says.")] = None
    as_json: AsJson = False

    def open(self, patience_s: float = _PATIENCE_S) -> Client:
        return Client(
            **self.settings(),
            principal=self.principal,
            patience_s=patience_s,
            connect_timeout_s=_CONNECT_TIMEOUT_S,
            decimals=True,
        )

    async def check_principal(self, client: Client) -> None:
        """A key acts as its own principal, so an approval would be recorded under another name."""
        if self.api_key and self.principal not in (None, os.environ.get("FLOWKEEL_PRINCIPAL")):
            actual = (await client.who_am_i()).principal
            if actual != unquote(self.principal or actual):
                fix = "leave --principal out, or use the service token in place of the key"
                raise FlowkeelError("forbidden", f"--principal: this API key acts only as {actual}; {fix}")

    def show(self, value: object, lines: Callable[[], Iterable[Line]], if_none: str = "") -> None:
        if self.as_json:
            terminal.say_json(value)
        elif text := list(lines()):
            terminal.say(*text)
        elif if_none:
            terminal.tell(if_none)


def calls_engine(command: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Make a command of `async def command(client, remote, ...)`, whose result is its exit status."""

    async def call(remote: Remote, given: dict[str, Any]) -> int | None:
        async with remote.open() as client:
            await remote.check_principal(client)
            return await command(client, remote, **given)

    @functools.wraps(command)
    def blocking(remote: Remote, **given: Any) -> None:
        raise typer.Exit(asyncio.run(call(remote, given)) or 0)

    _, remote, *own = inspect.signature(command).parameters.values()
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, remote)]
    blocking.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_groups(blocking)


async def gather_pages(fetch: Callable[..., Awaitable[Page[Item]]], limit: int, **filters: Any) -> list[Item]:
    """Up to `limit` items, or all for 0. Says so when there are more."""
    items: list[Item] = []
    token = None
    while True:
        size = min(limit - len(items), _LARGEST_PAGE) if limit else _LARGEST_PAGE
        page = await fetch(page_size=size, page_token=token, **filters)
        items += page.items
        token = page.next_page_token
        if not token:
            return items
        if 0 < limit <= len(items):
            terminal.tell([(f"Only the first {limit:,} are listed; --limit 0 lists all.", "dim")])
            return items
