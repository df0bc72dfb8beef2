"""Products that go straight into a sum."""

from collections import Counter
from collections.abc import Callable, Sequence

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op


def fused(roots: Sequence[Node], join: Callable[[Op, Node, Node, Node], Node]) -> list[Node]:
    """With c + a*b and c - a*b as `join(op, c, a, b)`, where nothing else needs the product."""
    uses = Counter([*roots, *(arg for node in graph.order(roots) for arg in node.args)])

    def fuse(node: Node, args: list[Node]) -> Node:
        for place in {Op.ADD: (1, 0), Op.SUB: (1,)}.get(node.op, ()) if node.dtype == "f64" else ():
            if args[place].op == Op.MUL and uses[node.args[place]] == 1:
                return join(node.op, args[1 - place], *args[place].args)
        return graph.rebuild(node, args)

    return graph.rewrite(roots, fuse)
