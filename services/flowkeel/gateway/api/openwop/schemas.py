"""OpenWOP's requests and replies. Users' values stay encoded, so that no digit of a number is lost.

The classes' names appear in /openapi.json, and so in the clients that are generated from it.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, Struct

from flowkeel.gateway.api.proto_json import Uint64, Value
from flowkeel.model.envelope import Envelope


class Request(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Reply(Struct, rename="camel", omit_defaults=True):
    pass


class CreateRun(Request):
    workflow_id: str
    inputs: Value = UNSET
    configurable: Value = UNSET
    metadata: Value = UNSET
    tags: list[str] | None = None
    tenant_id: str | None = None
    scope_id: str | None = None


class Reason(Request):
    reason: str | None = None


class BulkCancel(Request):
    run_ids: list[str]
    reason: str | None = None


class Pause(Reason):
    drain_policy: Literal["drain-current-node", "immediate"] | None = None


class Fork(Request):
    mode: Literal["replay", "branch"]
    from_seq: Uint64 | None = None
    run_options_overlay: Value = UNSET


class Resolve(Request):
    resume_value: Raw


class ListRuns(Request, forbid_unknown_fields=False):  # OpenWOP has a host ignore filters that it lacks
    limit: Annotated[int, Meta(ge=1, le=2**32 - 1)] = 100
    cursor: str = ""
    workflow_id: str = ""
    status: str = ""


class Poll(Request):
    after_sequence: Annotated[int, Meta(ge=-1, le=2**62)] = -1
    timeout: Annotated[int, Meta(ge=1, le=60)] | None = None


class Stream(Request):
    stream_mode: str = "updates"
    buffer_ms: Annotated[int, Meta(ge=0, le=5000)] = 0
    resumable: bool = False


class RunStanding(Reply):
    run_id: str
    status: str


class Created(RunStanding):
    events_url: str
    status_url: str


class Forked(RunStanding):
    source_run_id: str
    mode: str
    events_url: str
    from_seq: int


class Resolved(RunStanding):
    node_id: str


class CancelOutcome(Reply):
    run_id: str
    ok: bool
    status: str | None = None
    error: dict[str, Any] | None = None


class CancelOutcomes(Reply):
    results: list[CancelOutcome]


class RunError(Reply):
    code: str
    message: str
    details: Value = UNSET


class Snapshot(RunStanding):
    workflow_id: str
    owner: dict[str, Any]
    event_log_schema_version: int
    compensation_status: str
    started_at: str
    completed_at: str | None = None
    current_node_id: str | None = None
    parent_run_id: str | None = None
    error: RunError | None = None
    tags: list[str] | None = None
    metadata: Value = UNSET
    configurable: Value = UNSET
    inputs: Value = UNSET
    variables: Value = UNSET
    node_states: dict[str, dict[str, Any]] | None = None


class Snapshots(Reply):
    runs: list[Snapshot]
    next_cursor: str | None = None


class Polled(RunStanding):
    events: list[Envelope]
    last_sequence: int
    is_terminal: bool


class PlanEntry(Reply):
    node_id: str
    order: int
    irreversible_effect: bool = False


class Attempt(Reply):
    node_id: str
    attempt: int
    outcome: str
    at: str
    reason: str = ""


class Unwind(RunStanding):
    plan: list[PlanEntry]
    attempts: list[Attempt]


class Effect(Reply):
    effect_id: str
    node_id: str
    attempt: int
    keying: str
    state: str
    at: str


class Ledger(Reply):
    run_id: str
    effects: list[Effect]


class Parent(Reply):
    run_id: str
    host_id: str
    cause: str


class Ancestry(Reply):
    run_id: str
    host_id: str
    parent: Parent | None


class Refusal(Reply):
    error: str
    message: str
    details: dict[str, Any] | None = None
