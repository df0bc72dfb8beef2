"""A kernel's vector formulas as one scalar formula for each coordinate."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op


def scalarise(roots: Sequence[Node], longest: float = math.inf) -> list[Node]:
    """The coordinates of all the roots, in order.

    What is to be printed as a loop stays whole: a vector or a minibatch that is longer than `longest`, and a
    mean over all data rows.
    """
    roots = graph.rewrite(roots, functools.partial(_write_out_batch, longest))
    parts: dict[Node, list[Node]] = {}

    def coordinates(node: Node) -> list[Node]:
        """A leaf is split only now, because a data table never needs it."""
        return parts.get(node) or (_split(node) if 1 < node.size <= longest else [node])

    for node in (node for node in graph.order(roots) if node.args):
        matrix, vectors = (node.args[:1], node.args[1:]) if node.op == Op.MATVEC else ((), node.args)
        if node.op == Op.LOOKUP:
            (width, first), table, row = node.data, node.args[0], coordinates(node.args[1])
            count, size = (node.size, 1) if node.size <= longest else (1, node.size)
            parts[node] = [
                graph.shaped(Op.CELL, row, size, (table.data + first + i, width)) for i in range(count)
            ]
        elif max(each.size for each in (node, *vectors)) > longest:
            args = [*matrix, *(graph.stack(coordinates(arg)) for arg in vectors)]
            if matrix and args[1].op != Op.STACK:  # it reads its vector from memory
                args[1] = graph.apply(Op.COPY, args[1])
            loop = graph.rebuild(node, args)
            parts[node] = [loop] if node.size > longest else [graph.index(loop, i) for i in range(node.size)]
        else:
            parts[node] = _coordinates(node, [*map(_split, matrix), *map(coordinates, vectors)])
    return [part for root in roots for part in coordinates(root)]


def _split(leaf: Node) -> list[Node]:
    return [graph.leaf(leaf.op, leaf.data + i, varies=leaf.varies) for i in range(leaf.size)]


def strides(matvec: Node) -> tuple[int, int]:
    """From one entry of the matrix to the next across, and to the next down."""
    return (matvec.size, 1) if matvec.data else (1, matvec.args[1].size)


def larger(a: Node, b: Node) -> Node:
    """A NaN in either stays, so that no overflow hides behind another coordinate."""
    return graph.where(graph.apply(Op.EQ, b, b), graph.apply(Op.MAX, a, b), b)


def _add_up(terms: Sequence[Node]) -> Node:
    """A long sum goes in several chains, since each addition must wait for the one before it."""
    chains = 4 if len(terms) > 12 else 1
    return functools.reduce(
        operator.add, (functools.reduce(operator.add, terms[i::chains]) for i in range(chains))
    )


def _write_out_batch(longest: float, node: Node, args: list[Node]) -> Node:
    if node.op != Op.MEAN_ROWS or args[1].op != Op.SAMPLED_ROW or args[1].args[0].size > longest:
        return graph.rebuild(node, args)
    term, row = args
    batch = row.args[0]
    terms = [graph.substitute(term, {row: graph.index(batch, i)}) for i in range(batch.size)]
    return (1 / batch.size) * _add_up(terms)


def _coordinates(node: Node, args: list[list[Node]]) -> list[Node]:
    match node.op:
        case Op.SUM:
            return [_add_up(args[0])]
        case Op.TOP:
            return [functools.reduce(larger, args[0])]
        case Op.PREFIX:
            return list(itertools.accumulate(args[0]))
        case Op.INDEX:
            return [args[0][node.data]]
        case Op.STACK:
            return [arg[0] for arg in args]
        case Op.SPREAD:
            return args[0] * node.size
        case Op.MATVEC:
            matrix, vector = args
            across, down = strides(node)
            return [
                _add_up([matrix[i * down + j * across] * v for j, v in enumerate(vector)])
                for i in range(node.size)
            ]
        case Op.MEAN_ROWS:
            return [graph.shaped(Op.MEAN_ROWS, [term, args[1][0]], 1) for term in args[0]]
    return [
        graph.apply(node.op, *(arg[i % len(arg)] for arg in args), data=node.data) for i in range(node.size)
    ]
