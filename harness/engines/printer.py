"""What the LLVM and Triton printers share: the order of instructions, and loops over data rows."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

from harness.model import graph
from harness.model.graph import ROW, Node

Values = dict[Node, str]  # the nodes that have been printed, each with its name in the code


class Printer(ABC):
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._count = itertools.count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._count)}"

    @abstractmethod
    def instruction(self, node: Node, args: list[str]) -> str:
        """Print one node, and return the name of its value."""

    @abstractmethod
    def sums_over_rows(self, row: Node, terms: list[Node], values: Values) -> list[str]:
        """Print a loop that adds up the terms, and return the names of the sums."""

    def compute(self, roots: Sequence[Node], values: Values) -> list[str]:
        """Print whatever the roots need that is not among the values yet."""
        for node in graph.order(roots, known=values):
            values[node] = self.instruction(node, [values[arg] for arg in node.args])
        return [values[root] for root in roots]

    def compute_means(self, roots: Sequence[Node], values: Values) -> None:
        """Print the means over all rows that the roots need, as few loops as their order allows."""
        means = [node for node in graph.order(roots) if node.op == "mean_rows"]
        while means:
            ready = [mean for mean in means if not set(means).intersection(graph.order(mean.args))]
            terms, row = [mean.args[0] for mean in ready], ready[0].args[1]
            self.compute([node for node in graph.order(terms, known=values) if not node.varies & ROW], values)
            for mean, name in zip(ready, self.sums_over_rows(row, terms, values), strict=True):
                total = graph.var(name)
                values[total] = name
                values[mean] = self.compute([total / row.data], values)[0]
            means = [mean for mean in means if mean not in ready]
