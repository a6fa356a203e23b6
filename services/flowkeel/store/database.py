"""What the store needs of a database.

SQL is written once, for PostgreSQL, in the subset that `sqlite.translate` can rewrite. A transaction
is a generator that yields statements and is sent their rows, so SQLite can run it whole on its thread.
"""

from collections.abc import Generator, Sequence
from typing import Any, Protocol, TypeVar

from flowkeel.store.rows import Commit

T = TypeVar("T")
Row = Any  # a tuple, or something that unpacks like one
Statement = tuple[Any, ...]  # SQL, then its arguments
Script = Generator[Statement, Sequence[Row], T]


class SqlSession(Protocol):
    async def fetch(self, sql: str, *arguments: Any) -> Sequence[Row]:
        """Run one statement as its own transaction."""

    async def transact(self, script: Script[T]) -> T:
        """Run all of the script's statements, or none."""


class Database(Protocol):
    place: str  # names it in messages

    @property
    def general(self) -> SqlSession: ...

    @property
    def leases(self) -> SqlSession:
        """Never waits behind commits or reads, where other replicas could be watching."""

    async def write(self, commit: Commit) -> bool:
        """Write the commit, or write nothing and return False."""

    async def evict_frozen_writers(self) -> None:
        """End the transactions of clients that stopped part-way and still hold locks."""

    async def close(self) -> None: ...
