"""What the LLVM and Triton printers share: the order of instructions, and loops over data rows."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op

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


def means_in_turn(roots: Sequence[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """The means over data rows that the roots need, in as few loops as their order allows, with the row."""
    means = [node for node in graph.order(roots) if node.op == Op.MEAN_ROWS]
    while means:
        ready = [mean for mean in means if not set(means).intersection(graph.order(mean.args))]
        ready = [mean for mean in ready if mean.args[1] is ready[0].args[1]]
        yield ready[0].args[1], ready
        means = [mean for mean in means if mean not in ready]


def before_loop(roots: Sequence[Node], varies: int) -> list[Node]:
    """What a loop's body needs that does not change with this bit of `Node.varies`."""
    changing = [node for node in graph.order(roots) if node.varies & varies]
    needed = dict.fromkeys([*roots, *(arg for node in changing for arg in node.args)])
    return [node for node in needed if not node.varies & varies]
