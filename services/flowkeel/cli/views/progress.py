"""A run's progress, folded from its events: as a line for each change, and as one screenful."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from typing import Final

from flowkeel.cli.terminal import Line, Span, columns, width_of
from flowkeel.cli.views.compensation import entry_word
from flowkeel.cli.views.run import SMALL_RUN, tally
from flowkeel.cli.views.words import mark, state
from flowkeel.model.values import JsonObject, to_text
from flowkeel.model.wording import clipped, count, duration
from flowkeel.sdk import Compensation, Event

_NODE_WORDS: Final = {
    "node.started": "running",
    "node.resumed": "running",
    "node.retried": "retrying",
    "node.suspended": "waiting",
    "node.completed": "completed",
    "node.failed": "failed",
    "node.skipped": "skipped",
    "node.cancelled": "cancelled",
}
_RUN_REMARKS: Final = {
    "run.paused": "paused",
    "run.resumed": "resumed",
    "cap.breached": "a limit was reached",
    "compensation.requested": "undoing the run",
    "compensation.completed": "the undo is complete",
    "compensation.failed": "an undo gave up",
    "compensation.paused": "the undo waits",
    "compensation.manual-intervention-required": "the undo is held for an operator",
}
_ACTIVE: Final = frozenset({"running", "retrying", "waiting"})
_NOTABLE: Final = frozenset({"failed", "retrying", "waiting"})
_MOST_NOTABLE: Final = 50
_STEPS: Final = 10
_BAR: Final = 30
_WIDEST_NAME: Final = 32
_SPINNER: Final = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Progress:
    def __init__(self, workflow_id: str, node_ids: Iterable[str]) -> None:
        self.workflow_id = workflow_id
        self.words = dict.fromkeys(node_ids, "pending")
        self.compensating = False
        self._notes: dict[str, str] = {}
        self._counts = Counter(self.words.values())
        self._active: dict[str, None] = {}
        self._failed: dict[str, None] = {}
        self._items: Counter[str] = Counter()
        self._remark = ""
        self._notable = 0
        self._steps_told = 0
        self._name_width = min(max(map(width_of, self.words), default=0), _WIDEST_NAME)

    @property
    def is_small(self) -> bool:
        return len(self.words) <= SMALL_RUN

    def apply(self, event: Event) -> Line | None:
        """Return the line to print, if any. A large run prints only trouble, and each tenth of its nodes."""
        node_id, payload = event.node_id or "", event.payload
        if event.type in _RUN_REMARKS:
            self.compensating |= event.type == "compensation.requested"
            cause = ", ".join(str(payload[key]) for key in ("nodeId", "kind", "reason") if payload.get(key))
            self._remark = _RUN_REMARKS[event.type] + (f" ({clipped(cause)})" if cause else "")
            return self._within_line_limit([("» " + self._remark, "yellow")])
        if event.type == "compensation.started" and "nodeId" in payload and self.is_small:
            self._remark = _RUN_REMARKS["compensation.requested"]
            attempt = f", attempt {payload['attempt']}" if payload.get("attempt", 1) > 1 else ""
            return self._within_line_limit([(f"» undoing {payload['nodeId']}{attempt}", "yellow")])
        if node_id not in self.words:
            return None
        if word := _NODE_WORDS.get(event.type):
            self._set(node_id, word, _note(word, payload))
            if self.is_small:
                return self._line(node_id)
            return self._within_line_limit(self._line(node_id)) if word in _NOTABLE else self._tenth()
        return self._apply_within_node(event.type, node_id, payload)

    def _apply_within_node(self, kind: str, node_id: str, payload: JsonObject) -> Line | None:
        if kind == "flowkeel.chunk":
            chunk = payload.get("chunk")
            text = chunk if isinstance(chunk, str) else to_text(chunk)
            self._notes[node_id] = (self._notes.get(node_id, "") + text)[-60:]
            return self._line(node_id, clipped(text)) if self.is_small else None
        if kind == "flowkeel.effects-kept" and self.is_small and payload["effects"]:
            return self._within_line_limit([(f"» kept for good: {', '.join(payload['effects'])}", "dim")])
        if kind in ("flowkeel.item-completed", "flowkeel.item-failed"):
            done = self._items[node_id] = self._items[node_id] + 1
            self._notes[node_id] = f"{count(done, 'item')} settled"
            if kind == "flowkeel.item-failed":
                note = f"item {payload.get('item')} failed: {_note('failed', payload)}"
                return self._within_line_limit(self._line(node_id, note))
            return self._line(node_id) if done % 1000 == 0 else None
        return None

    def apply_compensation(self, compensation: Compensation) -> None:
        """Events do not say when each undo ends, so that is read from the plan."""
        for entry in compensation.entries:
            word = entry_word(entry)
            if word in ("undone", "undoing"):
                self._set(entry.node_id, word, entry.type_id or "")
            elif word != "pending":
                self._notes[entry.node_id] = f"undo: {word}"

    def screen(self, height: int, elapsed_ms: int) -> list[Line]:
        """Every node when they fit, otherwise those that failed or are under way."""
        room = max(height - 4, 1)
        shown = self.words if len(self.words) <= room else islice(chain(self._failed, self._active), room)
        spinner = (_SPINNER[elapsed_ms // 100 % len(_SPINNER)], "cyan")
        rows: list[list[Span]] = [
            [
                spinner if self.words[node_id] in ("running", "undoing") else mark(self.words[node_id]),
                (node_id, "dim" if self.words[node_id] == "pending" else "bold"),
                _padded(self.words[node_id]),
                (self._notes.get(node_id, ""), "dim"),
            ]
            for node_id in shown
        ]
        filled = _BAR * self._settled() // max(len(self.words), 1)
        clock = (f"  {duration(elapsed_ms // 1000 * 1000)}" if elapsed_ms >= 1000 else "", "dim")
        return [
            [spinner, " ", (self.workflow_id, "bold"), clock, (f"  {self._remark}", "yellow")],
            *columns(rows, indent="  "),
            ["  ", ("━" * filled, "green"), ("─" * (_BAR - filled), "dim"), f" {tally(self._counts)}"],
        ]

    def _set(self, node_id: str, word: str, note: str) -> None:
        self._counts[self.words[node_id]] -= 1
        self._counts[word] += 1
        self.words[node_id] = word
        self._notes[node_id] = note
        if word in _ACTIVE:
            self._active[node_id] = None
        else:
            self._active.pop(node_id, None)
        if word == "failed" and len(self._failed) < 3:
            self._failed[node_id] = None

    def _line(self, node_id: str, note: str = "") -> Line:
        word = self.words[node_id]
        note = note or self._notes[node_id]
        gap = " " * (max(self._name_width - width_of(node_id), 0) + 2)
        return [mark(word), f" {node_id}{gap}", *((_padded(word), f"  {note}") if note else (state(word),))]

    def _settled(self) -> int:
        return len(self.words) - self._counts["pending"] - len(self._active)

    def _within_line_limit(self, line: Line) -> Line | None:
        self._notable += 1
        if self._notable == _MOST_NOTABLE + 1:
            return [("» more of these follow, and only the summary counts them", "dim")]
        return line if self._notable <= _MOST_NOTABLE else None

    def _tenth(self) -> Line | None:
        steps = _STEPS * self._settled() // len(self.words)
        if steps <= self._steps_told:
            return None
        self._steps_told = steps
        return f"{100 * steps // _STEPS:>3}%  {tally(self._counts)}"


def _padded(word: str) -> Span:
    return word.ljust(len("completed")), state(word)[1]


def _note(word: str, payload: JsonObject) -> str:
    match word:
        case "running" if payload.get("attempt"):
            return f"attempt {payload['attempt'] + 1}"
        case "completed" if "durationMs" in payload:
            return duration(payload["durationMs"])
        case "retrying":
            return f"in {duration(payload.get('delayMs', 0))}, after {_error(payload.get('lastError'))}"
        case "failed":
            return _error(payload.get("error"))
        case "waiting":
            return f"for {payload.get('kind', 'an answer')}"
        case "skipped" | "cancelled":
            return clipped(str(payload.get("x-cause") or payload.get("reason") or ""))
    return ""


def _error(error: JsonObject | None) -> str:
    return clipped(f"{error.get('code')}: {error.get('message')}") if error else "a failure"
