"""Spells out every edge of a definition: the declared ones, then shorthands, branches and `after`."""

from collections import defaultdict
from typing import Final

from msgspec.structs import replace

from flowkeel.model import core_types, shapes
from flowkeel.model.plan import Edge
from flowkeel.planner.drafting.bindings import Binder
from flowkeel.planner.drafting.edge_fields import carry, condition_of, loopback_of, names_branch
from flowkeel.planner.drafting.nodes import DraftNode
from flowkeel.planner.report import Place, quoted

_DEFAULT_BRANCH: Final = -1


class Wiring:
    """`edges[n]` was written at `places[n]`. One that cannot stand is reported and left out."""

    def __init__(self, nodes: dict[str, DraftNode], declared: list[shapes.Edge], binder: Binder) -> None:
        self.edges: list[Edge] = []
        self.places: list[Place] = []
        self.ruled: set[int] = set()  # the edges whose triggerRule is written out
        self._nodes = nodes
        self._binder = binder
        self._report = binder.report
        self._spelt_out: set[tuple[str, int]] = set()  # the branches that have a declared edge
        self._branches: dict[str, dict[str, list[int]]] = {}
        for number, edge in enumerate(declared):
            self._add_declared(edge, ("edges", number))
        for node in nodes.values():
            self._add_shorthands(node)
            if isinstance(node.structure, core_types.ConditionalConfig):
                self._add_choices(node, node.structure)
            elif isinstance(node.structure, core_types.ParallelConfig):
                self._add_fan_out(node, node.structure)
        self._add_afters()

    def merge_orders(self) -> dict[str, tuple[str, ...]]:
        """Each merge's branches: those of the one parallel that it joins, then the rest as authored."""
        feeders: dict[str, set[str]] = {}
        parallels: dict[str, list[list[str]]] = defaultdict(list)
        for node_id, node in self._nodes.items():
            if isinstance(node.structure, core_types.MergeConfig):
                feeders[node_id] = set()
            elif isinstance(node.structure, core_types.ParallelConfig) and node.structure.branches:
                parallels[node.structure.branches[0]].append(node.structure.branches)
        for edge in self.edges:
            if edge.target in feeders and edge.rule != "any_failed" and not edge.loopback:
                feeders[edge.target].add(edge.source)
        orders = {}
        for merge, sources in feeders.items():
            joined = [
                each for first in sources for each in parallels.get(first, ()) if sources.issuperset(each)
            ]
            paired = joined[0] if len(joined) == 1 else []
            rest = sorted(sources.difference(paired), key=lambda source: self._nodes[source].number)
            orders[merge] = (*paired, *rest)
        return orders

    def _add(self, edge: Edge, place: Place) -> None:
        self.edges.append(edge)
        self.places.append(place)

    def _find(self, node_id: str, place: Place) -> DraftNode | None:
        node = self._nodes.get(node_id)
        if node is None and node_id:
            hint = self._report.suggest(node_id, self._nodes)
            self._report.add(
                "unknown_edge_target", place, f"expected a node's id, found {quoted(node_id)}", hint
            )
        return node

    def _add_declared(self, written: shapes.Edge, place: Place) -> None:
        source = self._find(written.source_node_id, (*place, "sourceNodeId"))
        target = self._find(written.target_node_id, (*place, "targetNodeId"))
        if not source or not target or self._report.is_unreadable((*place, "triggerRule")):
            return
        edge = Edge(
            source.id,
            target.id,
            written.trigger_rule or "all_success",
            written.id,
            condition_of(written.condition, source, (*place, "condition"), self._binder),
            source_output=written.source_output,
            target_input=written.target_input,
            then=written.then,
        )
        if written.then and (written.loopback or edge.rule not in ("any_failed", "all_complete")):
            message = "expected then only on an any_failed or all_complete edge that is no loopback"
            self._report.add("invalid_field", (*place, "then"), message, at_key=True)
        if written.loopback:
            plain = not written.condition and edge.rule != "any_failed"
            loopback = loopback_of(
                written.loopback, source, target, (*place, "loopback"), self._report, plain=plain
            )
            edge = replace(edge, loopback=loopback)
        elif self._report.is_unreadable((*place, "loopback")):
            return
        if routed := self._routed(edge, source, target, place):
            if written.trigger_rule:
                self.ruled.add(len(self.edges))
            self._add(routed, place)
            if routed.target_input is not None:
                carry(routed, target, place, self._binder)

    def _routed(self, edge: Edge, source: DraftNode, target: DraftNode, place: Place) -> Edge | None:
        """The edge as its source's type reads it."""
        handle_place = (*place, "sourceOutput")
        if edge.rule != "any_failed" and isinstance(source.structure, core_types.ConditionalConfig):
            return self._by_handle(edge, source, source.structure, target, handle_place)
        if edge.target_input is None and edge.source_output not in (None, "output"):
            message = "expected sourceOutput only with a targetInput, or to name a conditional's branch"
            self._report.add("invalid_handle", handle_place, message)
        if edge.rule != "any_failed" and isinstance(source.structure, core_types.ParallelConfig):
            numbers = self._branches_to(source, edge.target)
            self._spelt_out.update((edge.source, number) for number in numbers)
            if not numbers and source.structure.branches:
                message = f"expected one of the branches of {edge.source}, found {edge.target}"
                hint = source.kind.routing
                self._report.add("invalid_parallel_branch", (*place, "targetNodeId"), message, hint)
        return edge if edge.target_input is not None else replace(edge, source_output=None)

    def _by_handle(
        self,
        edge: Edge,
        source: DraftNode,
        config: core_types.ConditionalConfig,
        target: DraftNode,
        place: Place,
    ) -> Edge | None:
        if not config.branches:
            return None
        handle = edge.source_output
        if handle is None:
            message = "expected an edge out of a conditional to name its branch in sourceOutput"
            self._report.add("invalid_handle", place, message, "a branch needs no edge: its target is enough")
            return None
        candidates = self._branches_to(source, edge.target)
        numbers = [number for number in candidates if names_branch(handle, config.branches[number].when)]
        if not numbers:
            message = f"expected the when of a branch of {edge.source} whose target is {edge.target}"
            self._report.add("invalid_handle", place, message)
            return None
        self._spelt_out.update((edge.source, number) for number in numbers)
        edge = replace(edge, branches=tuple(numbers), source_output=None)
        if written := config.branches[numbers[0]].loopback:
            branch_place = (*source.place, "config", "branches", numbers[0], "loopback")
            if edge.loopback:
                message = "expected one loopback for a branch, found two"
                self._report.add("invalid_field", (*place[:-1], "loopback"), message, also=branch_place)
            return replace(
                edge, loopback=loopback_of(written, source, target, branch_place, self._report, plain=False)
            )
        return edge

    def _branches_to(self, source: DraftNode, target: str) -> list[int]:
        if source.id not in self._branches:
            assert isinstance(source.structure, core_types.ConditionalConfig | core_types.ParallelConfig)
            by_target = self._branches[source.id] = {}
            for number, branch in enumerate(source.structure.branches):
                key = branch.target if isinstance(branch, core_types.Branch) else str(branch)
                by_target.setdefault(key, []).append(number)
        return self._branches[source.id].get(target, [])

    def _add_shorthands(self, node: DraftNode) -> None:
        following, route = node.written.next, node.written.on_error
        if following and self._follows(node, "next"):
            if isinstance(following, str):
                self._add_plain(node.id, following, (*node.place, "next"))
            else:
                for number, target in enumerate(following):
                    self._add_plain(node.id, target, (*node.place, "next", number))
        if route and self._follows(node, "onError"):
            place = (*node.place, "onError")
            target, then = (route, None) if isinstance(route, str) else (route.run, route.then)
            if self._find(target, place if isinstance(route, str) else (*place, "run")):
                self._add(Edge(node.id, target, "any_failed", then=then), place)

    def _follows(self, node: DraftNode, shorthand: str) -> bool:
        if shorthand not in node.kind.shorthands and node.type_id:
            message = f"expected no {shorthand} on a {node.type_id} node, which would never follow it"
            self._report.add("unread_edge", (*node.place, shorthand), message, node.kind.routing, at_key=True)
        return shorthand in node.kind.shorthands

    def _add_plain(self, source: str, target: str, place: Place) -> None:
        if self._find(target, place):
            self._add(Edge(source, target), place)

    def _add_choices(self, node: DraftNode, config: core_types.ConditionalConfig) -> None:
        source = node.id
        choices: dict[str, tuple[Place, list[int]]] = {}
        for number, branch in enumerate(config.branches):
            place = (*node.place, "config", "branches", number)
            target = self._find(branch.target, (*place, "target"))
            if (
                not target
                or (source, number) in self._spelt_out
                or self._report.is_unreadable((*place, "loopback"))
            ):
                continue
            if branch.loopback:
                loopback = loopback_of(
                    branch.loopback, node, target, (*place, "loopback"), self._report, plain=False
                )
                self._add(
                    Edge(source, branch.target, branches=(number,), loopback=loopback), (*place, "target")
                )
            else:
                choices.setdefault(branch.target, ((*place, "target"), []))[1].append(number)
        default_place = (*node.place, "config", "default")
        if config.default and self._find(config.default, default_place):
            choices.setdefault(config.default, (default_place, []))[1].append(_DEFAULT_BRANCH)
        for target_id, (target_place, numbers) in choices.items():
            self._add(Edge(source, target_id, branches=tuple(numbers)), target_place)

    def _add_fan_out(self, node: DraftNode, config: core_types.ParallelConfig) -> None:
        for number, branch in enumerate(config.branches):
            place = (*node.place, "config", "branches", number)
            first = self._branches_to(node, branch)[0]
            if branch and first != number:
                message = f"expected each branch once, found {quoted(branch)} again"
                self._report.add("duplicate_edge", place, message, also=(*place[:-1], first))
            elif (node.id, number) not in self._spelt_out:
                self._add_plain(node.id, branch, place)

    def _add_afters(self) -> None:
        joining = [
            node for node in self._nodes.values() if node.written.after and self._follows(node, "after")
        ]
        leaving = (
            {edge.source: place for edge, place in zip(self.edges, self.places, strict=True)}
            if joining
            else {}
        )
        added: set[tuple[str, str]] = set()
        for node in joining:
            assert isinstance(node.structure, core_types.ParallelConfig) and node.written.after
            after = self._find(node.written.after, (*node.place, "after"))
            for number, branch in enumerate(node.structure.branches):
                if branch not in self._nodes:
                    continue
                leaf = self._nodes[branch]
                can_lead_on = "next" in leaf.kind.shorthands
                if not can_lead_on or branch in leaving:
                    found = "has an edge of its own" if can_lead_on else f"is a {leaf.type_id} node"
                    self._report.add(
                        "invalid_parallel_branch",
                        (*node.place, "config", "branches", number),
                        f"expected each branch of a parallel with after to be a leaf, but {branch} {found}",
                        "leave out after, and join the branches with a core.merge",
                        also=leaving.get(branch),
                    )
                elif after and (branch, after.id) not in added:
                    added.add((branch, after.id))
                    self._add(Edge(branch, after.id), (*node.place, "after"))
