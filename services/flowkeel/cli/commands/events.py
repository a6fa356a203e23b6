from time import monotonic
from typing import Annotated, Final

from typer import Option, Typer

from flowkeel.cli import terminal
from flowkeel.cli.options import instant
from flowkeel.cli.remote import Remote, calls_engine
from flowkeel.model.wording import count
from flowkeel.sdk import Client

_REPORT_EVERY_S: Final = 2.0

app = Typer(help="Rebuild the event stream from the database.")


@app.command()
@calls_engine
async def republish(
    client: Client,
    remote: Remote,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only runs created since: a time, or 2h.")
    ] = None,
) -> None:
    """Publish the tenant's stored events again, under their own ids."""
    published, reported_at = 0, monotonic()
    async for published in client.republish_events(created_from=instant(since, "--since")):
        if monotonic() - reported_at > _REPORT_EVERY_S:
            reported_at = monotonic()
            terminal.tell([(f"{count(published, 'event')} so far", "dim")])
    summary = f"Published {count(published, 'event')}, counting any that the stream already held."
    remote.show({"events": published}, lambda: [summary])
