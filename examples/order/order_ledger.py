"""The shop's books: one SQLite row for each thing that really happened. Run this file to print them.

A task can be delivered more than once, always with the same effect id. That id is the row's key, so
the second delivery changes nothing and gets the first one's answer.
"""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

_SCHEMA = """CREATE TABLE IF NOT EXISTS entries (
    number INTEGER PRIMARY KEY,
    effect_id TEXT NOT NULL UNIQUE,
    run_id TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    cents INTEGER NOT NULL,
    deliveries INTEGER NOT NULL DEFAULT 1
)"""


def _connect() -> sqlite3.Connection:
    path = Path(os.environ.get("ORDER_LEDGER", ".flowkeel/order-ledger.db"))
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, timeout=30)
    connection.execute(_SCHEMA)
    return connection


def record(effect_id: str, run_id: str, action: str, subject: str, cents: int = 0) -> str:
    """The entry's reference, such as `charge-2`."""
    with closing(_connect()) as connection, connection:
        [(number,)] = connection.execute(
            """INSERT INTO entries (effect_id, run_id, action, subject, cents) VALUES (?, ?, ?, ?, ?)
               ON CONFLICT (effect_id) DO UPDATE SET deliveries = deliveries + 1 RETURNING number""",
            (effect_id, run_id, action, subject, cents),
        )
    return f"{action}-{number}"


def show() -> None:
    with closing(_connect()) as connection:
        rows = connection.execute("SELECT number, action, subject, cents FROM entries ORDER BY 1").fetchall()
    for number, action, subject, cents in rows:
        print(f"  {f'{action}-{number}':<12} {subject:<12} {f'{cents:+d}' if cents else '':>6}".rstrip())
    print(f"  {'balance in cents':<25} {sum(row[3] for row in rows):>6}")


if __name__ == "__main__":
    show()
