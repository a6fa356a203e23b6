"""Opens the store that a URL names."""

import time
from collections.abc import Callable

from flowkeel.model.errors import FlowkeelError
from flowkeel.store.sqlite import Sqlite
from flowkeel.store.store import Store

__all__ = ["Store", "open_store"]


def system_time_ms() -> int:
    return time.time_ns() // 1_000_000


async def open_store(url: str, *, now_ms: Callable[[], int] = system_time_ms) -> Store:
    """Connect and migrate. `now_ms` replaces the clock of a SQLite store; PostgreSQL keeps its own."""
    url = url.strip()  # a secret that was made from a file ends in a newline
    scheme, _, rest = url.partition("://")
    if scheme in ("postgresql", "postgres"):
        from flowkeel.store.postgres import open_postgres  # asyncpg is slow to import

        return Store(await open_postgres(url))
    if scheme == "sqlite" and rest:
        database = Sqlite(rest)
        await database.open(now_ms)
        return Store(database)
    raise FlowkeelError(
        "validation_error",
        "expected a database URL like postgresql://user@host/name or sqlite:///path/to/file, found neither",
    )
