"""A plan made ready to run: nodes by position, links with their tests, and compiled bindings."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Final

from msgspec import UNSET, Struct, field
from msgspec.structs import replace

from flowkeel.engine.required_outputs import Members, required_outputs
from flowkeel.expressions.conditions import predicate
from flowkeel.expressions.evaluation import Evaluator, evaluator, needs_measuring
from flowkeel.expressions.scope import Scope
from flowkeel.model import core_types
from flowkeel.model.bindings import Binding, Constant, ListOf, ObjectOf, Path, paths_of
from flowkeel.model.gate_questions import gates_that_route_refine
from flowkeel.model.integrity import child_of, children_of
from flowkeel.model.limits import Limits, pinned
from flowkeel.model.node_types import Throttle
from flowkeel.model.parameters import Resolver, config_among
from flowkeel.model.plan import (
    Bundle,
    Conditional,
    Edge,
    Loopback,
    Map,
    Merge,
    Node,
    Plan,
    Transform,
    WorkerTask,
)
from flowkeel.model.schemas import compile_schema

# A link's rule is its edge's trigger rule, or one of these.
READ: Final = "read"
REQUIRED_READ: Final = "required_read"
FAILURE_ROUTES: Final = frozenset({"any_failed", "all_complete", "any_success"})
_UNKNOWN_SIZE: Final = 64  # a guess at the node executions of a loop, a map or a recursion


class Link(Struct):
    """An edge or a read, between positions in plan order."""

    source: int
    target: int
    rule: str
    number: int  # its place among its source's `links`, by which records name it
    edge: Edge | None = None
    test: Callable[[Scope], bool] | None = None
    survives_skip: bool = False  # in format 1, a `falsy` condition holds on a skipped source
    rejoins: bool = False  # an error route that counts among its target's ordinary edges
    held_by: int | None = None  # the outermost loop that it leaves; it settles when that ends
    closes: int | None = None  # the loop whose loopback edge it is


class ProgramNode(Struct):
    """A node, with all that can be worked out before a run."""

    index: int
    id: str
    type_id: str
    spec: Node  # as the plan has it
    inputs: tuple[tuple[str, Evaluator], ...]
    expression: Evaluator | None  # of a transform, conditional or merge; a map's items
    worker_type: str | None  # what its executions, or its items', hand to a worker
    child_workflow: str | None
    resolver: Resolver | None
    throttle: Throttle | None
    secret_inputs: tuple[str, ...]
    stable_inputs: bool  # a later lookup finds the same values, so the log need not hold them
    has_effect: bool  # compensable or irreversible
    is_map: bool
    many_inputs: bool = False  # so many that they are measured as they are gathered
    rule: str = ""  # shared by its edges other than `any_failed` ones; empty when there is none
    edge_count: int = 0
    error_edge_count: int = 0
    read_count: int = 0
    loop: int | None = None  # the innermost one around it
    links: list[Link] = field(default_factory=list)
    tested: list[Link] = field(default_factory=list)  # those of `links` that may not hold
    incoming: list[Link] = field(default_factory=list)  # loopback edges aside
    guards: list[list[Link]] = field(default_factory=list)  # one of each list must be live
    wires: list[Link] = field(default_factory=list)  # those of `incoming` that carry data
    required_outputs: list[Members] | None = None
    histories: list[int] = field(default_factory=list)  # loops that hand it their earlier rounds


class Loop(Struct):
    index: int
    link: Link
    declared: Loopback
    body: frozenset[int]
    parent: int | None = None
    nodes: list[int] = field(default_factory=list)  # those in no inner loop
    inner: list[int] = field(default_factory=list)
    exits: list[Link] = field(default_factory=list)


class Program:
    """Shared by all runs of one plan, and never changed by them."""

    def __init__(self, bundle: Bundle, workflow_id: str, digest: str, limits: Limits) -> None:
        plan = bundle.plans[workflow_id]
        self.bundle = bundle
        self.plan = plan
        self.workflow_id = workflow_id
        self.digest = digest
        self.limits = limits
        self.pinned = pinned(limits)
        self._variants: dict[Limits, Program] = {}
        self._sizes: dict[tuple[str, int], int] = {}
        self.trusted = True
        self.is_format_1 = plan.format == 1

        nodes = {node.id: node for node in plan.nodes}
        self.nodes = [
            _vertex(index, nodes[node_id], bundle, limits) for index, node_id in enumerate(plan.order)
        ]
        self.by_id = {node.id: node for node in self.nodes}
        self.loops: list[Loop] = []
        self._link_edges()
        self._link_reads()
        self._nest_loops()
        for node_id, members in required_outputs(plan, bundle).items():
            self.by_id[node_id].required_outputs = members
        for node in self.nodes:
            node.many_inputs = needs_measuring(node.spec.inputs.values(), len(node.wires))

        self.roots = [node for node in self.nodes if not node.incoming]
        self.terminals = [self.by_id[node_id] for node_id in plan.terminals]
        outputs = [self.by_id[node.id] for node in plan.nodes if node.type_id == core_types.OUTPUT]
        self.results = outputs or self.terminals
        self.variables = {variable.name: variable for variable in plan.variables}
        self.defaults = {each.name: each.default for each in plan.variables if each.default is not UNSET}
        self.secret_variables = _secret_variables(plan)
        self.slot_key = evaluator(plan.concurrency.key, limits) if plan.concurrency else None
        schema = plan.configurable_schema
        self.options_schema = None if schema is None else compile_schema(schema)

    @classmethod
    def untrusted(cls, workflow_id: str, digest: str, limits: Limits) -> "Program":
        """Stands in for a plan that failed its checks: it has no nodes, and its runs can only be aborted."""
        empty = Bundle({workflow_id: Plan(workflow_id, "", (), (), (), ())}, {})
        program = cls(empty, workflow_id, digest, limits)
        program.trusted = False
        return program

    def under(self, limits: Mapping[str, int]) -> "Program":
        """The same plan for a run that started under other limits."""
        if limits == self.pinned or not self.trusted:
            return self
        other = Limits(**limits)
        if other not in self._variants:
            self._variants[other] = Program(self.bundle, self.workflow_id, self.digest, other)
        return self._variants[other]

    def size_of(self, workflow_id: str, depth: int = 3) -> int:
        """How many node executions a child is likely to need. It asks for more if this is too few."""
        if (workflow_id, depth) not in self._sizes:
            plan = self.bundle.plans[workflow_id]
            below = (
                self.size_of(child, depth - 1) if depth else _UNKNOWN_SIZE for child in children_of(plan)
            )
            repeats = any(edge.loopback for edge in plan.edges) or any(
                isinstance(node.action, Map) for node in plan.nodes
            )
            self._sizes[workflow_id, depth] = len(plan.nodes) + sum(below) + repeats * _UNKNOWN_SIZE
        return self._sizes[workflow_id, depth]

    @cached_property
    def gates_that_route_refine(self) -> set[str]:
        return gates_that_route_refine(self.plan)

    def _link_edges(self) -> None:
        links = []
        for edge in self.plan.edges:
            source, target = self.by_id[edge.source], self.by_id[edge.target]
            link = Link(source.index, target.index, edge.rule, len(source.links), edge, rejoins=edge.rejoins)
            links.append(link)
            source.links.append(link)
            if edge.condition is not None:
                link.test = predicate(edge.condition)
                link.survives_skip = self.is_format_1 and edge.condition.type == "falsy" and not edge.branches
            if edge.condition is not None or edge.branches is not None or edge.loopback is not None:
                source.tested.append(link)
            if edge.loopback is not None:
                self._add_loop(link, edge.loopback, target)
                continue
            target.incoming.append(link)
            if edge.target_input is not None:
                target.wires.append(link)
                target.stable_inputs = False
            if edge.rule != "any_failed":
                target.rule = edge.rule
            if edge.rule == "any_failed" and not edge.rejoins:
                target.error_edge_count += 1
            else:
                target.edge_count += 1
        for edge, link in zip(self.plan.edges, links, strict=True):
            if edge.guard is not None:
                self.nodes[link.target].guards.append([link, *(links[number] for number in edge.guard)])

    def _add_loop(self, link: Link, declared: Loopback, target: ProgramNode) -> None:
        link.closes = len(self.loops)
        body = frozenset(self.by_id[node_id].index for node_id in declared.body)
        self.loops.append(Loop(link.closes, link, declared, body))
        if declared.history_input is not None:
            target.histories.append(link.closes)
            target.stable_inputs = False

    def _link_reads(self) -> None:
        for target in self.nodes:
            for read in target.spec.reads:
                source = self.by_id[read.node]
                rule = REQUIRED_READ if read.required else READ
                link = Link(source.index, target.index, rule, len(source.links))
                source.links.append(link)
                target.incoming.append(link)
                target.read_count += 1

    def _nest_loops(self) -> None:
        # Outermost first, so each node ends up in its innermost loop and each link is held by its outermost.
        for loop in sorted(self.loops, key=lambda each: (len(each.body), each.index), reverse=True):
            loop.parent = self.nodes[loop.link.target].loop
            if loop.parent is not None:
                self.loops[loop.parent].inner.append(loop.index)
            for index in sorted(loop.body):
                self.nodes[index].loop = loop.index
                for link in self.nodes[index].links:
                    if link.closes is None and link.held_by is None and link.target not in loop.body:
                        link.held_by = loop.index
                        loop.exits.append(link)
        for node in self.nodes:
            if node.loop is not None:
                self.loops[node.loop].nodes.append(node.index)


def _vertex(index: int, node: Node, bundle: Bundle, limits: Limits) -> ProgramNode:
    action = node.action
    worker_type = node.type_id if isinstance(action, WorkerTask) else None
    child_workflow = child_of(node)
    expression = action.expression if isinstance(action, Transform | Conditional | Merge) else None
    if isinstance(action, Map):
        worker_type, expression = action.type_id, action.items
    node_type = bundle.node_types[worker_type] if worker_type else core_types.DECLARATIONS.get(node.type_id)
    config = config_among(node_type, node.inputs) if node_type and isinstance(action, Map) else node.config
    if child_workflow is not None:
        secret_inputs = _secret_variables(bundle.plans[child_workflow])
    else:
        parameters = node_type.parameters if node_type else {}
        secret_inputs = tuple(name for name, parameter in parameters.items() if parameter.sensitive)
    return ProgramNode(
        index,
        node.id,
        node.type_id,
        node,
        inputs=tuple((name, _evaluator(binding, limits)) for name, binding in node.inputs.items()),
        expression=None if expression is None else _evaluator(expression, limits),
        worker_type=worker_type,
        child_workflow=child_workflow,
        resolver=Resolver(node_type, config) if node_type else None,
        throttle=node_type.throttle if node_type else None,
        secret_inputs=secret_inputs,
        stable_inputs=worker_type is not None and all(map(_is_stable, node.inputs.values())),
        has_effect=node.compensation is not None or node.irreversible,
        is_map=isinstance(action, Map),
    )


def _evaluator(binding: Binding, limits: Limits) -> Evaluator:
    evaluate = evaluator(binding, limits)
    if any(path.root == "vars" and not path.steps for path in paths_of(binding)):
        # Variables change in place, and a result that holds them all must not change with them.
        return lambda scope: evaluate(replace(scope, vars=dict(scope.vars)))
    return evaluate


def _secret_variables(plan: Plan) -> tuple[str, ...]:
    return tuple(variable.name for variable in plan.variables if variable.sensitive)


def _is_stable(binding: Binding) -> bool:
    if isinstance(binding, ListOf):
        return all(map(_is_stable, binding.items))
    if isinstance(binding, ObjectOf):
        return all(map(_is_stable, binding.members.values()))
    return isinstance(binding, Constant) or (isinstance(binding, Path) and binding.root != "vars")
