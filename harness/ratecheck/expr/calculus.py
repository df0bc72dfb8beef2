"""What can be read off a graph: its gradient, its polynomial degree, convexity and a lower bound."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import graph
from ratecheck.expr.graph import ONE, PATH, ZERO, Node, apply, where
from ratecheck.expr.ops import CONDITIONS, ELEMENTWISE

MIXING = ("index", "matvec", "stack", "prefix")  # a coordinate of the result is not that of the argument
LINEAR = ("add", "sub", "neg", "sum", "spread", "mean_rows", *MIXING)


def gradient(loss: Node, x: Node) -> Node:
    """The gradient of a scalar, by reverse accumulation; at a kink, a subgradient.

    `abs` and `norm` have slope 0 at 0, and a tie in `min` or `max` goes to the first argument.
    """
    nodes = graph.order([loss])
    live = {x}
    for node in nodes:
        if node.op not in (*CONDITIONS, "sign", "floor") and any(arg in live for arg in node.args):
            live.add(node)
    adjoints = {loss: ONE}
    # The condition under which a node reaches the loss. A branch that `where` did not select may
    # be undefined, so its adjoint is selected away and never multiplied by zero.
    guards: dict[Node, Node | None] = {loss: None}
    coordinates: dict[Node, dict[int, Node]] = defaultdict(dict)
    for node in reversed(nodes):
        if node in coordinates:
            parts = graph.stack([coordinates[node].get(i, ZERO) for i in range(node.size)])
            whole = _guarded(adjoints.get(node, ZERO), guards.get(node))
            adjoints[node], guards[node] = whole + parts, None
        if node not in live or node not in adjoints:
            continue
        for place, arg in enumerate(node.args):
            if arg not in live:
                continue
            guard = _both(guards[node], _selects(node, place))
            term = _pull(node, place, adjoints[node])
            if node.op == "pow" and node.args[1].literal == 2 and arg.op in ("sin", "cos"):
                # One sine of the double angle, where the chain rule would take a sine and a cosine.
                double = apply("sin", 2 * arg.args[0])
                term, arg = _times(adjoints[node], double if arg.op == "sin" else -double), arg.args[0]
            if guard is not None and (arg.size < guard.size or node.op in MIXING):
                term, guard = _pull_guarded(node, place, adjoints[node], guard), None
            if node.op == "index":
                coordinates[arg][node.data] = term
                continue
            if arg.size == 1 < node.size and node.op in (*ELEMENTWISE, "spread"):
                term = graph.total(graph.spread(term, node.size))
            if arg in adjoints and guards[arg] is not guard:
                term, guard = _sum_of_guarded(term, guard, adjoints[arg], guards[arg]), None
            elif arg in adjoints:
                term = adjoints[arg] + term
            adjoints[arg], guards[arg] = term, guard
    return graph.spread(_guarded(adjoints.get(x, ZERO), guards.get(x)), x.size)


def _guarded(value: Node, guard: Node | None) -> Node:
    if guard and guard.op == "eq" and (inner := guard.args[0]).op == "where" and guard is _not(inner.args[0]):
        return where(inner.args[0], 0, value)
    return value if guard is None else where(guard, value, 0)


def _not(condition: Node) -> Node:
    return apply("eq", where(condition, 1, 0), 0)


def _sum_of_guarded(a: Node, a_guard: Node | None, b: Node, b_guard: Node | None) -> Node:
    if a_guard and b_guard is _not(a_guard):  # the two branches of one `where`
        return where(a_guard, a, b)
    if b_guard and a_guard is _not(b_guard):
        return where(b_guard, b, a)
    return _guarded(a, a_guard) + _guarded(b, b_guard)


def _pull_guarded(node: Node, place: int, adjoint: Node, guard: Node) -> Node:
    if node.op in ELEMENTWISE:
        return _guarded(_pull(node, place, adjoint), guard)
    return _pull(node, place, _guarded(adjoint, guard))


def _both(a: Node | None, b: Node | None) -> Node | None:
    return apply("and", a, b) if a and b else a or b


def _selects(node: Node, place: int) -> Node | None:
    """The condition under which the node takes its value from this argument."""
    a, b = node.args[0], node.args[-1]
    if node.op == "where":
        return a if place == 1 else _not(a)
    if node.op == "top":
        return apply("and", a >= node, graph.prefix(where(a >= node, 1, 0)) <= 1)
    if node.op in ("min", "max"):
        low, high = (a, b) if node.op == "min" else (b, a)
        return low <= high if place == 0 else high < low
    return node > 0 if node.op == "sqrt" and a.op in ("sum", "pow", "add") else None


def _times(a: Node, b: Node) -> Node:
    """A product with its literal factor in front, where it can meet others."""
    for first, second in ((a, b), (b, a)):
        if first.op == "mul" and first.args[0].op == "const":
            return first.args[0] * _times(first.args[1], second)
    return a * b


def _pull(node: Node, place: int, adjoint: Node) -> Node:
    """What the node's adjoint adds to that of one argument."""
    a, b = node.args[0], node.args[-1]
    match node.op:
        case "add" | "where" | "min" | "max" | "top" | "sum" | "index" | "spread":
            return adjoint
        case "prefix":
            adjoint = graph.spread(adjoint, node.size)
            return graph.total(adjoint) - graph.prefix(adjoint) + adjoint
        case "sub":
            return -adjoint if place else adjoint
        case "neg":
            return -adjoint
        case "mul":
            return _times(adjoint, a if place else b)
        case "div":
            return -(adjoint / b) * node if place else adjoint / b
        case "pow" if place:
            return adjoint * node * apply("log", a)
        case "pow":
            return ZERO if b is ZERO else _times(adjoint, b * a ** (b - 1))
        case "sqrt":
            return (0.5 * adjoint) / node
        case "exp":
            return _times(adjoint, node)
        case "log":
            return adjoint / a
        case "log1p":
            return adjoint / (1 + a)
        case "softplus":
            return _times(adjoint, apply("sigmoid", a))
        case "sin":
            return _times(adjoint, apply("cos", a))
        case "cos":
            return _times(-adjoint, apply("sin", a))
        case "tanh":
            return _times(adjoint, 1 - node**2)
        case "abs":
            return _times(adjoint, apply("sign", a))
        case "stack":
            return graph.index(adjoint, place)
        case "matvec":
            return graph.matvec(a, graph.spread(adjoint, node.size), not node.data)
    raise InputError(f"a loss cannot apply {node.op} to x: its derivative is not available")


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
        elif node.op == "mul":
            degrees[node] = sum(inner)
        elif (node.op == "div" and not inner[1]) or (node.op == "where" and not inner[0]):
            degrees[node] = max(inner)
        elif node.op == "pow" and (power := node.args[1].literal) and power > 0 and power % 1 == 0:
            degrees[node] = inner[0] * power
        else:
            degrees[node] = math.inf
    return degrees[root]


def convex(root: Node, x: Node) -> bool:
    """Whether the formula shows that it is convex: it adds up convex functions of affine ones."""
    if degree(root, [x]) <= 1:
        return True
    a, b = root.args[0], root.args[-1]
    if root.op in ("add", "sum", "mean_rows", "max", "top", "exp", "softplus"):
        return all(convex(arg, x) for arg in root.args)
    if root.op == "sub":
        return convex(a, x) and degree(b, [x]) <= 1
    if root.op == "mul" and degree(a, [x]) and degree(b, [x]):
        return _is_square(root, x)
    if root.op in ("mul", "div"):
        term, factor = (b, a) if root.op == "mul" and not degree(a, [x]) else (a, b)
        return not degree(factor, [x]) and lower_bound(factor) >= 0 and convex(term, x)
    even = root.op == "pow" and b.literal is not None and b.literal > 0 and b.literal % 2 == 0
    return (even or root.op == "abs") and degree(a, [x]) <= 1


def _is_square(product: Node, x: Node) -> bool:
    """Whether it is an affine function times itself, times factors that are not negative: c*x*x."""
    pending, moving = [product], []
    while pending:
        node = pending.pop()
        if not degree(node, [x]):
            if lower_bound(node) < 0:
                return False
        elif node.op == "mul":
            pending += node.args
        else:
            moving.append(node)
    return len(moving) == 2 and moving[0] is moving[1] and degree(moving[0], [x]) == 1


def squared(node: Node) -> Node:
    """The square, without the `abs` or `sqrt` that would hide a polynomial."""
    if node.op == "sqrt":
        return node.args[0]
    if node.op in ("abs", "neg"):
        return squared(node.args[0])
    if node.op in ("mul", "div") and node.varies & PATH:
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
    if node.op in ("const", "param"):
        values = node.data if node.op == "const" else node.data.array
        return float(np.min(values)), float(np.max(values))
    if node.op in ("sin", "cos", "sign"):
        return -1, 1
    if not inner:
        return -math.inf, math.inf
    (a, b), (c, d) = inner[0], inner[-1]
    size = (0 if a <= 0 <= b else min(abs(a), abs(b)), max(abs(a), abs(b)))
    match node.op:
        case "index" | "spread" | "top" | "mean_rows":
            return a, b
        case "sum":
            return a * node.args[0].size, b * node.args[0].size
        case "add" | "min" | "max":
            return ELEMENTWISE[node.op](a, c), ELEMENTWISE[node.op](b, d)
        case "sub":
            return a - d, b - c
        case "neg":
            return -b, -a
        case "abs":
            return size
        case "mul" if node.args[0] is node.args[1]:
            return size[0] * size[0], size[1] * size[1]
        case "mul" | "div" if node.op == "mul" or c > 0:
            factors = (c, d) if node.op == "mul" else (1 / c, 1 / d)
            corners = [u * v if u and v else 0.0 for u in (a, b) for v in factors]
            return min(corners), max(corners)
        case "pow" if c == d > 0 and (c % 2 == 0 or a >= 0):
            return np.power(size[0], c), np.power(size[1], c)
        case "sqrt" | "exp" | "log" | "log1p" | "softplus" | "tanh":
            return ELEMENTWISE[node.op](a), ELEMENTWISE[node.op](b)
        case "where":
            return min(inner[1][0], c), max(inner[1][1], d)
    return -math.inf, math.inf
