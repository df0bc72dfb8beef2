"""A kernel's vector formulas as one scalar formula for each coordinate."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

from harness.model import graph
from harness.model.graph import Node


def scalarise(roots: Sequence[Node], longest_product: float = math.inf) -> list[Node]:
    """The coordinates of all the roots, in order.

    A minibatch is written out. A mean over all data rows stays, and is printed as a loop. So does a
    matrix product with longer rows than `longest_product`.
    """
    roots = graph.rewrite(roots, _write_out_batch)
    parts: dict[Node, list[Node]] = {}

    def coordinates(node: Node) -> list[Node]:
        if node not in parts:  # a leaf, split only now because a data table never needs it
            split = [graph.leaf(node.op, node.data + i, varies=node.varies) for i in range(node.size)]
            parts[node] = split
        return parts[node]

    for node in graph.order(roots):
        if node.op == "lookup":
            (width, first), table, row = node.data, node.args[0], coordinates(node.args[1])
            places = (table.data + first + i for i in range(node.size))
            parts[node] = [graph.shaped("cell", row, 1, (place, width)) for place in places]
        elif node.op == "matvec" and node.args[1].size > longest_product and not node.varies & graph.ROW:
            layout = (node.args[0].data, node.size, *_strides(node))
            product = graph.shaped("product", coordinates(node.args[1]), 1, layout)
            parts[node] = [graph.shaped("entry", [product], 1, i) for i in range(node.size)]
        elif node.args:
            parts[node] = _coordinates(node, [coordinates(arg) for arg in node.args])
        elif node.size == 1:
            parts[node] = [node]
    return [part for root in roots for part in coordinates(root)]


def _strides(matvec: Node) -> tuple[int, int]:
    """From one entry of the matrix to the next across, and to the next down."""
    return (matvec.size, 1) if matvec.data else (1, matvec.args[1].size)


def _add_up(terms: Sequence[Node]) -> Node:
    """A long sum goes in several chains, since each addition must wait for the one before it."""
    chains = 4 if len(terms) > 12 else 1
    return functools.reduce(
        operator.add, (functools.reduce(operator.add, terms[i::chains]) for i in range(chains))
    )


def _write_out_batch(node: Node, args: list[Node]) -> Node:
    if node.op != "mean_rows" or args[1].op != "sampled_row":
        return graph.rebuild(node, args)
    term, row = args
    batch = row.args[0]
    terms = [graph.substitute(term, {row: graph.index(batch, i)}) for i in range(batch.size)]
    return (1 / batch.size) * _add_up(terms)


def _coordinates(node: Node, args: list[list[Node]]) -> list[Node]:
    match node.op:
        case "sum":
            return [_add_up(args[0])]
        case "top":
            return [functools.reduce(functools.partial(graph.apply, "max"), args[0])]
        case "prefix":
            return list(itertools.accumulate(args[0]))
        case "index":
            return [args[0][node.data]]
        case "stack":
            return [arg[0] for arg in args]
        case "spread":
            return args[0] * node.size
        case "matvec":
            matrix, vector = args
            across, down = _strides(node)
            return [
                _add_up([matrix[i * down + j * across] * v for j, v in enumerate(vector)])
                for i in range(node.size)
            ]
        case "mean_rows":
            return [graph.shaped("mean_rows", [term, args[1][0]], 1) for term in args[0]]
    return [
        graph.apply(node.op, *(arg[i % len(arg)] for arg in args), data=node.data) for i in range(node.size)
    ]
