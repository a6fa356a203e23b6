"""Where a fork's own log begins, after the copy of its source's: unfinished work is opened again."""

from flowkeel.engine import record_types
from flowkeel.engine.compensation import hooks
from flowkeel.engine.graph import readiness
from flowkeel.engine.lifecycle.start import take_request
from flowkeel.engine.nodes.map import rewound
from flowkeel.engine.state import (
    CANCELLED,
    COMPLETED,
    FAILED,
    OUTCOME_UNKNOWN,
    READY,
    RUN_ENDED,
    RUN_STOPPING,
    RUNNING,
    SETTLED,
    SKIPPED,
    MapRun,
    NodeRun,
    RunState,
    execution_key,
)
from flowkeel.engine.step import applies
from flowkeel.model.ids import effect_id
from flowkeel.model.records import Record


@applies(record_types.COPIED_FROM)
def apply_copied_from(state: RunState, record: Record) -> None:
    state.author_id = record.private["run"]


@applies(record_types.FORKED, needs_plan=False)
def apply_forked(state: RunState, record: Record) -> None:
    fork = record.private
    state.source_id, state.created_at_ms = fork["source"], record.at_ms
    state.publishes = fork["mode"] != "replay"
    # A replay makes no effect and no child, so the ids that it shows are its source's.
    state.author_id = fork["run"] if state.publishes else fork["source"]
    state.parent_id, state.depth, state.paused = "", 0, False
    take_request(state, fork)
    if state.publishes:
        _reopen(state, set(fork.get("retry", ())), resuming=fork["mode"] == "resume")
    hooks.inherit(state, fork)


def _reopen(state: RunState, retried: set[str], resuming: bool) -> None:
    """A branch or a resume starts unfinished work again, as its own. In a replay it just stays open."""
    reopened = _unfinished(state, retried)
    maps = {index: rewound(items, resuming) for index in reopened if (items := state.nodes[index].map)}
    _drop_open_work(state, reopened, maps, resuming)
    _recount_loops(state, reopened)
    state.ready, state.to_skip, state.unhandled, state.running = [], [], None, 0
    readiness.reopen(state, sorted(reopened), next_visit=False)
    for index, items in maps.items():
        state.nodes[index].map = items
    for index in state.failed or ():
        if not state.nodes[index].handled:
            readiness.find_routes(state, state.program.nodes[index], state.nodes[index])


def _unfinished(state: RunState, retried: set[str]) -> set[int]:
    """Nodes with no outcome, failures to be tried again, and the skips that followed from either."""
    reopened: set[int] = set()
    for node, run in zip(state.program.nodes, state.nodes, strict=True):
        if run.status == SKIPPED:
            again = run.cause == RUN_STOPPING or any(
                link.source in reopened and state.program.nodes[link.source].id in retried
                for link in node.incoming
            )
            if again:
                retried.add(node.id)
        else:
            again = node.id in retried or (run.status not in SETTLED and run.cause != RUN_ENDED)
        if again:
            reopened.add(node.index)
    return reopened


def _drop_open_work(state: RunState, reopened: set[int], maps: dict[int, MapRun], resuming: bool) -> None:
    def runs_again(node_id: str, visit: int, item: int | None) -> bool:
        index = state.program.by_id[node_id].index
        if index not in reopened or state.nodes[index].visit != visit:
            return False
        return index not in maps or item not in maps[index].results

    for delivery in state.tasks.values():
        delivery.state = OUTCOME_UNKNOWN
    findings = state.compensation.findings if state.compensation else {}
    reused = dict(state.reused_effects or {}) if resuming else {}
    for delivery in state.ledger if resuming else ():
        execution = delivery.execution
        place = execution.node.id, execution.visit, execution.item
        is_unknown = execution.uncertain and (delivery.state != COMPLETED or execution.effect_id in findings)
        # A branch's ledger also holds deliveries of the run before it, which may yet use or undo their ids.
        if is_unknown and runs_again(*place) and execution.effect_id == effect_id(state.source_id, *place):
            reused[execution_key(*place)] = execution.effect_id
    # What was found not to have happened runs again as any failure does, under a new id.
    state.reused_effects = {key: each for key, each in reused.items() if findings.get(each, "") is not None}
    state.tasks = {}
    state.children = state.timers = state.parked = None
    if state.gates is not None:
        state.gates.open, state.gates.open_by_status = {}, {}
    state.charged -= sum(_refund(state.nodes[index], maps.get(index)) for index in reopened)


def _refund(run: NodeRun, items: MapRun | None) -> int:
    """What was charged for work that will be charged again."""
    own = run.status in (READY, RUNNING, FAILED, CANCELLED)
    return own + (len(items.unstarted) if items and run.execution else 0)


def _recount_loops(state: RunState, reopened: set[int]) -> None:
    if state.loops is None:
        return
    state.loops_due = []
    for loop in state.program.loops:
        state.loops[loop.index].ended &= reopened.isdisjoint(loop.body)
    for loop in state.program.loops:
        run = state.loops[loop.index]
        run.open = sum(index in reopened for index in loop.nodes)
        run.open += sum(not state.loops[inner].ended for inner in loop.inner)
        if not run.open and not run.ended:
            state.loops_due.append(loop.index)


@applies(record_types.RESUME_RESERVED, needs_plan=False)
def apply_resume_reserved(state: RunState, record: Record) -> None:
    state.resumed_by = record.private["fork"]


@applies(record_types.RESUME_CONFIRMED, needs_plan=False)
def apply_resume_confirmed(state: RunState, record: Record) -> None:
    state.dead_letter = False
