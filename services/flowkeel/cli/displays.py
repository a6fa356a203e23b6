"""Three ways to show a run as it goes: a live screen, plain lines, and CloudEvents."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from time import monotonic
from typing import Final

from msgspec import Raw
from rich.live import Live
from rich.segment import Segment, Segments

from flowkeel.bus.cloudevents import cloud_event
from flowkeel.cli import terminal
from flowkeel.cli.views.progress import Progress
from flowkeel.model import records
from flowkeel.model.values import encode
from flowkeel.sdk import Event

_FRAME_S: Final = 0.1


def cloud_events(events: Sequence[Event]) -> list[bytes]:
    return [
        cloud_event(
            event.run_id,
            records.Event(
                event.type, event.sequence, event.time_unix_ms, event.node_id, Raw(encode(event.payload))
            ),
        )
        for event in events
    ]


class Display:
    """Plain lines, for a pipe or a log."""

    is_live = False

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self._output = sys.stdout

    def show(self, events: Sequence[Event]) -> None:
        terminal.say(*filter(None, map(self.progress.apply, events)))

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        yield

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Stop drawing while a question is asked."""
        yield


class CloudEventDisplay(Display):
    def show(self, events: Sequence[Event]) -> None:
        terminal.say_encoded(cloud_events(events), self._output)


class LiveDisplay(Display):
    """It is wiped when it ends, since the summary follows. What nodes print scrolls above it."""

    is_live = True

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._console = terminal.console(self._output)
        self._began = monotonic()
        self._live = self._new_live()

    def show(self, events: Sequence[Event]) -> None:
        for event in events:
            self.progress.apply(event)

    @asynccontextmanager
    async def showing(self) -> AsyncIterator[None]:
        self._live.start()
        drawing = asyncio.create_task(self._draw())
        try:
            yield
        finally:
            drawing.cancel()
            self._live.stop()

    @contextmanager
    def aside(self) -> Iterator[None]:
        self._live.stop()
        try:
            yield
        finally:
            self._live = self._new_live()  # the old one would wipe the question as if it were its own frame
            self._live.start()

    def _new_live(self) -> Live:
        return Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stderr=sys.stderr.isatty()
        )

    async def _draw(self) -> None:
        while True:
            if self._live.is_started:
                width, height = self._console.size
                frame: list[Segment] = []
                for line in self.progress.screen(height, int((monotonic() - self._began) * 1000)):
                    frame += Segment.adjust_line_length(list(terminal.segments(line)), width, pad=False)
                    frame.append(Segment.line())
                self._live.update(Segments(frame), refresh=True)
            await asyncio.sleep(_FRAME_S)


def for_a_person(progress: Progress) -> Display:
    return LiveDisplay(progress) if terminal.console(sys.stdout).is_interactive else Display(progress)
