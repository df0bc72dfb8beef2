"""Evaluating a graph on whole arrays, with NumPy or a library like it.

Every value broadcasts against the axes (paths, data rows, coordinates).
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from harness.model import graph
from harness.model.graph import Node
from harness.model.operations import ELEMENTWISE, Array


class Arrays:
    """The operations on NumPy arrays. The torch engine overrides what torch spells otherwise."""

    library: Any = np
    elementwise: Mapping[str, Callable[..., Any]] = ELEMENTWISE

    def array(self, values: Any) -> Any:
        return np.asarray(values)

    def indices(self, values: Any) -> Any:
        return values.astype(np.int64)

    def opaque(self, node: Node, args: list[Any]) -> Any:
        return node.data.on_numpy(*args)

    def compute(self, node: Node, args: list[Any]) -> Any:
        if node.op in self.elementwise:
            return self.elementwise[node.op](*args)
        xp = self.library
        match node.op:
            case "const":
                return self.array(np.full((1, 1, 1), node.data, bool if node.dtype == "bool" else float))
            case "param":
                return self.array(node.data.array.reshape(1, 1, -1))
            case "sum":
                return args[0].sum(-1)[..., None]
            case "index":
                return args[0][..., node.data : node.data + 1]
            case "spread":
                return xp.broadcast_to(args[0], (*args[0].shape[:2], node.size))
            case "stack":
                shape = np.broadcast_shapes(*(tuple(arg.shape) for arg in args))
                return xp.concatenate([xp.broadcast_to(arg, shape) for arg in args], -1)
            case "matvec":
                matrix = args[0].reshape(-1, node.size) if node.data else args[0].reshape(node.size, -1).T
                return args[1] @ matrix
            case "every_row":
                return self.array(np.arange(float(node.data)).reshape(1, -1, 1))
            case "sampled_row":
                return args[0].swapaxes(1, 2)
            case "lookup":
                width, first = node.data
                return args[0].reshape(-1, width)[:, first : first + node.size][self.indices(args[1][..., 0])]
            case "mean_rows":
                return args[0].mean(1)[:, None]
            case "opaque":
                return self.opaque(node, args)
        raise AssertionError(f"no value for {node.op} {node.data}")


def evaluate(roots: Sequence[Node], inputs: Mapping[Node, Any]) -> list[Array]:
    """Each root as an array (paths, size). An input is such an array, one vector, or a number."""
    arrays = Arrays()
    values = {
        node: np.asarray(value, dtype=float).reshape(-1, 1, node.size) for node, value in inputs.items()
    }
    paths = max((len(value) for value in values.values()), default=1)
    with np.errstate(all="ignore"):
        for node in graph.order(roots, known=values):
            values[node] = arrays.compute(node, [values[arg] for arg in node.args])
    return [np.broadcast_to(values[root][:, 0], (paths, root.size)) for root in roots]
