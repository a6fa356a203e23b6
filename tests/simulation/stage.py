"""Time, chance, processes and the connections between them. Nothing here knows of Flowkeel's parts."""

import asyncio
import contextvars
from collections import Counter, deque
from hashlib import sha256
from random import Random

from flowkeel.testing.clock import VirtualLoop

EPOCH_MS = 1_800_000_000_000
_PROCESS = contextvars.ContextVar("process", default=None)
_IN_ORDER_S = 2e-6  # timers that are due at the same moment fire in no set order


class Violation(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


class _Ready(deque):
    """The loop's queue of callbacks, which sets aside those of a frozen process."""

    def __init__(self, loop):
        super().__init__()
        self._nothing = asyncio.Handle(int, (), loop)

    def popleft(self):
        handle = super().popleft()
        process = handle._context.get(_PROCESS)
        if process is None or process.overdue is None:
            return handle
        process.overdue.append(handle)
        return self._nothing


class Loop(VirtualLoop):
    def __init__(self):
        super().__init__()
        self._ready = _Ready(self)
        # There are no sockets, and asking the system about them would be most of a seed's cost.
        self._selector.select = lambda timeout_s: self._wait(timeout_s) or ()


class Stage:
    def __init__(self, seed, trace=None):
        self.loop = asyncio.get_running_loop()
        self.random = Random(seed)
        self.latency_s = 0.001
        self.mishaps = 0.0  # the chance that any one message or statement meets with one
        self.links = {}
        self.seen = Counter()
        self.violated = self.loop.create_future()
        self._trace = trace
        self._digest = sha256()

    @property
    def digest(self):
        """Of all that has happened, and when."""
        return self._digest.hexdigest()

    def now_ms(self):
        return EPOCH_MS + self.loop.elapsed_ms()

    def chance(self, probability):
        return self.random.random() < probability

    def delay_s(self):
        if self.chance(self.mishaps):
            return self.random.expovariate(1 / self.random.choice([0.03, 0.03, 0.5]))
        return self.latency_s * (0.2 + self.random.random())

    def note(self, what, *details):
        self.seen[what] += 1
        line = f"{self.loop.time():9.4f} {what} {' '.join(map(str, details))}"
        self._digest.update(line.encode())
        if self._trace:
            self._trace(line)

    def expect(self, holds, rule, *details):
        """It raises nothing, since the code under test would catch that."""
        if not holds and not self.violated.done():
            self.note("VIOLATED", rule)
            self.violated.set_result(Violation(rule, " ".join(map(str, details))))


class Process:
    """Every task and timer that it starts belongs to it, and stands still while it is frozen."""

    def __init__(self, stage, name):
        self.stage = stage
        self.name = name
        self.alive = True
        self.overdue = None  # while frozen, the callbacks that it would have run
        self.context = contextvars.Context()
        self.context.run(_PROCESS.set, self)
        self._tasks = {}

    def spawn(self, work):
        task = self.stage.loop.create_task(work, context=self.context.copy())
        self._tasks[task] = None
        task.add_done_callback(self._finished)
        return task

    def later(self, delay_s, callback, *arguments):
        return self.stage.loop.call_later(delay_s, callback, *arguments, context=self.context)

    def freeze(self):
        if self.alive and self.overdue is None:
            self.overdue = []

    def thaw(self):
        self.stage.loop._ready.extend(self.overdue or ())
        self.overdue = None

    def kill(self):
        """Its code may go on for a moment, but no link or service hears from it again."""
        self.alive = False
        self.thaw()
        for link in list(self.stage.links):
            if self in (link.client, link.server):
                link.cut()
        for task in self._tasks:
            task.cancel()

    def _finished(self, task):
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self.stage.loop.call_exception_handler({"message": self.name, "exception": error})


class Link:
    """A connection: in order until it is cut.

    The client may then hear of the cut before the server gets what was already sent. Whatever the
    client sends again on a new link is therefore duplicated, and overtakes its late first copy.
    """

    def __init__(self, client, server, client_told, server_told=int):
        self.client, self.server = client, server
        self._stage = client.stage
        self._client_told, self._server_told = client_told, server_told
        self._clear_at = {client: 0.0, server: 0.0}
        self._in_flight = deque()  # to the server
        self._stage.links[self] = None

    @property
    def is_open(self):
        return self in self._stage.links

    def to_server(self, deliver, *arguments):
        if self.is_open:
            handle = self._carry(self.server, self._arrive)
            self._in_flight.append((handle, deliver, arguments))
            self._tempt_fate()

    def to_client(self, deliver, *arguments):
        if self.is_open:
            self._carry(self.client, lambda: self.is_open and deliver(*arguments))
            self._tempt_fate()

    def close(self):
        self._stage.links.pop(self, None)

    def cut(self):
        if not self.is_open:
            return
        self.close()
        stage = self._stage
        for handle, _, _ in self._in_flight:
            handle.cancel()
        if stage.mishaps and stage.chance(0.5):
            self._clear_at[self.server] = stage.loop.time() + stage.random.expovariate(3)
            for _ in self._in_flight:
                stage.note("late message", self.client.name, self.server.name)
                self._carry(self.server, self._arrive)
        self._carry(self.server, self._server_told)
        self.client.later(stage.delay_s(), self._client_told)

    def _carry(self, receiver, deliver):
        loop = self._stage.loop
        at = max(self._clear_at[receiver] + _IN_ORDER_S, loop.time() + self._stage.delay_s())
        self._clear_at[receiver] = at
        return loop.call_at(at, deliver, context=receiver.context)

    def _arrive(self):
        _, deliver, arguments = self._in_flight.popleft()
        if self.server.alive:
            deliver(*arguments)

    def _tempt_fate(self):
        if self._stage.chance(self._stage.mishaps / 2):
            self._stage.note("cut", self.client.name, self.server.name)
            self.cut()
