import asyncio

import typer

from flowkeel.cli import terminal
from flowkeel.cli.serving.options import Database
from flowkeel.store.migrations import FORMAT_VERSION
from flowkeel.store.open import open_store

app = typer.Typer(help="Prepare the database.", rich_markup_mode=None)


@app.command()
def migrate(*, database: Database) -> None:
    """Create or upgrade the tables, for services whose role may not. Older releases then stop working."""

    async def open_and_close() -> None:
        await (await open_store(database)).close()

    asyncio.run(open_and_close())
    terminal.say(f"The database is at stored format {FORMAT_VERSION}.")
