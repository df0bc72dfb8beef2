"""What the LLVM and Triton printers share: the order of instructions."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence

from ratecheck.expr import graph
from ratecheck.expr.graph import Node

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

    def compute(self, roots: Sequence[Node], values: Values) -> list[str]:
        """Print whatever the roots need that is not among the values yet."""
        for node in graph.order(roots, known=values):
            values[node] = self.instruction(node, [values[arg] for arg in node.args])
        return [values[root] for root in roots]
