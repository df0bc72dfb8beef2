"""The gradient of a graph."""

from collections import defaultdict

from ratecheck.errors import InputError
from ratecheck.expr import graph
from ratecheck.expr.graph import ONE, PATH, ZERO, Node, apply, where
from ratecheck.expr.ops import CONDITIONS, ELEMENTWISE, FUNCTIONS, PARTIAL, Op

MIXING = (Op.INDEX, Op.MATVEC, Op.STACK, Op.PREFIX)  # a coordinate of the result is not that of the argument


def gradient(loss: Node, x: Node) -> Node:
    """The gradient of a scalar, by reverse accumulation; at a kink, a subgradient.

    `abs` and `norm` have slope 0 at 0, and a tie in `min` or `max` goes to the first argument.
    """
    nodes = graph.order([loss])
    live = {x}
    for node in nodes:
        if node.op not in (*CONDITIONS, Op.SIGN, Op.FLOOR) and any(arg in live for arg in node.args):
            live.add(node)
    fragile: set[Node] = set()  # where a derivative on the way to x may be undefined
    for node in nodes:
        if node in live and (may_be_undefined(node) or fragile.intersection(node.args)):
            fragile.add(node)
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
            if node.op == Op.POW and node.args[1].literal == 2 and arg.op in (Op.SIN, Op.COS):
                # One sine of the double angle, where the chain rule would take a sine and a cosine.
                double = apply(Op.SIN, 2 * arg.args[0])
                term, arg = adjoints[node].times(double if arg.op == Op.SIN else -double), arg.args[0]
            if guard is not None and (arg.size < guard.size or node.op in MIXING):
                term = _pull_guarded(node, place, adjoints[node], guard)
                guard = _anywhere(guard) if arg in fragile else None
            if node.op == Op.INDEX:
                coordinates[arg][node.data] = term
                continue
            if arg.size == 1 < node.size and node.op in (*ELEMENTWISE, Op.SPREAD):
                term = graph.total(graph.spread(term, node.size))
            if arg in adjoints and guards[arg] is not guard:
                either = _either(guard, guards[arg]) if arg in fragile else None
                term, guard = _sum_of_guarded(term, guard, adjoints[arg], guards[arg]), either
            elif arg in adjoints:
                term = adjoints[arg] + term
            adjoints[arg], guards[arg] = term, guard
    return graph.spread(_guarded(adjoints.get(x, ZERO), guards.get(x)), x.size)


def _guarded(value: Node, guard: Node | None) -> Node:
    if (
        guard
        and guard.op == Op.EQ
        and (inner := guard.args[0]).op == Op.WHERE
        and guard is _not(inner.args[0])
    ):
        return where(inner.args[0], 0, value)
    return value if guard is None else where(guard, value, 0)


def _not(condition: Node) -> Node:
    return apply(Op.EQ, where(condition, 1, 0), 0)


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
    return apply(Op.AND, a, b) if a and b else a or b


def _either(a: Node | None, b: Node | None) -> Node | None:
    return apply(Op.OR, a, b) if a and b else None


def _anywhere(guard: Node) -> Node:
    return graph.total(where(guard, 1, 0)) > 0 if guard.size > 1 else guard


def may_be_undefined(node: Node) -> bool:
    """Whether the node is undefined for some finite states."""
    if node.op not in PARTIAL or not node.args[node.op == Op.DIV].varies & PATH:
        return False
    power = node.args[-1].literal
    return not (node.op == Op.POW and power and power > 0 and power % 1 == 0)


def _selects(node: Node, place: int) -> Node | None:
    """The condition under which the node takes its value from this argument."""
    a, b = node.args[0], node.args[-1]
    if node.op == Op.WHERE:
        return a if place == 1 else _not(a)
    if node.op == Op.TOP:
        return apply(Op.AND, a >= node, graph.prefix(where(a >= node, 1, 0)) <= 1)
    if node.op in (Op.MIN, Op.MAX):
        low, high = (a, b) if node.op == Op.MIN else (b, a)
        return low <= high if place == 0 else high < low
    return node > 0 if node.op == Op.SQRT and a.op in (Op.SUM, Op.POW, Op.ADD) else None


def _pull(node: Node, place: int, adjoint: Node) -> Node:
    """What the node's adjoint adds to that of one argument."""
    a, b = node.args[0], node.args[-1]
    if node.op in FUNCTIONS and (pullback := FUNCTIONS[node.op].pullback):
        return pullback(adjoint, a, node)
    match node.op:
        case Op.ADD | Op.WHERE | Op.MIN | Op.MAX | Op.TOP | Op.SUM | Op.INDEX | Op.SPREAD:
            return adjoint
        case Op.PREFIX:
            adjoint = graph.spread(adjoint, node.size)
            return graph.total(adjoint) - graph.prefix(adjoint) + adjoint
        case Op.SUB:
            return -adjoint if place else adjoint
        case Op.MUL:
            return adjoint.times(a if place else b)
        case Op.DIV:
            return -(adjoint / b) * node if place else adjoint / b
        case Op.POW if place:
            return adjoint * node * apply(Op.LOG, a)
        case Op.POW:
            return ZERO if b is ZERO else adjoint.times(b * a ** (b - 1))
        case Op.STACK:
            return graph.index(adjoint, place)
        case Op.MATVEC:
            return graph.matvec(a, graph.spread(adjoint, node.size), not node.data)
    raise InputError(f"a loss cannot apply {node.op} to x: its derivative is not available")
