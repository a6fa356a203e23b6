"""Making a run from another's log. The fork's own log holds a copy, so it outlives its source."""

from typing import Final

from msgspec.structs import replace

from flowkeel.engine import record_types
from flowkeel.engine.appliers.table import APPLIERS, rebuild
from flowkeel.engine.commands import Fork, ReserveResume
from flowkeel.engine.compensation import hooks
from flowkeel.engine.compensation.state import NO_COMPENSATION
from flowkeel.engine.forks import replay
from flowkeel.engine.lifecycle.start import admit_object, checked_options
from flowkeel.engine.lifecycle.status import status_of
from flowkeel.engine.state import COMPLETED, EffectFact, NodeRun, RunState
from flowkeel.engine.step import Sliced, Step, handles
from flowkeel.model import ids, limits
from flowkeel.model.errors import FlowkeelError, conflict
from flowkeel.model.records import PRIVATE, TERMINAL_TYPES, Record
from flowkeel.model.values import JsonObject, to_text

# How the source stopped is its own affair: a branch or a resume decides that again.
_NOT_COPIED: Final = TERMINAL_TYPES | {
    "run.dead-lettered",
    record_types.STOPPING,
    record_types.SWEPT,
    record_types.ENDING,
    record_types.RESUME_RESERVED,
    record_types.RESUME_CONFIRMED,
}


def fork(step: Step, command: Fork) -> Sliced[None]:
    state = step.state
    source = yield from rebuild(command.source_id, state.program, command.source_records)
    if why := _why_not_forkable(source, command):
        raise FlowkeelError("fork_point_invalid", f"cannot build a fork on {source.run_id}: {why}")
    settings: JsonObject = {
        "run": state.run_id,
        "source": source.run_id,
        "mode": command.mode,
        "fingerprint": command.fingerprint,
        "options": _options(source, command),
    }
    if command.mode == "resume":
        settings["retry"] = _failures_to_retry(source, state.run_id)
        copied = command.source_records
        if not source.resumed_by:
            settings["resumer"] = command.principal
    else:
        copied = _prefix(command)
    if command.mode == "replay":
        yield from _replay(step, source, command.source_records, len(copied), settings)
        return
    if command.mode == "branch":
        facts = yield from built_on(source, command)
        hooks.check_reusable(source, [fact.effect_id for fact in facts], state.run_id)
    settings["limits"] = limits.pinned(state.program.limits, source.program.limits)
    yield from _copy(step, copied, settings | {"slot": source.slot and list(source.slot)})
    if state.awaits_source:
        step.effects.append(hooks.claim(state))


def _why_not_forkable(source: RunState, command: Fork) -> str:
    if not source.program.trusted:
        return "its stored plan is damaged"
    if not source.publishes and command.mode != "replay":
        return "it is a replay, whose effects never happened"
    return (
        f"it is a resume that {source.source_id} has not granted" if hooks.is_unsettled_resume(source) else ""
    )


def built_on(source: RunState, command: Fork) -> Sliced[list[EffectFact]]:
    """The effects that a branch or a resume takes as made."""
    if command.mode == "resume" or not source.effect_facts:
        return source.effect_facts
    return (yield from rebuild(source.run_id, source.program, _prefix(command))).effect_facts


def _options(source: RunState, command: Fork) -> JsonObject | None:
    overlay = admit_object(command.overlay_json, "runOptionsOverlay", source.program.limits)
    if not overlay:
        return source.options
    if command.mode == "replay":
        raise FlowkeelError("validation_error", "expected no runOptionsOverlay for a replay, found one")
    if overlay.keys() == {"configurable"}:  # OpenWOP's run options hold ours under this key
        overlay = overlay["configurable"]
    return checked_options(source.program, to_text(overlay))


def _prefix(command: Fork) -> list[Record]:
    """The records before the fork point. The start is always among them: it holds the inputs."""
    if command.from_sequence is None and command.mode == "branch":
        raise FlowkeelError("validation_error", "expected fromSeq for a branch, found none")
    point, last = command.from_sequence or 0, 0
    if point < 0:
        raise FlowkeelError("validation_error", f"fromSeq: expected 0 or more, found {point}")
    for place, record in enumerate(command.source_records):
        if record.sequence == point:
            return command.source_records[: place + (record.type == "run.started")]
        last = max(last, record.sequence)
        if record.type in TERMINAL_TYPES:
            break
    raise FlowkeelError("fork_point_invalid", f"fromSeq: expected 0 to {last}, found {point}")


def _copy(step: Step, records: list[Record], settings: JsonObject) -> Sliced[None]:
    left_out = _NOT_COPIED - {record_types.STOPPING} if settings["mode"] == "replay" else _NOT_COPIED
    step.note(record_types.COPIED_FROM, {"run": settings["source"]})
    for record in records:
        yield 1
        if record.type not in left_out and not hooks.owns(record):
            sequence = PRIVATE if record.sequence == PRIVATE else step.state.next_sequence
            step.append(replace(record, sequence=sequence))
    step.note(record_types.FORKED, settings)


def _replay(
    step: Step, source: RunState, records: list[Record], cut: int, settings: JsonObject
) -> Sliced[None]:
    cut = replay.clean_cut(records, cut)
    if source.compensation is not None:
        # The recorded compensation is repeated only if a trial shows that the same effects lead up to it.
        trial = Step(RunState(step.state.run_id, source.program), step.now_ms, APPLIERS)
        yield from _copy(trial, records[:cut], settings)
        yield from replay.play(trial, source.run_id, records, cut)
        if _lead_up(trial.state) == _lead_up(source):
            settings = settings | {"recorded": hooks.recorded(source, records)}
    yield from _copy(step, records[:cut], settings)
    yield from replay.play(step, source.run_id, records, cut)


def _lead_up(state: RunState) -> tuple[bool, list[tuple[str, int, int | None]]]:
    return state.stop is None, [(fact.node_id, fact.visit, fact.item) for fact in state.effect_facts]


def _failures_to_retry(source: RunState, fork_id: str) -> list[str]:
    """Raises unless `fork_id` may resume the run."""

    def refusal(why: str) -> FlowkeelError:
        return conflict(f"cannot resume {source.run_id}: {why}", details={"runStatus": status_of(source)})

    if source.terminal_status != "failed" or source.stop is None or source.stop.error is None:
        raise refusal(f"only a failed run can be resumed, and it is {status_of(source)}")
    if not source.publishes:
        raise refusal("it is a replay; resume the run that it replays")
    if source.resumed_by not in ("", fork_id):
        who = hooks.who_acted(source.compensation or NO_COMPENSATION, None)
        raise refusal(f"it was already resumed as {source.resumed_by}{who}")
    if not source.stop.resumable or not source.program.trusted:
        raise refusal(
            f"running a node again would not cure its failure ({source.stop.error.code}); start a new run"
        )
    hooks.check_reusable(source, None, fork_id)

    again = _started_again(source)
    for fact in source.effect_facts:
        run = again.get(fact.node_id)
        if run and fact.visit == run.visit and fact.outputs is None and fact.child_has_effects:
            raise refusal(
                f"the child of {fact.node_id} would repeat effects that still stand; undo them first"
            )
    failed = (source.program.nodes[index].id for index in source.failed or ())
    return [node_id for node_id in failed if node_id in again]


def _started_again(source: RunState) -> dict[str, NodeRun]:
    """The nodes whose outcome a resume does not keep."""
    failed = {source.program.nodes[index].id: source.nodes[index] for index in source.failed or ()}
    # When a handled failure left no terminal to complete, it is the handled ones that must be tried again.
    cause = failed.get(source.stop.node_id or "") if source.stop else None
    every = cause is not None and cause.handled
    return {
        node.id: run
        for node, run in zip(source.program.nodes, source.nodes, strict=True)
        if run.status != COMPLETED and (every or node.id not in failed or not run.handled)
    }


def replaced_children(source: RunState) -> list[str]:
    """The children in whose place a resume would start new ones, from their first node."""
    found = []
    for node_id, run in _started_again(source).items():
        if (items := run.map) is None:
            found += [run.execution.child_id] if run.execution and run.execution.child_id else []
        elif started := set(items.child_ids):
            redone = (at for at in range(len(items.items)) if at in items.failures or at not in items.results)
            found += started & {ids.child_run_id(source.run_id, node_id, run.visit, at) for at in redone}
    return found


@handles(ReserveResume)
def reserve_resume(step: Step, command: ReserveResume) -> None:
    """Answer the claim of a fork that exists. The same fork always gets the same answer."""
    state, fork_id = step.state, command.fork_id
    if state.resumed_by != fork_id:
        was_refused = fork_id in hooks.refused_resumes(state)
        try:
            _failures_to_retry(state, fork_id)
        except FlowkeelError as error:
            if was_refused:
                raise
            hooks.audit(step, command.principal, "run.resume", state.run_id, False, error.code)
            hooks.refuse_resume(step, fork_id)
            step.refusal = error
            return
        if was_refused:
            raise conflict("the run could not be resumed a moment ago, and now can: ask again")
        hooks.audit(step, command.principal, "run.resume", state.run_id, True)
        step.note(record_types.RESUME_RESERVED, {"fork": fork_id})
        hooks.hand_over(step, fork_id)
    elif not state.dead_letter:
        return
    step.note(record_types.RESUME_CONFIRMED)
