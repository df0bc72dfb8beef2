"""A smooth formula in n at high precision, for forms such as `sqrt(n + 1) - sqrt(n)` that floats lose."""

import operator
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import FUNCTIONS, Array, Op

_mp = mpmath.mp.clone()
_mp.prec = 1600  # at n = 2^300, a difference of order n^-5 keeps some digits
LARGEST_EXPONENT = 2.0**1000  # of exp: mpmath would work for ever on exp(exp(n))


def _exp(value: Any) -> Any:
    if abs(value) > LARGEST_EXPONENT:
        raise OverflowError
    return _mp.exp(value)


_MEANINGS: dict[Op, Callable[..., Any]] = {
    **{op: getattr(_mp, op) for op in FUNCTIONS if hasattr(_mp, op)},
    **{op: getattr(operator, op) for op in FUNCTIONS if hasattr(operator, op)},
    Op.DIV: operator.truediv,
    Op.POW: lambda base, power: _exp(power * _mp.log(base)) if abs(power) > 1e6 else base**power,
    Op.EXP: _exp,
    Op.SOFTPLUS: lambda value: _mp.log1p(_exp(value)),
    Op.MIN: min,
    Op.MAX: max,
    Op.AND: lambda a, b: a and b,
    Op.OR: lambda a, b: a or b,
    Op.WHERE: lambda condition, a, b: a if condition else b,
}


def precise_logs(root: Node, n: Array) -> Array | None:
    """The logarithm of the formula at each n; None if it is not a positive number at all of them."""
    nodes = [node for node in graph.order([root]) if node.varies and node is not graph.N]
    if any(node.size > 1 or node.op not in _MEANINGS for node in nodes):
        return None
    fixed = {arg for node in nodes for arg in node.args if not arg.varies}
    values = {node: _mp.mpf(float(evaluate([node], {})[0][0, 0])) for node in fixed}
    logs = []
    try:
        for at in n.tolist():
            values[graph.N] = _mp.mpf(at)
            for node in nodes:
                values[node] = _MEANINGS[node.op](*(values[arg] for arg in node.args))
            logs.append(float(_mp.log(values[root])))
    except (ArithmeticError, TypeError, ValueError):  # a complex value gives a TypeError
        return None
    return np.array(logs) if np.isfinite(logs).all() else None
