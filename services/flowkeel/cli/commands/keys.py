from collections.abc import Iterable
from typing import Annotated

from typer import Argument, Option, Typer

from flowkeel.cli import terminal
from flowkeel.cli.options import invalid
from flowkeel.cli.remote import Remote, calls_engine
from flowkeel.cli.terminal import Line, Span, columns
from flowkeel.cli.views.words import facts, moment
from flowkeel.model.ids import DEFAULT_TENANT
from flowkeel.sdk import Client, Key
from flowkeel.wire.enums import SCOPE

Scopes = Annotated[
    list[str],
    Option("--scope", metavar="SCOPE", help=f"{', '.join(SCOPE.number)}. Repeatable, or with commas."),
]

app = Typer(help="Create, list and revoke API keys. All but whoami need the service token.")


class _KeyMaker(Remote):
    async def check_principal(self, client: Client) -> None:
        """Nothing to check: here --principal names the new key's principal, not the caller's."""


def _lines(keys: Iterable[Key]) -> list[Line]:
    rows: list[list[Span]] = [
        [
            key.key_id,
            key.tenant,
            key.principal,
            ",".join(key.scopes),
            moment(key.created_at),
            (moment(key.revoked_at), "red"),
        ]
        for key in keys
    ]
    return columns(rows, ("key", "tenant", "principal", "scopes", "created", "revoked"))


@app.command()
@calls_engine
async def create(client: Client, remote: _KeyMaker, scopes: Scopes) -> None:
    """Make a key for --principal in --tenant, and print its secret."""
    if not remote.principal:
        raise invalid("expected --principal, the name that audit trails and approver lists know the key by")
    words = [word.strip() for given in scopes for word in given.split(",")]
    made = await client.create_key(remote.tenant or DEFAULT_TENANT, remote.principal, words)
    if not remote.as_json:
        terminal.tell(*_lines([made.key]), "", [("Its secret, which is shown only this once:", "yellow")])
    remote.show(made, lambda: [made.secret])


@app.command("list")
@calls_engine
async def list_keys(client: Client, remote: Remote) -> None:
    """List the keys of --tenant, or of all tenants."""
    keys = await client.list_keys(tenant=remote.tenant)
    remote.show({"keys": keys}, lambda: _lines(keys), "No keys.")


@app.command()
@calls_engine
async def revoke(
    client: Client, remote: Remote, key_id: Annotated[str, Argument(metavar="KEY", help="The key's id.")]
) -> None:
    """End a key for good, on open streams too."""
    key = await client.revoke_key(key_id)
    remote.show(key, lambda: _lines([key]))


@app.command()
@calls_engine
async def whoami(client: Client, remote: Remote) -> None:
    """Show what the caller's own key is bound to."""
    me = await client.who_am_i()
    remote.show(
        me, lambda: facts({"Tenant": me.tenant, "Principal": me.principal, "Scopes": ",".join(me.scopes)})
    )
