"""A service outside Flowkeel, with its own ledger. A test can hold back or spoil its replies."""

import json
import socketserver
import threading
from collections import defaultdict, deque
from pathlib import Path
from typing import NamedTuple

NODES = Path(__file__).with_name("downstream_nodes.py")


class Request(NamedTuple):
    action: str
    run_id: str
    effect_id: str
    forward_effect_id: str | None


class Hold:
    """The effect has happened when `reached` is set. Its reply waits for `release`."""

    def __init__(self):
        self.reached = threading.Event()
        self.release = threading.Event()

    def wait(self):
        assert self.reached.wait(60), "the held action was never asked for"


class Downstream(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.lock = threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def environment(self):
        return {"DOWNSTREAM_PORT": self.server_address[1]}

    def reset(self):
        self.requests = []
        self.ledger = {}  # by effect id, so that a repeat has no second effect
        self.scripts = defaultdict(deque)

    def actions(self):
        """What took effect, in order."""
        return [request.action for request in self.ledger.values()]

    def asked(self, action):
        return [request for request in self.requests if request.action == action]

    def hold(self, action):
        hold = Hold()
        self.scripts[action].append(hold)
        return hold

    def script(self, action, *replies):
        """`busy` and `declined` have no effect. `lost` has one, and says nothing."""
        self.scripts[action].extend(replies)

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        if not (line := self.rfile.readline()):
            return
        request = Request(**json.loads(line))
        with self.server.lock:
            script = self.server.scripts[request.action]
            reply = script.popleft() if script else "done"
            self.server.requests.append(request)
            if reply not in ("busy", "declined"):
                self.server.ledger.setdefault(request.effect_id, request)
        if isinstance(reply, Hold):
            reply.reached.set()
            reply.release.wait(120)
            reply = "done"
        if reply != "lost":
            self.wfile.write(reply.encode())
