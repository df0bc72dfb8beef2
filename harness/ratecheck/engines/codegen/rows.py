"""Loops over data rows: which means share one, and what can be worked out before it."""

from collections.abc import Iterator, Sequence

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op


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
