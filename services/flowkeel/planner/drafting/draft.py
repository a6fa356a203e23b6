"""Compiles one definition as far as it can be without the catalogue or any other workflow."""

from collections import defaultdict
from functools import cached_property

from msgspec import UNSET
from msgspec.structs import replace

from flowkeel.model import core_types, plan, shapes
from flowkeel.model.bindings import Constant, Path
from flowkeel.model.graph import reachable
from flowkeel.model.limits import Limits, exceeded
from flowkeel.model.topology import Topology, survey
from flowkeel.model.values import ABSENT, JsonObject
from flowkeel.planner.checks.parameters import check_schema
from flowkeel.planner.drafting import retries_and_compensation
from flowkeel.planner.drafting.bindings import START_ROOTS, Binder, Use
from flowkeel.planner.drafting.edges import Wiring
from flowkeel.planner.drafting.joins import mark_joins
from flowkeel.planner.drafting.nodes import DraftNode, draft_node, unsupported
from flowkeel.planner.drafting.triggers import schedules_of
from flowkeel.planner.drafting.variables import InputChecker, check_type, variables_of
from flowkeel.planner.reading.documents import definition_digest
from flowkeel.planner.reading.fields import conform
from flowkeel.planner.report import Place, Report, quoted


def check_size(value: JsonObject, limits: Limits, report: Report) -> bool:
    """Whether the definition is small enough to look into. Edges are counted before any is spelt out."""
    nodes = _list(value.get("nodes"))
    edges = len(_list(value.get("edges")))
    for node in nodes if len(nodes) <= limits.nodes else ():
        if isinstance(node, dict):
            edges += len(_list(node.get("next")))
    return _within("nodes", len(nodes), limits.nodes, report) and _within(
        "edges", edges, limits.edges, report
    )


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _within(name: str, count: int, limit: int, report: Report) -> bool:
    if count > limit:
        error = exceeded("the definition", name, limit, count)
        report.add(error.code, (name,), error.message, at_key=True)
    return count <= limit


class Draft:
    """`plan` may be run only if `report` is still empty after linking."""

    def __init__(self, value: JsonObject, report: Report, limits: Limits) -> None:
        self.value = value
        self.report = report
        self.definition = definition = conform(value, shapes.Definition, (), report)
        self.variables = variables_of(definition.variables or [], report)
        self.input_checker = InputChecker(definition.id, self.variables)
        self._settings = definition.settings or shapes.Settings()
        self._binder = Binder(report)
        self.uses, self.calls = self._binder.uses, self._binder.calls

        drafted = [draft_node(number, each, self._binder) for number, each in enumerate(definition.nodes)]
        numbers = report.unique([node.id for node in drafted], "nodes", "id")
        self.nodes = {node_id: drafted[number] for node_id, number in numbers.items()}
        report.unique([edge.id or "" for edge in definition.edges or []], "edges", "id")
        wiring = Wiring(self.nodes, definition.edges or [], self._binder)
        _within("edges", len(wiring.edges), limits.edges, report)
        whole = not report.findings
        self.assigned = self._assigned_variables()

        nodes = self._plan_nodes(wiring)
        topology = survey(nodes, wiring.edges, limits)
        self._report_faults(topology, wiring.places)
        self._check_entrypoint(topology, whole=whole)
        if not report.findings:
            mark_joins(nodes, wiring, topology.order, report)
        self.edge_places = wiring.places
        self.plan = self._plan(nodes, wiring.edges, topology)
        self._check_names()

    @cached_property
    def secret_results(self) -> list[plan.Node]:
        """The nodes with a sensitive port whose values are a run's outputs."""
        if any(node.type_id == core_types.OUTPUT for node in self.plan.nodes):
            return []
        terminals = set(self.plan.terminals)
        return [node for node in self.plan.nodes if node.sensitive_outputs and node.id in terminals]

    def is_sensitive(self, name: str) -> bool:
        return name in self.variables and self.variables[name].sensitive

    def has_variable(self, name: str) -> bool:
        """Where none is declared, any input becomes a variable."""
        return not self.variables or name in self.variables or name in self.assigned

    def _assigned_variables(self) -> set[str]:
        assigned = {name for call in self.calls for name in call.output_mapping}
        for call in self.calls:
            for name, argument in call.inputs.items() if call.type_id == core_types.SET_VARIABLE else ():
                assigned.add(name)
                if name in self.variables and argument.constant is not ABSENT:
                    check_type(self.variables[name], argument.constant, argument.place, self.report)
        return assigned

    def _plan_nodes(self, wiring: Wiring) -> tuple[plan.Node, ...]:
        reads = self._reads(wiring.edges)
        for merge, branches in wiring.merge_orders().items():
            node = self.nodes[merge]
            assert isinstance(node.action, plan.Merge)
            node.action = replace(node.action, branches=branches)
        for edge, place in zip(wiring.edges, wiring.places, strict=True):
            collects = self.nodes[edge.target].kind.collects
            if collects and edge.rule != "any_failed" and self.nodes[edge.source].written.output_sensitivity:
                self.uses.append(Use(Path("outputs", (edge.source,)), place, None))
        return tuple(self._plan_node(node, reads.get(node.number)) for node in self.nodes.values())

    def _reads(self, edges: list[plan.Edge]) -> dict[int, dict[str, bool]]:
        """For each node, the nodes that it reads and whether each is required."""
        successors: list[list[int]] = [[] for _ in self.definition.nodes]
        handlers = []
        for edge in edges:
            if not edge.loopback:
                successors[self.nodes[edge.source].number].append(self.nodes[edge.target].number)
                if edge.rule == "any_failed":
                    handlers.append(self.nodes[edge.target].number)
        on_error_route = reachable(successors, handlers)
        reads: dict[int, dict[str, bool]] = defaultdict(dict)
        for use in self.uses:
            path = use.path
            if (
                path.root == "outputs"
                and use.reader is not None
                and path.steps
                and path.steps[0] in self.nodes
            ):
                required = not path.optional and use.reader not in on_error_route
                read = str(path.steps[0])
                reads[use.reader][read] = required or reads[use.reader].get(read, False)
        return reads

    def _plan_node(self, node: DraftNode, reads: dict[str, bool] | None) -> plan.Node:
        written, sensitivity = node.written, node.written.output_sensitivity
        retry, timeout_ms = retries_and_compensation.attempts_of(node, self._settings, self.report)
        in_order = sorted(reads, key=lambda read: self.nodes[read].number) if reads else ()
        return plan.Node(
            node.id,
            node.type_id,
            node.action,
            written.name,
            node.config,
            node.inputs,
            tuple(plan.Read(read, reads[read]) for read in in_order) if reads else (),
            written.disabled,
            retry,
            timeout_ms,
            retries_and_compensation.compensation_of(node, self._settings, self._binder),
            written.irreversible_effect,
            retries_and_compensation.compensates_unknown(node, self.report),
            tuple(sorted(port for port in sensitivity if sensitivity[port])) if sensitivity else (),
        )

    def _report_faults(self, topology: Topology, edge_places: list[Place]) -> None:
        for fault in topology.faults:
            if fault.read:
                reader, read = self.nodes[fault.read[0]].number, ("outputs", (fault.read[1],))
                reading = (use for use in self.uses if use.reader == reader)
                place = next(use.place for use in reading if (use.path.root, use.path.steps[:1]) == read)
            else:
                place = edge_places[fault.edge or 0]
            also = None if fault.other_edge is None else edge_places[fault.other_edge]
            self.report.add(fault.kind, place, fault.message, fault.hint, also=also)

    def _check_entrypoint(self, topology: Topology, *, whole: bool) -> None:
        """Unless the graph is `whole`, a node may be out of reach only through a fault already reported."""
        entrypoint = self.definition.entrypoint
        if entrypoint is UNSET or not self.nodes:
            return
        if entrypoint not in self.nodes:
            message = f"expected a node's id, found {quoted(entrypoint)}"
            self.report.add(
                "unknown_entrypoint", ("entrypoint",), message, self.report.suggest(entrypoint, self.nodes)
            )
        elif whole:
            reached = reachable(topology.successors, [list(self.nodes).index(entrypoint)])
            for number, node in enumerate(self.nodes.values()):
                if number not in reached:
                    message = f"expected a path from the entrypoint {entrypoint} to {node.id}, found none"
                    self.report.add("unreachable_node", (*node.place, "id"), message)

    def _check_names(self) -> None:
        """Every lookup must name a node or a variable that can exist."""
        variables = {*self.variables, *self.assigned}
        for use in self.uses:
            root, name = use.path.root, use.path.steps[0] if use.path.steps else ""
            if name == "" or self.report.full:
                continue
            if root == "outputs" and name not in self.nodes:
                wanted, hint = "a node's id", self.report.suggest(name, self.nodes)
            elif root == "inputs" and self.variables and name not in self.variables:
                wanted, hint = "a declared variable", self.report.suggest(name, self.variables)
            elif root == "vars" and not self.has_variable(str(name)):
                wanted, hint = "a variable that is declared or assigned", self.report.suggest(name, variables)
            else:
                continue
            self.report.add("dangling_ref", use.place, f"expected {wanted}, found {quoted(str(name))}", hint)

    def _plan(self, nodes: tuple[plan.Node, ...], edges: list[plan.Edge], topology: Topology) -> plan.Plan:
        definition, settings, report = self.definition, self._settings, self.report
        for number, body in topology.bodies.items():
            if loopback := edges[number].loopback:
                edges[number] = replace(edges[number], loopback=replace(loopback, body=body))
        if definition.channels:
            unsupported(report, ("channels",), "channels")
        if definition.configurable_schema is not None:
            check_schema(definition.configurable_schema, ("configurableSchema",), report)
        return plan.Plan(
            definition.id,
            definition_digest(self.value),
            nodes,
            tuple(edges),
            topology.order,
            topology.terminals,
            tuple(self.variables.values()),
            settings.max_parallel,
            settings.timeout or None,
            retries_and_compensation.compensation_policy(settings, report),
            self._concurrency(settings.concurrency) if settings.concurrency else None,
            schedules_of(definition.triggers or [], self.input_checker, report),
            definition.configurable_schema,
            plan.PLAN_FORMAT,
        )

    def _concurrency(self, written: shapes.Concurrency) -> plan.Concurrency:
        if written.key is None:
            return plan.Concurrency(Constant(""), written.limit)
        place = ("settings", "concurrency", "key")
        return plan.Concurrency(self._binder.expression(written.key, place, START_ROOTS, None), written.limit)
