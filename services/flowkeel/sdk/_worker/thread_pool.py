"""The threads that `def` nodes run in."""

import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue

Job = Callable[[], None]


class ThreadPool:
    """A job never waits for a thread, so one that hangs takes nothing from the others.

    The standard pool would join a hung thread at exit, and makes a child that is forked from it fail.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._idle: deque[None] = deque()  # one for each thread that is free and has no job coming
        self._count = 0

    def submit(self, job: Job) -> None:
        """Raises RuntimeError if the system has no thread left."""
        if self._idle:
            self._idle.pop()
        else:
            threading.Thread(target=self._work, name=f"flowkeel-node_{self._count}", daemon=True).start()
            self._count += 1
        self._jobs.put(job)

    def close(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job
            self._idle.append(None)
