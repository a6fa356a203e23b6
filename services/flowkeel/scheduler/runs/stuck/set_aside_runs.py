"""Runs that are set aside: this scheduler cannot read them, or failed on them.

Such a run is never failed. It takes no step, its row says so, and tasks' results are held for it.
It is read again after a growing pause, or at once by the next owner, until it moves or is ended.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

import structlog
from msgspec.structs import replace

from flowkeel.engine.commands import Admit, Cancel, Operate, Tick
from flowkeel.model.attention import SET_ASIDE
from flowkeel.model.errors import FlowkeelError, conflict
from flowkeel.model.ids import partition_of
from flowkeel.model.operator import OperatorAction
from flowkeel.scheduler.cluster.requests import (
    Await,
    Begin,
    IsWanted,
    Queued,
    Redo,
    Reissue,
    Reply,
    Retry,
    RunRequest,
    Tell,
    Terminate,
    ignore,
)
from flowkeel.scheduler.runs.group_commit import GroupCommit
from flowkeel.scheduler.runs.live_run import Aside, LiveRun, RunChange
from flowkeel.scheduler.runs.loading.run_loader import Rebuilt
from flowkeel.scheduler.runs.run_cache import RunCache
from flowkeel.scheduler.runs.stuck import forced_end
from flowkeel.store.rows import BUSY

_FIRST_PAUSE_MS: Final = 1000
_LONGEST_PAUSE_MS: Final = 60_000
_TICK: Final = Tell([Tick()])
_REPEATED: Final = (Tell([Admit()]), Reissue())  # sent periodically, so one of each is held

log = structlog.get_logger()


@dataclass(slots=True)
class _Retries:
    """Kept through a run's retries, until it has made progress."""

    cause: str = ""
    crash: str = ""  # the cause for which it is to be set aside, once it has been read back
    pause_ms: int = _FIRST_PAUSE_MS
    retry_at_ms: int | None = None
    cancel_was_tried: bool = False


class SetAsideRuns:
    def __init__(
        self,
        run_cache: RunCache,
        group_commit: GroupCommit,
        now_ms: Callable[[], int],
        terminating: Callable[[RunChange], None],
    ) -> None:
        self._run_cache = run_cache
        self._group_commit = group_commit
        self._now_ms = now_ms
        self._terminating = terminating
        self.retries: dict[str, _Retries] = {}

    def crashed(self, run: LiveRun, doing: str, error: BaseException | None = None) -> None:
        """The state may be half changed, so the run is read back first. No other run is touched."""
        if run.discarded:
            return
        retries = self.retries.setdefault(run.run_id, _Retries())
        # An exception's own words could quote a sensitive value, so only the log has them.
        raised = f" with {type(error).__name__}" if error else ""
        retries.crash = f"the scheduler failed{raised} while {doing}; see its log"
        retries.retry_at_ms = None
        self._note(run, retries, retries.crash, error)
        self._run_cache.discard(run)
        self._run_cache.load(run.run_id, run.partition, after_commit=True)

    def arrived(self, run: LiveRun, rebuilt: Rebuilt) -> None:
        """Set a run that was just read aside, if it has to be."""
        retries, summary = self.retries.get(run.run_id), rebuilt.row.summary
        cause = rebuilt.termination or rebuilt.fault or (retries.crash if retries else "")
        if not cause:
            return
        run.aside = Aside(cause, summary, rebuilt.program, is_terminated=bool(rebuilt.termination))
        self._change(run)
        # A run that has ended is not flagged for an operator until something is asked of it.
        if not rebuilt.termination and (
            retries or summary.ended_at_ms is None or summary.wake_at_ms is not None
        ):
            self._mark(run, run.aside)

    def forget(self, run_id: str) -> None:
        self.retries.pop(run_id, None)

    def drop(self, partitions: set[int]) -> None:
        for run_id in [run_id for run_id in self.retries if partition_of(run_id) in partitions]:
            del self.retries[run_id]

    async def retry_due(self) -> None:
        now_ms = self._now_ms()
        for run_id, retries in list(self.retries.items()):
            run = self._run_cache.live.get(run_id)
            if run and run.aside and retries.retry_at_ms is not None and retries.retry_at_ms <= now_ms:
                self._retry(run, run.aside)

    def handle(self, run: LiveRun, aside: Aside, request: RunRequest, reply: Reply) -> None:
        if aside.is_terminated:
            change = self._change(run)
            if (action := _write_off_in(request)) and aside.summary.attention:
                change.records += forced_end.write_off(run.state, aside, action, self._now_ms())
            change.answers.append((reply, _after_termination(aside, request)))
            return
        self._mark(run, aside)
        if type(request) is Retry:
            self._retry(run, aside)
            reply(True)
        elif type(request) is Terminate:
            self._terminate(run, aside, request, reply)
        elif type(request) is Tell and type(cancel := request.commands[0]) is Cancel:
            self._cancel(run, aside, request, cancel, reply)
        elif isinstance(request, Await | Begin) or (type(request) is Tell and request.from_caller):
            self._change(run).answers.append((reply, _refusal(aside)))
        else:
            _hold(aside, request, reply)

    def _mark(self, run: LiveRun, aside: Aside) -> None:
        """Flag the run and plan a retry. It is stored as busy, so that each new owner tries it too."""
        retries = self.retries.setdefault(run.run_id, _Retries())
        if retries.retry_at_ms is not None:
            return
        self._note(run, retries, aside.cause, None)
        retries.retry_at_ms = self._now_ms() + retries.pause_ms
        retries.pause_ms = min(2 * retries.pause_ms, _LONGEST_PAUSE_MS)
        aside.summary = replace(aside.summary, attention=aside.summary.attention | SET_ASIDE, wake_at_ms=BUSY)
        self._change(run)

    def _note(self, run: LiveRun, retries: _Retries, cause: str, error: BaseException | None) -> None:
        if cause != retries.cause:
            retries.cause = cause
            log.error("a run is set aside", run_id=run.run_id, cause=cause, exc_info=error)

    def _retry(self, run: LiveRun, aside: Aside, first: Queued | None = None) -> None:
        """Read it back and repeat what was held. If that crashes again, the flag is never cleared."""
        retries = self.retries[run.run_id]
        retries.crash, retries.retry_at_ms = "", None
        held, aside.held = aside.held, []
        self._run_cache.discard(run)
        queued = self._run_cache.load(run.run_id, run.partition, after_commit=True)
        queued += first or [*held, (_TICK, ignore)]

    def _cancel(self, run: LiveRun, aside: Aside, request: Tell, cancel: Cancel, reply: Reply) -> None:
        """A cancel never gives up an undo that the workflow declares. That is an operator's choice."""
        retries = self.retries[run.run_id]
        if aside.summary.ended_at_ms is None and forced_end.loses_nothing(aside.program):
            self._terminate(run, aside, Terminate(cancel.reason, cancel.principal, is_forced=False), reply)
        elif run.state.program.trusted and not retries.cancel_was_tried:
            # The cancel goes first and alone, since a held request may be what crashed.
            retries.cancel_was_tried, held = True, aside.held

            def answered(outcome: Any) -> None:
                reply(outcome)
                for _, later in held:
                    later(Redo.AT_ONCE)

            self._retry(run, aside, [(request, answered)])
        elif request.from_caller:
            # It is held as well, so that a run whose cancel crashes stays set aside, and can be ended.
            _hold(aside, Tell([cancel]), ignore)
            note = "Send the cancel again once the run moves, since it is not stored. "
            self._change(run).answers.append((reply, _refusal(aside, note)))
        else:
            _hold(aside, request, reply)

    def _terminate(self, run: LiveRun, aside: Aside, request: Terminate, reply: Reply) -> None:
        change = self._change(run)
        change.records += forced_end.terminate(run.state, aside, request, self._now_ms())
        # Its concurrency key may be unreadable. Any key makes the commit free its slot, by the run's id.
        run.state.slot = run.state.slot or ("", 0)
        self._terminating(change)
        self.forget(run.run_id)
        change.answers.append((reply, aside.summary.status))
        change.answers += ((later, _after_termination(aside, asked)) for asked, later in aside.held)
        aside.held = []

    def _change(self, run: LiveRun) -> RunChange:
        return self._group_commit.change_of(run, run.state.next_sequence)


def not_set_aside() -> FlowkeelError:
    return conflict("cannot end this run with its effects kept: it is not set aside, so cancel it as usual")


def _hold(aside: Aside, request: RunRequest, reply: Reply) -> None:
    may_repeat = request in _REPEATED or (type(request) is Tell and type(request.commands[0]) is Cancel)
    # A retry brings its own tick, and a parent that lets go of this run waits for the answer to one.
    if request == _TICK or (may_repeat and any(request == held for held, _ in aside.held)):
        reply(None)
    else:
        aside.held.append((request, reply))


def _refusal(aside: Aside, note: str = "") -> FlowkeelError:
    return FlowkeelError(
        "flowkeel.run_set_aside",
        f"the run is set aside: {aside.cause}. It is tried again every minute. {note}An operator may "
        "retry it sooner, or end it with nothing undone (flowkeel runs cancel --keep-effects)",
    )


def _write_off_in(request: RunRequest) -> OperatorAction | None:
    command = request.commands[0] if type(request) is Tell else None
    return command.action if type(command) is Operate and command.action.kind == "terminate" else None


def _after_termination(aside: Aside, request: RunRequest) -> Any:
    status = aside.summary.status
    if type(request) is Terminate or _write_off_in(request):
        return status
    if type(request) in (IsWanted, Retry):
        return False
    return FlowkeelError("run_terminal", f"the run is {status}: {aside.cause}", details={"runStatus": status})
