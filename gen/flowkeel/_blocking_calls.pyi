# Generated from flowkeel.sdk._client by `make gen`. Do not edit.

from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
from datetime import datetime
from flowkeel.model.errors import Issue
from flowkeel.model.node_types import NodeType
from flowkeel.sdk._client.compensation import ActionOptions
from flowkeel.sdk._client.runs import StartOptions
from flowkeel.sdk._client.workflows import Definition
from flowkeel.sdk._nodes import AnyNode
from flowkeel.sdk._results import Ancestry
from flowkeel.sdk._results import AuditEntry
from flowkeel.sdk._results import CancelOutcome
from flowkeel.sdk._results import Capabilities
from flowkeel.sdk._results import Compensation
from flowkeel.sdk._results import Effect
from flowkeel.sdk._results import Event
from flowkeel.sdk._results import EventPage
from flowkeel.sdk._results import Identity
from flowkeel.sdk._results import Key
from flowkeel.sdk._results import NewKey
from flowkeel.sdk._results import Page
from flowkeel.sdk._results import PinnedPlan
from flowkeel.sdk._results import Run
from flowkeel.sdk._results import RunHandle
from flowkeel.sdk._results import RunResult
from flowkeel.sdk._results import RunSummary
from flowkeel.sdk._results import Schedule
from flowkeel.sdk._results import Workflow
from flowkeel.sdk._results import WorkflowVersion
from flowkeel.wire.channels import Tls
from typing import Any
from typing import Unpack

class BlockingCalls:

    def get_capabilities(self) -> Capabilities:
        ...

    def republish_events(self, *, created_from: datetime | None=None) -> Iterator[int]:
        """Publish stored events again under their own ids, yielding how many NATS has taken so far.

        After a restart of the engine the work, and the count, start again.
        """

    def list_schedules(self, *, workflow_id: str | None=None) -> list[Schedule]:
        ...

    def pause_schedule(self, workflow_id: str, trigger_id: str) -> Schedule:
        ...

    def resume_schedule(self, workflow_id: str, trigger_id: str) -> Schedule:
        ...

    def create_key(self, tenant: str, principal: str, scopes: Iterable[str]) -> NewKey:
        """Needs the service token. It is not sent again after a failure, which could make two keys."""

    def list_keys(self, *, tenant: str | None=None) -> list[Key]:
        ...

    def revoke_key(self, key_id: str) -> Key:
        ...

    def who_am_i(self) -> Identity:
        ...

    def __init__(self, address: str | None=None, *, api_key: str | None=None, tls: Tls | None=None, tenant: str | None=None, principal: str | None=None, patience_s: float=60.0, connect_timeout_s: float=5.0, decimals: bool=False) -> None:
        """`address` and `api_key` default to FLOWKEEL_ADDRESS and FLOWKEEL_API_KEY.

        A call keeps trying through an outage for `patience_s`, or for `connect_timeout_s` while the
        address has never answered. `tenant` and `principal` say who calls when no API key does.
        With `decimals`, each number with a fraction is read as a Decimal with its scale, not as a float.
        """

    def close(self) -> None:
        """Calls still waiting raise `flowkeel.client_closed`. Their runs go on."""

    def list_owed(self, *, workflow_id: str | None=None, page_size: int=100, page_token: str | None=None) -> Page[RunSummary]:
        """Runs whose compensation is unfinished, held or partial."""

    def get_compensation(self, run_id: str) -> Compensation:
        ...

    def request_compensation(self, run_id: str, **options: Unpack[ActionOptions]) -> Compensation:
        """Undo a run's effects, stopping it first if it is live."""

    def retry_compensation(self, run_id: str, ordinal: int | None=None, **options: Unpack[ActionOptions]) -> Compensation:
        """Try a held or failed entry again, under the same effect id."""

    def skip_compensation(self, run_id: str, ordinal: int | None=None, **options: Unpack[ActionOptions]) -> Compensation:
        """Waive one entry. Needs a `justification`."""

    def substitute_compensation(self, run_id: str, ordinal: int | None=None, *, type_id: str, inputs: Mapping[str, Any] | None=None, **options: Unpack[ActionOptions]) -> Compensation:
        """Retry an entry with another node type, in a new plan version that voids earlier approvals."""

    def terminate_compensation(self, run_id: str, **options: Unpack[ActionOptions]) -> Compensation:
        """Waive all that is left and close the plan for good."""

    def confirm_effect(self, run_id: str, ordinal: int | None=None, *, outputs: Mapping[str, Any] | None=None, node_id: str='', effect_id: str='', hold: bool=False, **options: Unpack[ActionOptions]) -> Compensation:
        """Say that an effect of unknown outcome happened, with these outputs.

        Its undo goes on from them. With `hold` nothing is undone yet, and a resume builds on them.
        """

    def dismiss_effect(self, run_id: str, ordinal: int | None=None, *, node_id: str='', effect_id: str='', hold: bool=False, **options: Unpack[ActionOptions]) -> Compensation:
        """Say that an effect of unknown outcome did not happen. Needs a `justification`.

        The rest of the undo goes on. With `hold` it waits, and a resume runs the node again.
        """

    def list_audit(self, run_id: str) -> list[AuditEntry]:
        ...

    def cancel(self, run_id: str, *, reason: str='', keep_effects: bool=False) -> str:
        """Stop new work, and undo effects if the workflow says so. Returns `cancelling` or `cancelled`.

        With `keep_effects`, an operator ends a run that is set aside at once, and nothing is undone.
        """

    def cancel_many(self, run_ids: Iterable[str], *, reason: str='') -> list[CancelOutcome]:
        """Cancel any number of runs. One's refusal is in its outcome, and does not stop the rest."""

    def pause(self, run_id: str, *, reason: str='', immediate: bool=False) -> str:
        """Start no more nodes. With `immediate`, running attempts are cut short and start again on resume."""

    def resume(self, run_id: str, *, reason: str='') -> str:
        """Let a paused run go on. To go on from a failure, `fork` with the mode `resume`."""

    def retry(self, run_id: str) -> str:
        """Try a run that is set aside again now. Returns its status, or raises with why it still is."""

    def signal(self, run_id: str, name: str, payload: object=..., *, signal_id: str | None=None) -> bool:
        """Send an external event. Returns False if the run had already seen this `signal_id`."""

    def fork(self, run_id: str, mode: str, *, from_sequence: int | None=None, overlay: Mapping[str, Any] | None=None, idempotency_key: str | None=None) -> RunHandle:
        """Make a new run from this one's log. `mode` is `replay`, `branch` or `resume`."""

    def resolve(self, run_id: str, value: object, *, node_id: str | None=None, interrupt_id: str | None=None) -> str:
        """Answer an open interrupt, as with `{"action": "accept"}`, and return the run's status.

        Name it by `interrupt_id` or `node_id`, or by neither when it is the only one open.
        """

    def start(self, workflow_id: str, inputs: object=None, **options: Unpack[StartOptions]) -> RunHandle:
        """Return once the run is durable. `inputs` is a dict or a dataclass."""

    def run(self, workflow_id: str, inputs: object=None, **options: Unpack[StartOptions]) -> RunResult:
        """Start a run and wait for it to end, however it ends."""

    def result(self, run_id: str) -> RunResult:
        """Wait for a run to end, however it ends."""

    def get_run(self, run_id: str, *, node_id: str | None=None, omit_node_values: bool=False) -> Run:
        ...

    def list_runs(self, *, workflow_id: str | None=None, status: str | None=None, compensation_status: str | None=None, tag: str | None=None, tags: Iterable[str]=(), created_from: datetime | None=None, created_before: datetime | None=None, attention: Iterable[str]=(), page_size: int=100, page_token: str | None=None) -> Page[RunSummary]:
        """Runs that pass every filter, newest first. A run must have `tag` and each of `tags`."""

    def events(self, run_id: str, *, from_sequence: int=0) -> Iterator[Event]:
        """Past and then live events up to the terminal one, with no gap or repeat across restarts."""

    def list_events(self, run_id: str, *, from_sequence: int=0, wait_ms: int=0) -> EventPage:
        """A page of stored events, those after the terminal one included."""

    def get_effects(self, run_id: str) -> list[Effect]:
        """Every attempt at an effect or at its undo."""

    def get_ancestry(self, run_id: str) -> Ancestry:
        ...

    def register(self, *definitions: Definition, nodes: Iterable[AnyNode | NodeType]=()) -> list[WorkflowVersion]:
        """Store all the definitions (dicts, paths or Documents) and node types, or none.

        A refusal's `issues` lists every fault.
        """

    def validate(self, *definitions: Definition, nodes: Iterable[AnyNode | NodeType]=()) -> list[Issue]:
        """What `register` would refuse. Stores nothing."""

    def get_workflow(self, workflow_id: str, *, digest: str | None=None) -> Workflow:
        """The version with that digest, or the latest."""

    def list_workflows(self, *, page_size: int=100, page_token: str | None=None) -> Page[WorkflowVersion]:
        ...

    def list_workflow_versions(self, workflow_id: str, *, page_size: int=100, page_token: str | None=None) -> Page[WorkflowVersion]:
        ...

    def get_plan(self, workflow_id: str | None=None, *, plan_digest: str | None=None) -> PinnedPlan:
        """What a run started now would pin, or with `plan_digest` what an earlier run did."""

    def declare_node_types(self, nodes: Iterable[AnyNode | NodeType]) -> None:
        ...

    def list_node_types(self) -> list[NodeType]:
        ...
