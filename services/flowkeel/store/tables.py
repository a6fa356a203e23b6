"""Every table's columns, for both databases. Keys and indexes are in migrations.py.

To add a column, add a field annotated with `AddedIn` to the row's class, or a keyword here. The migration,
the commit's statements and the reads of whole rows then include it.
"""

from typing import Annotated, Any, Final

from flowkeel.store.columns import AddedIn, Table
from flowkeel.store.rows import (
    ChildWait,
    LogRow,
    RunRow,
    Slot,
    SmallInt,
    StoredKey,
    StoredSchedule,
    TagRow,
    Version,
)

RUNS: Final = Table("runs", RunRow)
RUN_TAGS: Final = Table("run_tags", TagRow)
LOG: Final = Table("log", LogRow)
WAITS: Final = Table("waits", ChildWait)
SLOTS: Final = Table("slots", Slot, ticket=int, admitted=bool)
VERSIONS: Final = Table("versions", Version, tenant=str, latest=bool, definition=bytes)
SCHEDULES: Final = Table("schedules", StoredSchedule, trigger_id=str, partition=SmallInt, timing=str)
API_KEYS: Final = Table("api_keys", StoredKey)

_Report = Annotated[str, AddedIn(2, default_sql="''")]
TABLES: Final[tuple[Table[Any], ...]] = (
    *(RUNS, RUN_TAGS, LOG, WAITS, SLOTS, VERSIONS, SCHEDULES, API_KEYS),
    Table("replicas", replica_id=str, address=str, expires_at_ms=int, leaving=bool, report=_Report),
    Table("partitions", partition=SmallInt, epoch=int, owner=str | None),
    Table("cursors", partition=SmallInt, position=int),
    Table("catalogues", tenant=str, revision=int),
    Table("node_types", tenant=str, type_id=str, declaration=bytes),
    Table("bundles", tenant=str, digest=str, data=bytes),
    Table("task_queues", tenant=str, epoch=int, edition=int, saved_at_ms=int, state=bytes | None),
)
