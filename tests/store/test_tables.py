"""The schema that the migrations build is the one that store/tables.py describes."""

import hashlib
import re
from pathlib import Path

import pytest

from flowkeel.store import migrations
from flowkeel.store.open import open_store
from flowkeel.store.sqlite import translate
from flowkeel.store.tables import TABLES
from tests.store.saved.finishing import load

POSTGRES_COLUMNS = """
SELECT table_name, column_name, data_type, is_nullable = 'YES'
FROM information_schema.columns WHERE table_schema = 'flowkeel'
"""
SQLITE_COLUMNS = """
SELECT t.name, c.name, lower(c.type), NOT (c."notnull" OR c.pk)
FROM sqlite_schema AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'
"""
# A digest of the statements of each released stored format. Add a line at each release, and change none.
RELEASED = {1: "6f8675bd0a517086"}


@pytest.mark.parametrize("saved", [None, "format-1"])
async def test_the_migrated_schema_is_the_described_one(database_url, saved):
    if saved:
        await load(Path(__file__).parent / "saved" / saved, database_url)
    on_sqlite = database_url.startswith("sqlite")
    store = await open_store(database_url)
    found = await store.database.general.fetch(SQLITE_COLUMNS if on_sqlite else POSTGRES_COLUMNS)
    await store.close()

    described = {("stored_format", "version", "integer", False)}
    for table in TABLES:
        for name, stored, *_ in table.all_columns:
            sql_type = translate(stored.sql_type) if on_sqlite else stored.sql_type
            if on_sqlite and (table.name, name) == ("slots", "ticket"):
                sql_type = "integer"  # the only type that SQLite numbers by itself
            described.add((table.name, name, sql_type, stored.nullable))
    assert set(map(tuple, found)) == described


@pytest.mark.parametrize("released", RELEASED)
def test_a_released_step_is_never_edited(released):
    text = re.sub(r"\s+", " ", ";".join(migrations.step_to(released)))
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == RELEASED[released]
