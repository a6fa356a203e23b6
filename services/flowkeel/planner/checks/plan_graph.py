"""What runs before and after each node of a plan, for the checks that look along paths."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from flowkeel.model.graph import Paths
from flowkeel.model.plan import Edge, Node, Plan


class PlanGraph:
    """A node is known by its rank in the plan's order. A set of nodes is a bit set of their ranks."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @cached_property
    def rank(self) -> dict[str, int]:
        return {node_id: rank for rank, node_id in enumerate(self.plan.order)}

    @cached_property
    def nodes(self) -> list[Node]:
        return sorted(self.plan.nodes, key=lambda node: self.rank[node.id])

    @cached_property
    def edges_from(self) -> dict[str, list[Edge]]:
        edges = defaultdict(list)
        for edge in self.plan.edges:
            edges[edge.source].append(edge)
        return edges

    @cached_property
    def paths(self) -> Paths:
        return self.along(self.plan.edges)

    @cached_property
    def main_paths(self) -> Paths:
        """Those that are taken while nothing fails."""
        return self.along(edge for edge in self.plan.edges if edge.rule != "any_failed")

    def along(self, edges: Iterable[Edge], *, optional_reads: bool = False) -> Paths:
        successors: list[list[int]] = [[] for _ in self.nodes]
        for edge in edges:
            if not edge.loopback:
                successors[self.rank[edge.source]].append(self.rank[edge.target])
        for rank, node in enumerate(self.nodes):
            for read in node.reads:
                if read.required or optional_reads:
                    successors[self.rank[read.node]].append(rank)
        return Paths(successors, range(len(self.nodes)))

    def bits(self, node_ids: Iterable[str]) -> int:
        return sum(1 << self.rank[node_id] for node_id in set(node_ids))

    def first(self, members: int) -> str | None:
        return self.nodes[(members & -members).bit_length() - 1].id if members else None
