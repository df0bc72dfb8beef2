"""The expression graph that every formula becomes.

Equal expressions are the same object, so common subexpressions are shared as they are built, and a
graph can key a cache. Nothing is reordered: a formula is computed as it was written, apart from the
few rewrites in `_simplify`.
"""

from __future__ import annotations

import hashlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr.ops import CONDITIONS, ELEMENTWISE, Array, Op

# What a value changes with, as bits of `Node.varies`.
STEP, PATH, ROW = 1, 2, 4
# The operations that are not elementwise.
SHAPED = {Op.SUM, Op.TOP, Op.PREFIX, Op.INDEX, Op.STACK, Op.SPREAD, Op.MATVEC, Op.CUMSUM, Op.CALL, Op.OPAQUE}
SHAPED |= {Op.SAMPLED_ROW, Op.LOOKUP, Op.CELL, Op.MEAN_ROWS}


@dataclass(frozen=True)
class Numbers:
    """The value of a parameter, compared by name and content."""

    name: str
    digest: bytes
    array: Array = field(compare=False)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A scalar (`size` 1) or a vector. Build nodes with the functions of this module."""

    op: Op
    args: tuple[Node, ...]
    data: Any
    size: int
    dtype: str
    varies: int

    __array_ufunc__ = None  # so that `numpy_scalar * node` reaches __rmul__

    def __add__(self, other: Operand) -> Node:
        return apply(Op.ADD, self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply(Op.ADD, other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply(Op.SUB, self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply(Op.SUB, other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply(Op.MUL, self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply(Op.MUL, other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply(Op.DIV, self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply(Op.DIV, other, self)

    def __pow__(self, other: Operand) -> Node:
        return apply(Op.POW, self, other)

    def __neg__(self) -> Node:
        return apply(Op.NEG, self)

    def __abs__(self) -> Node:
        return apply(Op.ABS, self)

    def __lt__(self, other: Operand) -> Node:
        return apply(Op.LT, self, other)

    def __le__(self, other: Operand) -> Node:
        return apply(Op.LE, self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply(Op.LT, other, self)

    def __ge__(self, other: Operand) -> Node:
        return apply(Op.LE, other, self)

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = order([self])
        place = {node: i for i, node in enumerate(nodes)}
        flat = [(n.op, [place[a] for a in n.args], n.data, n.size, n.dtype, n.varies) for n in nodes]
        return _unflatten, (flat,)

    def apply(self, op: Op, *others: Operand) -> Node:
        """An elementwise function with this as its first argument."""
        return apply(op, self, *others)

    def times(self, other: Node) -> Node:
        """A product with its literal factor in front, where it can meet others."""
        for first, second in ((self, other), (other, self)):
            if first.op == Op.MUL and first.args[0].op == Op.CONST:
                return first.args[0] * first.args[1].times(second)
        return self * other

    @property
    def literal(self) -> float | None:
        return self.data if self.op == Op.CONST else None


Operand = Node | float
_nodes: weakref.WeakValueDictionary[Hashable, Node] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def _renew_lock() -> None:
    """A forked child has the lock, but not the thread that held it."""
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def _intern(op: Op, args: tuple[Node, ...], data: Any, size: int, dtype: str, varies: int) -> Node:
    key = (op, args, data, size, dtype)
    with _lock:
        return _nodes.get(key) or _nodes.setdefault(key, Node(op, args, data, size, dtype, varies))


def _unflatten(flat: list[tuple[Any, ...]]) -> Node:
    nodes: list[Node] = []
    for op, args, *rest in flat:
        nodes.append(_intern(op, tuple(nodes[i] for i in args), *rest))
    return nodes[-1]


def leaf(op: Op, data: Hashable = None, size: int = 1, dtype: str = "f64", varies: int = PATH) -> Node:
    return _intern(op, (), data, size, dtype, varies)


def const(value: float, dtype: str = "f64") -> Node:
    """A number that is part of the formula's shape, and is compiled in."""
    value = float(value) + 0.0 if dtype[0] == "f" else int(value)
    return leaf(Op.CONST, math.nan if math.isnan(value) else value, 1, dtype, 0)


def param(name: str, value: Any) -> Node:
    """A number, vector or matrix that kernels take as an argument, so that a family compiles once."""
    array = np.array(value, dtype=float)
    digest = hashlib.blake2b(array.tobytes() + repr(array.shape).encode(), digest_size=16).digest()
    return leaf(Op.PARAM, Numbers(name, digest, array), array.size, varies=0)


def as_argument(name: str, value: Node) -> Node:
    """A plain number as a kernel argument, so that another value of it needs no new kernel."""
    return param(name, value.literal) if value.op == Op.CONST else value


def var(name: str, size: int = 1) -> Node:
    """A value that each path has for itself."""
    return leaf(Op.VAR, name, size)


N = leaf(Op.N, varies=STEP)
ZERO, ONE = const(0), const(1)


def apply(op: Op, *operands: Operand, data: Hashable = None) -> Node:
    """An elementwise operation. Scalars combine with vectors."""
    dtype = next((a.dtype for a in operands if isinstance(a, Node) and a.dtype != "bool"), "f64")
    args = tuple(a if isinstance(a, Node) else const(a, dtype) for a in operands)
    sizes = {a.size for a in args} - {1}
    if len(sizes) > 1:
        raise InputError(f"vectors of lengths {' and '.join(map(str, sorted(sizes)))} do not combine")
    if dtype == "f64" and (simpler := _simplify(op, args)) is not None:
        return simpler
    result = "bool" if op in CONDITIONS else str(data) if op in (Op.CAST, Op.BITCAST) else dtype
    return _intern(op, args, data, max(sizes, default=1), result, _varies(args))


def shaped(op: Op, args: Sequence[Node], size: int, data: Hashable = None) -> Node:
    """An operation whose result has a length of its own."""
    varies = _varies(args)
    if op == Op.MEAN_ROWS:
        varies = varies & ~ROW | PATH
    varies |= {Op.SAMPLED_ROW: ROW, Op.CUMSUM: STEP}.get(op, 0)
    return _intern(op, tuple(args), data, size, "f64", varies)


def guarded(node: Node, condition: Node, args: Sequence[Node]) -> Node:
    """The node's operation on these arguments, which counts only where the condition holds."""
    return _intern(Op.GUARDED, (condition, *args), node, node.size, node.dtype, node.varies)


def _varies(args: Iterable[Node]) -> int:
    bits = 0
    for arg in args:
        bits |= arg.varies
    return bits


def _simplify(op: Op, args: tuple[Node, ...]) -> Node | None:
    if op in ELEMENTWISE and all(a.op == Op.CONST for a in args):
        with np.errstate(all="ignore"):
            value = ELEMENTWISE[op](*(np.float64(a.data) for a in args))
        return const(value, "bool" if op in CONDITIONS else "f64")
    a, b = args[0], args[-1]
    if op == Op.WHERE and a.op == Op.CONST and args[1].size == b.size:
        return args[1] if a.data else b
    if op == Op.ADD and (a is ZERO or b is ZERO or a is b):
        return b if a is ZERO else a if b is ZERO else 2 * a
    if op == Op.SUB and (a is ZERO or b is ZERO):
        return a if b is ZERO else -b
    if op == Op.NEG and a.op == Op.NEG:
        return a.args[0]
    if op == Op.MUL and b.op == Op.CONST:
        return b * a
    if op == Op.MUL and a.op == Op.CONST:
        if b.op == Op.MUL and b.args[0].op == Op.CONST:
            return (a * b.args[0]) * b.args[1]
        return b if a is ONE else None
    if op == Op.DIV and b.op == Op.CONST and abs(math.frexp(b.data)[0]) == 0.5:
        return (1 / b) * a  # exact, since b is a power of two
    if op == Op.POW and b is ONE:
        return a
    if op == Op.LOG and a.op == Op.ADD and ONE in a.args:
        # As written, these overflow on logistic losses and lose all digits near a minimum.
        rest = a.args[a.args[0] is ONE]
        return apply(Op.SOFTPLUS, rest.args[0]) if rest.op == Op.EXP else apply(Op.LOG1P, rest)
    return None


def where(condition: Node, then: Operand, otherwise: Operand) -> Node:
    return apply(Op.WHERE, condition, then, otherwise)


def total(vector: Node) -> Node:
    return vector if vector.size == 1 else shaped(Op.SUM, [vector], 1)


def top(vector: Node) -> Node:
    """The largest coordinate."""
    return vector if vector.size == 1 else shaped(Op.TOP, [vector], 1)


def prefix(vector: Node) -> Node:
    """Each coordinate plus all before it."""
    return vector if vector.size == 1 else shaped(Op.PREFIX, [vector], vector.size)


def norm_sq(vector: Node) -> Node:
    return total(vector**2)


def index(vector: Node, i: int) -> Node:
    """Coordinate i, from 0. A scalar stands for a vector of equal coordinates."""
    if vector.size == 1:
        return vector
    return vector.args[i] if vector.op == Op.STACK else shaped(Op.INDEX, [vector], 1, i)


def stack(scalars: Sequence[Node]) -> Node:
    return scalars[0] if len(scalars) == 1 else shaped(Op.STACK, scalars, len(scalars))


def spread(value: Node, size: int) -> Node:
    """The value as a vector of this size."""
    return value if value.size == size else shaped(Op.SPREAD, [value], size)


def matvec(matrix: Node, vector: Node, transposed: bool = False) -> Node:
    """A matrix parameter times a vector."""
    array = matrix.data.array
    transposed = transposed and not np.array_equal(array, array.T)
    rows, columns = array.T.shape if transposed else array.shape
    if vector.size != columns:
        raise InputError(f"a {rows} × {columns} matrix does not multiply a vector of length {vector.size}")
    if vector.op == Op.MUL and vector.args[0].size == 1 < vector.size:
        # With the factor outside, the gradient of a quadratic form shares the loss's product.
        return vector.args[0] * matvec(matrix, vector.args[1], transposed)
    return shaped(Op.MATVEC, [matrix, vector], rows, transposed)


def order(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Every node under the roots, each after its arguments, but for known nodes and what only they need."""
    done: dict[Node, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready:
            done[node] = None
        elif node not in done and node not in known:
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return list(done)


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The node's operation on other arguments of the same sizes."""
    if tuple(args) == node.args:
        return node
    if node.op == Op.INDEX:
        return index(args[0], node.data)
    if node.op in SHAPED:
        return shaped(node.op, args, node.size, node.data)
    return apply(node.op, *args, data=node.data)


def rewrite(roots: Sequence[Node], rule: Callable[[Node, list[Node]], Node]) -> list[Node]:
    """Rebuild from the leaves up. The rule gets each old node with its new arguments."""
    new: dict[Node, Node] = {}
    for node in order(roots):
        new[node] = rule(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


def substitute(root: Node, values: Mapping[Node, Node]) -> Node:
    return rewrite([root], lambda node, args: values.get(node) or rebuild(node, args))[0]


def operations(roots: Iterable[Node], varies: int) -> set[Op]:
    """The operations under the roots whose values change with one of these bits."""
    return {node.op for node in order(roots) if node.varies & varies}


def is_shared(node: Node) -> bool:
    same_on_all_paths = node.varies == 0 or (node.varies == STEP and node.size == 1)
    return same_on_all_paths and node.dtype == "f64" and node.op != Op.CONST


def shared_by_paths(roots: list[Node]) -> list[Node]:
    """The largest subexpressions that are the same on all paths."""
    nodes, reached = order(roots), set(roots)
    for node in reversed(nodes):
        if node in reached and not is_shared(node):
            reached.update(node.args)
    return [node for node in nodes if node in reached and is_shared(node)]
