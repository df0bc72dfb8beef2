"""The leading term of a formula in n, by algebra on its graph."""

import math
from dataclasses import dataclass

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import ELEMENTWISE, Op

CONSTANT = (0.0, 0.0, 0.0)


class _Unknown(Exception):
    """The leading terms of the parts do not fix that of the whole, as when they cancel."""


@dataclass(frozen=True)
class Term:
    """factor · n^a · log(n)^b · log(log(n))^c, of the `order` (a, b, c). Beyond powers, a is infinite."""

    factor: float
    order: tuple[float, ...] = CONSTANT

    def times(self, other: "Term") -> "Term":
        order = tuple(round(a + b, 12) + 0.0 for a, b in zip(self.order, other.order, strict=True))
        return Term(self.factor * other.factor, order)

    def to(self, power: float) -> "Term":
        if self.factor <= 0 and (power % 1 or not self.factor):
            raise _Unknown
        return Term(self.factor**power, tuple(round(a * power, 12) + 0.0 for a in self.order))

    def plus(self, other: "Term", sign: int = 1) -> "Term":
        other = Term(sign * other.factor, other.order)
        if self.order != other.order:
            return max(self, other, key=lambda term: term.order)
        total = self.factor + other.factor
        if abs(total) < 1e-9 * abs(self.factor) or math.isinf(self.order[0]):
            raise _Unknown
        return Term(total, self.order)


ZERO = Term(0, (-math.inf, 0, 0))


def leading(root: Node) -> Term | None:
    """None where algebra cannot tell. A condition's term is positive if it holds in the end."""
    terms: dict[Node, Term] = {}
    try:
        for node in graph.order([root]):
            if node.size > 1:
                return None
            if node.varies:
                terms[node] = term = _term(node, [terms[arg] for arg in node.args])
            else:
                value = float(evaluate([node], {})[0][0, 0])
                terms[node] = term = Term(value) if value else ZERO
            if np.isnan([term.factor, *term.order]).any():
                return None
    except (_Unknown, OverflowError, ValueError):
        return None
    return terms[root]


def _term(node: Node, args: list[Term]) -> Term:
    if node is graph.N:
        return Term(1, (1, 0, 0))
    a, b = args[0], args[-1]
    match node.op:
        case Op.ADD | Op.SUB:
            return a.plus(b, 1 if node.op == Op.ADD else -1)
        case Op.MUL | Op.DIV:
            return a.times(b if node.op == Op.MUL else b.to(-1))
        case Op.NEG | Op.ABS:
            return Term(ELEMENTWISE[node.op](a.factor), a.order)
        case Op.SQRT:
            return a.to(0.5)
        case Op.POW:
            return _exp(b.times(_log(a))) if node.args[1].varies else a.to(b.factor)
        case Op.EXP:
            return _exp(a)
        case Op.LOG:
            return _log(a)
        case Op.LOG1P:
            return a if a.order < CONSTANT else _log(a.plus(Term(1)))
        case Op.LT | Op.LE:
            return b.plus(a, -1)
        case Op.MIN | Op.MAX:
            return a if (a.plus(b, -1).factor > 0) == (node.op == Op.MAX) else b
        case Op.WHERE:
            return args[1] if a.factor > 0 else b
        case Op.FLOOR if a.order > CONSTANT:
            return a
        case Op.SIN | Op.COS | Op.TANH if a.order == CONSTANT and abs(ELEMENTWISE[node.op](a.factor)) > 1e-9:
            return Term(ELEMENTWISE[node.op](a.factor))
        case Op.CUMSUM if -1 < a.order[0] < math.inf:
            return a.times(Term(1 / (a.order[0] + 1), (1, 0, 0)))
        case Op.CUMSUM if a.order == (-1, 0, 0):
            return Term(a.factor, (0, 1, 0))
    raise _Unknown


def _log(term: Term) -> Term:
    power, logs, rest = term.order
    if term.factor <= 0 or math.isinf(power):
        raise _Unknown
    if power or logs:
        return Term(power, (0, 1, 0)) if power else Term(logs, (0, 0, 1))
    if rest or term.factor == 1:
        raise _Unknown
    return Term(math.log(term.factor))


def _exp(term: Term) -> Term:
    if term.order <= CONSTANT:
        return Term(math.exp(term.factor) if term.order == CONSTANT else 1)
    if term.order > (0, 1, 0):
        return Term(1, (math.copysign(math.inf, term.factor), 0, 0))
    raise _Unknown
