"""docs/semantics.md as a slow, plain interpreter. It reads definitions, keeps no counters, and shares no code
with the engine: after every change it looks at the whole graph again."""

SETTLED = ("completed", "failed", "skipped")
TOLERANT = ("any_failed", "all_complete", "any_success")


class Reference:
    """For tasks, `core.noop`, `core.fail`, `core.end`, conditionals on `inputs.<id>`, `concat` merges,
    conditions on the output `ok`, error routes and connections. Every edge is declared, with its rule."""

    def __init__(self, definition, inputs):
        self.nodes = {node["id"]: node for node in definition["nodes"]}
        self.edges = definition["edges"]
        self.inputs = inputs
        self.width = definition["settings"].get("maxParallel", len(self.nodes))
        self.order = []
        while len(self.order) < len(self.nodes):
            waiting = [name for name in self.nodes if name not in self.order]
            self.order.append(next(name for name in waiting if set(self._sources(name)) <= set(self.order)))
        self.status = dict.fromkeys(self.nodes, "pending")
        self.values = {}
        self.blocked_by = {}  # of each skipped node
        self.stopped = False
        self.seen = set()  # the rules that decided something, so that a test can tell that it reached them
        self._go()

    @property
    def running(self):
        return {name for name, status in self.status.items() if status == "running"}

    def report(self, name, ok):
        """`ok` is None for a failure."""
        self.status[name] = "failed" if ok is None else "completed"
        self.values[name] = {"ok": ok, "by": name}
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

    # The graph as it is written.

    def _into(self, name):
        return [edge for edge in self.edges if edge["targetNodeId"] == name]

    def _out_of(self, name):
        return [edge for edge in self.edges if edge["sourceNodeId"] == name]

    def _reads(self, name):
        return list(self.nodes[name].get("inputs", {}).values())

    def _sources(self, name):
        return [edge["sourceNodeId"] for edge in self._into(name)] + [
            read["nodeId"] for read in self._reads(name)
        ]

    def _arms(self, edge):
        """Each choice that lies above an edge, or that it is: (node, what is decided, which way)."""
        source = edge["sourceNodeId"]
        arms = {arm for above in self._into(source) for arm in self._arms(above)}
        if any(map(is_error_route, self._out_of(source))):
            arms.add((source, "fails", is_error_route(edge)))
        if is_tested(edge):
            arms.add((source, "test", edge.get("sourceOutput") or edge["condition"]["type"]))
        return arms

    def _are_alternatives(self, one, other):
        ours, theirs = self._arms(one), self._arms(other)
        return any(a[:2] == b[:2] for a in ours - theirs for b in theirs - ours)

    def _rejoins(self, edge):
        main_path = (edge["sourceNodeId"], "fails", False)
        plain = [each for each in self._into(edge["targetNodeId"]) if not is_error_route(each)]
        return any(main_path in self._arms(each) for each in plain if not is_tested(each))

    def _on_error_route(self, name):
        return any(
            is_error_route(edge) or self._on_error_route(edge["sourceNodeId"]) for edge in self._into(name)
        )

    # The graph as the run stands.

    def _settled(self, edge):
        return self.status[edge["sourceNodeId"]] in SETTLED

    def _live(self, edge):
        source = edge["sourceNodeId"]
        if self.status[source] != ("failed" if is_error_route(edge) else "completed"):
            return False
        if "sourceOutput" in edge:
            return edge["sourceOutput"] == self.values[source]
        return "condition" not in edge or self.values[source]["ok"] == (edge["condition"]["type"] == "truthy")

    def _routes(self, edge):
        return self.status[edge["sourceNodeId"]] == "failed" and edge["triggerRule"] in TOLERANT

    def _led_here(self, name):
        """The failures whose error routes were followed to a node."""
        followed = [edge for edge in self._into(name) if self._live(edge) or self._routes(edge)]
        own = {edge["sourceNodeId"] for edge in followed if self._routes(edge)}
        return own.union(*(self._led_here(edge["sourceNodeId"]) for edge in followed))

    def _failures_above(self, sources):
        own = {source for source in sources if self.status[source] == "failed"}
        return own.union(*(self.blocked_by.get(source, ()) for source in sources))

    def _edges_allow(self, name):
        """True, False, or None while it is too early to say."""
        handlers = [edge for edge in self._into(name) if is_error_route(edge) and not self._rejoins(edge)]
        others = [edge for edge in self._into(name) if edge not in handlers]
        ordinary = self._ordinary_edges_allow(name, others) if others else not handlers
        if ordinary or any(map(self._live, handlers)):
            return True
        return False if ordinary is False and all(map(self._settled, handlers)) else None

    def _ordinary_edges_allow(self, name, edges):
        (rule,) = {edge["triggerRule"] for edge in edges if not is_error_route(edge)}
        any_live = any(map(self._live, edges))
        if rule == "any_success" and any_live:
            return True
        if not all(map(self._settled, edges)):
            return None
        if not any_live and rule in ("all_success", "any_success"):
            return False
        for guard in filter(is_tested, edges if self.nodes[name]["typeId"] != "core.merge" else ()):
            if not self._live(guard):
                lifted = any(self._live(each) and self._are_alternatives(guard, each) for each in edges)
                self.seen.add("guard lifted" if lifted else "guard held")
                if not lifted:
                    return False
        failures = self._failures_above([edge["sourceNodeId"] for edge in edges if not is_error_route(edge)])
        if rule == "all_complete" or not failures:
            return True
        blocked = failures - self._led_here(name)
        self.seen.add("join blocked" if blocked else "route rejoined")
        return not blocked

    def _required(self, name):
        reads = [] if self._on_error_route(name) else self._reads(name)
        return [read["nodeId"] for read in reads if not read["optional"]]

    def _verdict(self, name):
        allowed = self._edges_allow(name)
        lost = any(self.status[source] in ("skipped", "failed") for source in self._required(name))
        if allowed is False or (allowed and lost):
            return "skip"
        if allowed and all(self.status[read["nodeId"]] in SETTLED for read in self._reads(name)):
            return "skip" if self.nodes[name].get("disabled") else "run"
        return "wait"

    def _below(self, name):
        return {name}.union(*(self._below(edge["targetNodeId"]) for edge in self._out_of(name)))

    def _unhandled(self):
        """The run stops once the routes that say `then: fail` have all settled, or a failure has no route."""
        failed = [name for name in self.nodes if self.status[name] == "failed"]
        last = [edge for name in failed for edge in self._out_of(name) if edge.get("then") == "fail"]
        awaited = set().union(*(self._below(edge["targetNodeId"]) for edge in last))
        if last and all(self.status[name] in SETTLED for name in awaited):
            self.seen.add("then fail")
            return True

        def may_run(edge):
            target = edge["targetNodeId"]
            return (
                self._routes(edge)
                and self.status[target] != "skipped"
                and not self.nodes[target].get("disabled")
            )

        open_ended = set(failed) - {edge["sourceNodeId"] for edge in last}
        return any(not any(map(may_run, self._out_of(name))) for name in open_ended)

    def _start(self, name):
        kind = self.nodes[name]["typeId"]
        self.status[name] = {"test.work": "running", "core.fail": "failed"}.get(kind, "completed")
        self.stopped |= kind == "core.end"
        self.values[name] = self.inputs.get(name, {})
        if kind == "core.merge":
            live = {
                edge["sourceNodeId"]
                for edge in self._into(name)
                if self._live(edge) and not is_error_route(edge)
            }
            self.values[name] = [self.values[source] for source in self.nodes if source in live]

    def _go(self):
        while True:
            verdicts = {name: self._verdict(name) for name in self.order if self.status[name] == "pending"}
            skips = [
                name for name in verdicts if verdicts[name] == "skip" or self.stopped or self._unhandled()
            ]
            starts = [name for name in verdicts if verdicts[name] == "run"]
            if skips:
                sources = [edge["sourceNodeId"] for edge in self._into(skips[0])] + self._required(skips[0])
                self.blocked_by[skips[0]] = self._failures_above(sources) - self._led_here(skips[0])
                self.status[skips[0]] = "skipped"
            elif starts and len(self.running) < self.width:
                self._start(starts[0])
            else:
                return


def is_error_route(edge):
    return edge["triggerRule"] == "any_failed"


def is_tested(edge):
    return "condition" in edge or "sourceOutput" in edge
