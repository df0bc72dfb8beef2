"""The draws of a step as finitely many cases with weights, which give its second moments exactly."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ratecheck.expr import calculus, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array, Op

JUMPS = (Op.FLOOR, Op.SIGN, Op.LT, Op.LE, Op.EQ)
HIGHEST = 4  # power of a draw


class NotLinear(Exception):
    """The message says why the moments have no recursion of their own."""


def cases(roots: Sequence[Node], leaves: Sequence[Node], most: int) -> tuple[dict[Node, Array], Array]:
    """Each leaf's values (case, size), and the cases' weights."""
    rules = [rule for leaf in leaves for rule in [_quadrature(roots, leaf)] * leaf.size]
    if math.prod(len(weights) for _, weights in rules) > most:
        raise NotLinear("a step's draws have too many outcomes")
    picks = [axis.ravel() for axis in np.indices([len(weights) for _, weights in rules])]
    values = iter(points[pick] for (points, _), pick in zip(rules, picks, strict=True))
    chances = (weights[pick] for (_, weights), pick in zip(rules, picks, strict=True))
    found = {leaf: np.column_stack([next(values) for _ in range(leaf.size)]) for leaf in leaves}
    return found, functools.reduce(np.multiply, chances, np.ones(1))


def _quadrature(roots: Sequence[Node], leaf: Node) -> tuple[Array, Array]:
    """For one number of the leaf. The roots must be polynomials in it, between jumps at fixed places."""
    jumps = [node for node in graph.order(roots) if node.op in JUMPS and _is_of(node, leaf)]
    plain = {jump: graph.leaf(Op.VAR, i, jump.size, jump.dtype) for i, jump in enumerate(jumps)}
    normal = leaf.data.source == "normal"
    plain |= {} if normal else {abs(leaf): leaf}
    degree = max(calculus.degree(graph.substitute(root, plain), [leaf]) for root in roots)
    if degree > HIGHEST or (normal and jumps):
        raise NotLinear("it needs draws that enter as low powers, or through choices with fixed chances")
    if normal:
        points, weights = np.polynomial.hermite_e.hermegauss(int(degree) + 1)
        return points, weights / weights.sum()

    def outcomes(u: Array) -> Array:
        return np.hstack([u[:, None] * 0, *evaluate(jumps, {leaf: np.repeat(u[:, None], leaf.size, axis=1)})])

    edges = _edges(outcomes)
    middles, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    if not degree:  # pieces with one outcome are one case
        _, first, group = np.unique(outcomes(middles), axis=0, return_index=True, return_inverse=True)
        return middles[first], np.bincount(group.ravel(), halves)
    points, weights = np.polynomial.legendre.leggauss(int(degree) + 1)
    return (middles[:, None] + np.outer(halves, points)).ravel(), np.outer(halves, weights).ravel() / 2


def _is_of(node: Node, leaf: Node) -> bool:
    """Whether it changes with this leaf alone, and with each of its numbers apart."""
    moving = [one for one in graph.order([node]) if one.varies]
    mixes = leaf.size > 1 and any(one.op in graph.SHAPED - {Op.INDEX} for one in moving)
    indices = {one for one in moving if one.op == Op.INDEX}
    return [one for one in moving if not one.args] == [leaf] and not mixes and (leaf.size == 1 or not indices)


def _edges(outcomes: Callable[[Array], Array]) -> Array:
    """Of the pieces of (-1, 1) with one outcome each, by halving each gap across which outcomes differ."""
    near = 2.0 ** -np.arange(13, 52)
    grid = np.unique(np.r_[near, (np.arange(4099) + 0.5) / 4099, 1 - near])
    low, high = np.r_[-grid[:0:-1], grid[:-1]], np.r_[-grid[-2::-1], grid[1:]]
    for _ in range(44):
        differ = np.any(outcomes(low) != outcomes(high), axis=1)
        if (count := differ.sum()) > 1 << 16:
            raise NotLinear("a step's draws have too many outcomes")
        if not count:
            return np.array([-1.0, 0, 1])
        low, high, middle = low[differ], high[differ], (low + high)[differ] / 2
        low, high = np.r_[low, middle], np.r_[middle, high]
    edges = np.unique(np.r_[-1, 0, 1, high[np.any(outcomes(low) != outcomes(high), axis=1)]])
    return edges[np.r_[True, np.diff(edges) > 1e-15]]
