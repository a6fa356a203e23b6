"""Makes a PostgreSQL database ready for this release, and shuts older releases out of it."""

from typing import Final

import structlog

from flowkeel.model.errors import FlowkeelError
from flowkeel.store.database import Script
from flowkeel.store.migrations import FORMAT_VERSION, migrate, stored_format
from flowkeel.store.postgres_commit import row_types

log = structlog.get_logger()

_OLDEST_SERVER: Final = 14
_FUNCTIONS: Final = (
    """CREATE FUNCTION now_ms() RETURNS bigint LANGUAGE sql STABLE
       AS 'SELECT (extract(epoch FROM statement_timestamp()) * 1000)::bigint'""",
    """CREATE FUNCTION lock_key(key text) RETURNS void LANGUAGE sql
       AS 'SELECT pg_advisory_xact_lock(hashtextextended(key, 0))'""",
    """CREATE FUNCTION run_is_missing() RETURNS boolean LANGUAGE plpgsql
       AS 'BEGIN RAISE foreign_key_violation; END'""",
)
_REFUSE: Final = """
CREATE OR REPLACE FUNCTION refuse_older_release() RETURNS trigger LANGUAGE plpgsql
AS $$BEGIN RAISE 'a newer Flowkeel has upgraded the database: replace this process'; END$$
"""
# Only Flowkeel's own connections are refused. psql and backup tools have other application names.
_FENCE: Final = f"""
CREATE OR REPLACE TRIGGER older_releases BEFORE {{writes}} ON {{table}}
WHEN (current_setting('application_name') LIKE 'flowkeel%'
      AND current_setting('flowkeel.format', true) IS DISTINCT FROM '{FORMAT_VERSION}')
EXECUTE FUNCTION refuse_older_release()
"""
# A migration raises every epoch, which refuses an older release's commits. These cover its other writes.
_FENCED: Final = {"runs": "DELETE"} | dict.fromkeys(
    ("replicas", "partitions", "catalogues", "bundles", "schedules", "api_keys"), "INSERT OR UPDATE OR DELETE"
)
_RIGHTS: Final = """
SELECT relname FROM pg_class WHERE relnamespace = 'flowkeel'::regnamespace AND CASE relkind
    WHEN 'S' THEN NOT has_sequence_privilege(oid, 'USAGE, UPDATE')
    WHEN 'r' THEN EXISTS (SELECT FROM unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed
                          WHERE NOT has_table_privilege(oid, needed)) END
ORDER BY 1
"""


def prepare(place: str) -> Script[None]:
    """A database that is ready is only read, so a role with rights to its data alone can start."""
    [(version, fsync)] = yield (
        "SELECT current_setting('server_version_num')::int / 10000, current_setting('fsync')::bool",
    )
    if version < _OLDEST_SERVER:
        raise FlowkeelError(
            "validation_error", f"{place}: expected version {_OLDEST_SERVER} or later, found {version}"
        )
    if not fsync:  # unlike synchronous_commit, no session can turn it on
        log.warning("the server has fsync off, so a power cut can lose runs", database=place)
    yield ("SET LOCAL search_path = flowkeel",)  # in case a pooler has reset the session's
    yield ("SELECT pg_advisory_xact_lock(hashtextextended('flowkeel migrations', 0))",)
    if not (yield ("SELECT FROM pg_namespace WHERE nspname = 'flowkeel'",)):
        yield ("CREATE SCHEMA flowkeel",)
    yield from _check_rights(place)
    if not (yield ("SELECT FROM pg_tables WHERE schemaname = 'flowkeel' AND tablename = 'stored_format'",)):
        for function in _FUNCTIONS:
            yield (function,)
    elif (yield from stored_format(place)) == FORMAT_VERSION:
        return
    else:
        # Running replicas lock these in this order, so taking them first makes a deadlock unlikely.
        yield ("LOCK TABLE partitions, replicas",)
    for row_type in row_types():
        yield (row_type,)
    yield from migrate(place)
    yield (_REFUSE,)
    for table, writes in _FENCED.items():
        yield (_FENCE.format(table=table, writes=writes),)


def _check_rights(place: str) -> Script[None]:
    [(usable,)] = yield ("SELECT has_schema_privilege('flowkeel', 'USAGE')",)
    if lacking := [name for (name,) in (yield (_RIGHTS,))] if usable else ["the schema"]:
        raise FlowkeelError(
            "validation_error",
            f"{place}: this role lacks rights to {', '.join(lacking)}. Grant it USAGE on the schema flowkeel "
            "and its sequences, and SELECT, INSERT, UPDATE and DELETE on its tables.",
        )
