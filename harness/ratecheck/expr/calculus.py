"""What can be read off a graph: its polynomial degree, convexity and a lower bound."""

import math
from collections.abc import Sequence

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.autodiff import MIXING
from ratecheck.expr.graph import PATH, Node, apply
from ratecheck.expr.ops import ELEMENTWISE, Op, having

LINEAR = (Op.ADD, Op.SUB, Op.NEG, Op.SUM, Op.SPREAD, Op.MEAN_ROWS, *MIXING)
CONVEX, INCREASING = having(lambda function: function.convex), having(lambda function: function.increasing)


def degree(root: Node, variables: Sequence[Node]) -> float:
    """The degree of the root as a polynomial in the variables; infinite where it is not one."""
    degrees: dict[Node, float] = {}
    for node in graph.order([root]):
        inner = [degrees[arg] for arg in node.args]
        if node in variables:
            degrees[node] = 1
        elif not any(inner):
            degrees[node] = 0
        elif node.op in LINEAR:
            degrees[node] = max(inner)
        elif node.op == Op.MUL:
            degrees[node] = sum(inner)
        elif (node.op == Op.DIV and not inner[1]) or (node.op == Op.WHERE and not inner[0]):
            degrees[node] = max(inner)
        elif node.op == Op.POW and (power := node.args[1].literal) and power > 0 and power % 1 == 0:
            degrees[node] = inner[0] * power
        else:
            degrees[node] = math.inf
    return degrees[root]


def convex(root: Node, x: Node) -> bool:
    """Whether the formula shows that it is convex: it adds up convex functions of affine ones."""
    if degree(root, [x]) <= 1:
        return True
    a, b = root.args[0], root.args[-1]
    if root.op in (Op.ADD, Op.SUM, Op.MEAN_ROWS, Op.MAX, Op.TOP, *CONVEX):
        return all(convex(arg, x) for arg in root.args)
    if root.op == Op.SUB:
        return convex(a, x) and degree(b, [x]) <= 1
    if root.op == Op.MUL and degree(a, [x]) and degree(b, [x]):
        return _is_square(root, x)
    if root.op in (Op.MUL, Op.DIV):
        term, factor = (b, a) if root.op == Op.MUL and not degree(a, [x]) else (a, b)
        return not degree(factor, [x]) and lower_bound(factor) >= 0 and convex(term, x)
    even = root.op == Op.POW and b.literal is not None and b.literal > 0 and b.literal % 2 == 0
    return (even or root.op == Op.ABS) and degree(a, [x]) <= 1


def _is_square(product: Node, x: Node) -> bool:
    """Whether it is an affine function times itself, times factors that are not negative: c*x*x."""
    pending, moving = [product], []
    while pending:
        node = pending.pop()
        if not degree(node, [x]):
            if lower_bound(node) < 0:
                return False
        elif node.op == Op.MUL:
            pending += node.args
        else:
            moving.append(node)
    return len(moving) == 2 and moving[0] is moving[1] and degree(moving[0], [x]) == 1


def squared(node: Node) -> Node:
    """The square, without the `abs` or `sqrt` that would hide a polynomial."""
    if node.op == Op.SQRT:
        return node.args[0]
    if node.op in (Op.ABS, Op.NEG):
        return squared(node.args[0])
    if node.op in (Op.MUL, Op.DIV) and node.varies & PATH:
        return apply(node.op, *map(squared, node.args))
    return node**2


def lower_bound(root: Node) -> float:
    """A number that the root never goes under, by interval arithmetic. Often minus infinity."""
    ranges: dict[Node, tuple[float, float]] = {}
    with np.errstate(all="ignore"):
        for node in graph.order([root]):
            low, high = _range(node, [ranges[arg] for arg in node.args])
            ranges[node] = (-math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high)
    return ranges[root][0]


def _range(node: Node, inner: list[tuple[float, float]]) -> tuple[float, float]:
    if node.op in (Op.CONST, Op.PARAM):
        values = node.data if node.op == Op.CONST else node.data.array
        return float(np.min(values)), float(np.max(values))
    if node.op == Op.N:
        return 1, math.inf
    if node.op in (Op.SIN, Op.COS, Op.SIGN):
        return -1, 1
    if not inner:
        return -math.inf, math.inf
    (a, b), (c, d) = inner[0], inner[-1]
    size = (0 if a <= 0 <= b else min(abs(a), abs(b)), max(abs(a), abs(b)))
    match node.op:
        case Op.INDEX | Op.SPREAD | Op.TOP | Op.MEAN_ROWS:
            return a, b
        case Op.SUM:
            return a * node.args[0].size, b * node.args[0].size
        case Op.ADD | Op.MIN | Op.MAX:
            return ELEMENTWISE[node.op](a, c), ELEMENTWISE[node.op](b, d)
        case Op.SUB:
            return a - d, b - c
        case Op.NEG:
            return -b, -a
        case Op.ABS:
            return size
        case Op.MUL if node.args[0] is node.args[1]:
            return size[0] * size[0], size[1] * size[1]
        case Op.MUL | Op.DIV if node.op == Op.MUL or c > 0:
            factors = (c, d) if node.op == Op.MUL else (1 / c, 1 / d)
            corners = [u * v if u and v else 0.0 for u in (a, b) for v in factors]
            return min(corners), max(corners)
        case Op.POW if c == d > 0 and (c % 2 == 0 or a >= 0):
            return np.power(size[0], c), np.power(size[1], c)
        case Op.POW if a >= 0:
            return 0, math.inf
        case op if op in INCREASING:
            return ELEMENTWISE[node.op](a), ELEMENTWISE[node.op](b)
        case Op.WHERE:
            return min(inner[1][0], c), max(inner[1][1], d)
    return -math.inf, math.inf
