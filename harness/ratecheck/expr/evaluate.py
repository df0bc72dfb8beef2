"""Evaluating a graph on whole arrays, with NumPy or a library like it.

Every value broadcasts against the axes (coordinates, data rows, paths).
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import ELEMENTWISE, Array, Op

NUMBERS_AT_ONCE = 1 << 22  # in one value, where each path passes over all data rows


class Arrays:
    """The operations on NumPy arrays. The torch engine overrides what torch spells otherwise."""

    library: Any = np
    elementwise: Mapping[Op, Callable[..., Any]] = ELEMENTWISE

    def array(self, values: Any) -> Any:
        return np.asarray(values)

    def operation(self, node: Node) -> Callable[..., Any]:
        """The function from the values of the node's arguments to its own."""
        if node.op in self.elementwise:
            return self.elementwise[node.op]
        xp, size = self.library, node.size
        match node.op:
            case Op.CONST:
                return lambda: self.array(
                    np.full((1, 1, 1), node.data, bool if node.dtype == "bool" else float)
                )
            case Op.PARAM:
                return lambda: self.array(node.data.array.reshape(-1, 1, 1))
            case Op.EVERY_ROW:
                return lambda: self.array(np.arange(float(node.data)).reshape(1, -1, 1))
            case Op.SUM:
                return functools.partial(xp.sum, axis=0, keepdims=True)
            case Op.TOP:
                return functools.partial(xp.amax, axis=0, keepdims=True)
            case Op.PREFIX:
                return functools.partial(xp.cumsum, axis=0)
            case Op.MEAN_ROWS:
                return lambda terms, _: xp.mean(terms, axis=1, keepdims=True)
            case Op.INDEX:
                return lambda vector: vector[node.data : node.data + 1]
            case Op.SPREAD:
                return lambda value: xp.broadcast_to(value, (size, *value.shape[1:]))
            case Op.STACK:
                return self._stack
            case Op.MATVEC:
                return functools.partial(self._matvec, size, node.data)
            case Op.SAMPLED_ROW:
                return lambda rows: rows.swapaxes(0, 1)
            case Op.LOOKUP:
                width, first = node.data
                return lambda table, rows: self.gather(
                    table.reshape(-1, width).T[first : first + size], rows[0]
                )
            case Op.OPAQUE:
                return node.data.on_numpy
        raise AssertionError(f"no value for {node.op} {node.data}")

    def gather(self, columns: Any, rows: Any) -> Any:
        return columns[:, rows.astype(np.int64)]

    def _stack(self, *values: Any) -> Any:
        shape = np.broadcast_shapes(*(tuple(value.shape) for value in values))
        return self.library.concatenate([self.library.broadcast_to(value, shape) for value in values])

    def _matvec(self, size: int, transposed: bool, numbers: Any, vector: Any) -> Any:
        matrix = numbers.reshape(-1, size).T if transposed else numbers.reshape(size, -1)
        return (matrix @ vector.reshape(vector.shape[0], -1)).reshape(size, *vector.shape[1:])


def evaluate(roots: Sequence[Node], inputs: Mapping[Node, Any]) -> list[Array]:
    """Each root as an array (paths, size). An input is such an array, one vector, or a number."""
    arrays = Arrays()
    values = {
        node: np.asarray(value, dtype=float).reshape(-1, 1, node.size).T for node, value in inputs.items()
    }
    paths = max((value.shape[-1] for value in values.values()), default=1)
    nodes = graph.order(roots, known=values)
    own = {node for node, value in values.items() if value.shape[-1] > 1}  # what each path has for itself
    for node in nodes:
        own.update([node] if own.intersection(node.args) else [])
    rows = max((node.args[1].data or 0 for node in own if node.op == Op.MEAN_ROWS), default=0)
    if rows and paths > (most := max(1, NUMBERS_AT_ONCE // rows // max(n.size for n in nodes if n.varies))):
        whole = {node: np.broadcast_to(value[:, 0].T, (paths, node.size)) for node, value in values.items()}
        parts = [
            evaluate(roots, {n: v[i : i + most] for n, v in whole.items()}) for i in range(0, paths, most)
        ]
        return [np.concatenate(part) for part in zip(*parts, strict=True)]
    with np.errstate(all="ignore"):
        for node in nodes:
            values[node] = arrays.operation(node)(*(values[arg] for arg in node.args))
    return [np.broadcast_to(values[root][:, 0].T, (paths, root.size)) for root in roots]
