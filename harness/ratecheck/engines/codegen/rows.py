"""Loops over data rows: which means share one, and what can be worked out before it."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op


def means_in_turn(roots: Sequence[Node]) -> Iterator[tuple[Node, Node | None, list[Node]]]:
    """The means over data rows that the roots need, in as few loops as their order allows.

    Each loop comes with its row, and with a condition if it can be skipped where that fails on all paths.
    """
    means = [node for node in graph.order(roots) if node.op == Op.MEAN_ROWS]
    needs = needed_when(roots) if means else {}
    while means:
        loops = {mean: (mean.args[1], needs.get(mean)) for mean in means}
        ready = [
            m
            for m in means
            if not set(means).intersection(graph.order(filter(None, [*m.args, needs.get(m)])))
        ]
        ready = [mean for mean in ready if loops[mean] == loops[ready[0]]]
        yield *loops[ready[0]], ready
        means = [mean for mean in means if mean not in ready]


def before_loop(roots: Sequence[Node], varies: int) -> list[Node]:
    """What a loop's body needs that does not change with this bit of `Node.varies`."""
    changing = [node for node in graph.order(roots) if node.varies & varies]
    needed = dict.fromkeys([*roots, *(arg for node in changing for arg in node.args)])
    return [node for node in needed if not node.varies & varies]


def needed_when(roots: Sequence[Node]) -> dict[Node, Node]:
    """For the costly nodes that `where` takes only at times: a condition that holds at those times."""
    needs: dict[Node, dict[tuple[Node, bool], None]] = {root: {} for root in roots}
    for node in reversed(graph.order(roots)):
        for i, arg in enumerate(node.args):
            need = needs[node]
            if node.op == Op.WHERE and i and node.args[0].size == 1 and not node.args[0].varies & graph.ROW:
                need = need | {(node.args[0], i == 1): None}
            needs[arg] = {part: None for part in needs.get(arg, need) if part in need}

    def holds(condition: Node, wanted: bool) -> Node:
        return condition if wanted else graph.where(condition, 0, 1) > 0

    return {
        node: functools.reduce(functools.partial(graph.apply, Op.AND), itertools.starmap(holds, need))
        for node, need in needs.items()
        if need and (node.varies & graph.ROW or node.op in (Op.MEAN_ROWS, Op.OPAQUE))
    }
