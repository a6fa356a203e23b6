"""Which of the stream's answers mean that an event is stored, in its run's order."""

from collections import ChainMap
from typing import Final

from flowkeel.bus.connection import Window
from flowkeel.bus.messages import Message

_RUNS_REMEMBERED: Final = 8192  # at least, and at most twice as many


class RunOrder:
    def __init__(self) -> None:
        # For each recent run, its last stored event: the number in the run, and the sequence in the stream.
        self._last: ChainMap[str, tuple[int, int]] = ChainMap()

    def accept(self, messages: list[Message], window: Window) -> list[Message]:
        """Returns the messages that need not be sent again.

        "Duplicate" says only that the stream has seen an id. It may have refused that message, removed it
        since, or stored it ahead of an earlier event of its run. Such a message loses its id, so that the
        stream takes it next time.
        """
        if len(self._last.maps[0]) > _RUNS_REMEMBERED:
            self._last = ChainMap({}, self._last.maps[0])
        last, duplicates = self._last.maps[0], window.duplicates
        accepted = []
        waiting = set()  # runs with an earlier event that is not stored
        for message, sequence in zip(messages, window.stored, strict=True):
            event = message.event
            if duplicates and message in duplicates:
                sequence = duplicates[message]
                if not sequence or event.run_id in waiting or self._has_overtaken(message, sequence):
                    message.drop_id()
                    sequence = 0
            if not sequence or event.run_id in waiting:
                waiting.add(event.run_id)
            else:
                last[event.run_id] = event.sequence, sequence
                accepted.append(message)
        return accepted

    def _has_overtaken(self, message: Message, sequence: int) -> bool:
        number, stored_at = self._last.get(message.event.run_id, (0, 0))
        return number == message.event.sequence - 1 and stored_at > sequence
