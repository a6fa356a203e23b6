"""docs/semantics.md as a slow, plain interpreter. It reads definitions, keeps no counters, and shares no code
with the engine: after every change it looks at the whole graph again."""

SETTLED = ("completed", "failed", "skipped")


class Reference:
    """For tasks, `core.noop`, `core.fail`, `core.end`, conditions on the output `ok`, and connections."""

    def __init__(self, definition):
        self.nodes = {node["id"]: node for node in definition["nodes"]}
        self.edges = definition["edges"]
        self.width = definition["settings"].get("maxParallel", len(self.nodes))
        self.order = []
        while len(self.order) < len(self.nodes):
            waiting = [name for name in self.nodes if name not in self.order]
            self.order.append(next(name for name in waiting if set(self._sources(name)) <= set(self.order)))
        self.status = dict.fromkeys(self.nodes, "pending")
        self.ok = {}
        self.stopped = False
        self._go()

    @property
    def running(self):
        return {name for name, status in self.status.items() if status == "running"}

    def report(self, name, ok):
        """`ok` is None for a failure."""
        self.status[name] = "failed" if ok is None else "completed"
        self.ok[name] = ok
        self._go()

    def ending(self):
        terminals = [
            name for name in self.nodes if not any(name in self._sources(other) for other in self.nodes)
        ]
        failed = [name for name in self.nodes if self.status[name] == "failed"]
        if self._unhandled():
            return "failed", None
        if any(self.status[name] == "completed" for name in terminals):
            return "completed", None
        return ("failed", None) if failed else ("completed", terminals)

    def _into(self, name):
        return [edge for edge in self.edges if edge["targetNodeId"] == name]

    def _reads(self, name):
        return list(self.nodes[name].get("inputs", {}).values())

    def _sources(self, name):
        return [edge["sourceNodeId"] for edge in self._into(name)] + [
            read["nodeId"] for read in self._reads(name)
        ]

    def _settled_as(self, edge):
        source, kind = edge["sourceNodeId"], edge.get("condition", {}).get("type")
        if self.status[source] == "completed":
            return "live" if kind is None or bool(self.ok.get(source)) == (kind == "truthy") else "dead"
        if self.status[source] == "skipped":
            return "dead"
        return "failed" if self.status[source] == "failed" else "open"

    def _edges_allow(self, name):
        """True, False, or None while it is too early to say."""
        ways = []
        for rule in {edge["triggerRule"] for edge in self._into(name)}:
            seen = [self._settled_as(edge) for edge in self._into(name) if edge["triggerRule"] == rule]
            wanted = {"any_success": "live", "any_failed": "failed"}.get(rule)
            if wanted in seen:
                ways.append(True)
            elif rule in ("all_success", "none_failed") and "failed" in seen:
                ways.append(False)
            elif "open" in seen:
                ways.append(None)
            else:
                ways.append(not wanted and (rule != "all_success" or "live" in seen))
        return True if not ways or True in ways else None if None in ways else False

    def _on_error_route(self, name):
        return any(
            edge["triggerRule"] == "any_failed" or self._on_error_route(edge["sourceNodeId"])
            for edge in self._into(name)
        )

    def _verdict(self, name):
        reads = [
            (self.status[read["nodeId"]], read["optional"] or self._on_error_route(name))
            for read in self._reads(name)
        ]
        allowed = self._edges_allow(name)
        if allowed is False or any(
            status in ("skipped", "failed") and not optional for status, optional in reads
        ):
            return "skip"
        if allowed and all(status in SETTLED for status, _ in reads):
            return "skip" if self.nodes[name].get("disabled") else "run"
        return "wait"

    def _unhandled(self):
        def may_run(edge):
            target = edge["targetNodeId"]
            tolerant = edge["triggerRule"] in ("any_failed", "all_complete", "any_success")
            return tolerant and self.status[target] != "skipped" and not self.nodes[target].get("disabled")

        failed = [name for name in self.nodes if self.status[name] == "failed"]
        return [
            name
            for name in failed
            if not any(may_run(edge) for edge in self.edges if edge["sourceNodeId"] == name)
        ]

    def _go(self):
        while True:
            verdicts = {name: self._verdict(name) for name in self.order if self.status[name] == "pending"}
            skips = [
                name for name in verdicts if verdicts[name] == "skip" or self.stopped or self._unhandled()
            ]
            starts = [name for name in verdicts if verdicts[name] == "run"]
            if skips:
                self.status[skips[0]] = "skipped"
            elif starts and len(self.running) < self.width:
                kind = self.nodes[starts[0]]["typeId"]
                self.status[starts[0]] = {"test.work": "running", "core.fail": "failed"}.get(
                    kind, "completed"
                )
                self.stopped |= kind == "core.end"
            else:
                return
