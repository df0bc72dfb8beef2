"""A rule's graph on many steps at once. Only what leads from one state to the next is run step by step.

Values broadcast against the axes (coordinate, step, copy), and are quickest in Fortran's order.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ratecheck.engines.eager.arrays import Library, Routine
from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array, Op


class Stepwise(Library):
    """Each call of an operation is for the `count` steps from `first`.

    Where the rule is `separable`, a call may get only some coordinates.
    """

    def __init__(self, separable: bool) -> None:
        self.separable, self.first, self.count = separable, 0, 1

    def operation(self, node: Node) -> Callable[..., Any]:
        return np.asarray if self.separable and node.op == Op.SPREAD else super().operation(node)


def depending(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those of the ordered nodes that are computed from them."""
    found = set(sources)
    for node in nodes:
        found.update([node] if found.intersection(node.args) else [])
    return found


class Unrolled:
    """`updates` give each variable's next value. `outputs` read the variables as they are before a step."""

    def __init__(
        self,
        updates: Mapping[Node, Node],
        outputs: Sequence[Node],
        inputs: Sequence[Node],
        library: Stepwise,
    ) -> None:
        variables, roots, known = list(updates), list(updates.values()), {*updates, *inputs}
        nodes = graph.order([*roots, *outputs], known)
        carried = depending(nodes, variables)
        looped = carried.intersection(graph.order(roots, known)).union(variables)

        def read_by(readers: set[Node], ends: Sequence[Node]) -> list[Node]:
            args = (arg for node in nodes if node in readers for arg in node.args)
            return [node for node in dict.fromkeys([*args, *ends]) if node not in readers]

        fed = [node for node in read_by(looped, roots) if node not in carried]
        late = read_by(carried - looped, outputs)
        ready, kept = [n for n in late if n not in carried], [n for n in late if n in looped]
        self.library, self._fed = library, len(fed)
        self._before = Routine([*fed, *ready], inputs, library, None)
        self._step = Routine([*roots, *kept], [*variables, *fed], library, None)
        self._after = Routine(outputs, [*ready, *kept], library, None)

    def __call__(
        self, state: list[Array], inputs: Sequence[Array], present: Array, first: int
    ) -> tuple[list[Array], list[list[Array]]]:
        """The outputs at the steps from `first`, and the state after each. Where not `present`, it stays."""
        library, count, size = self.library, present.shape[1], len(state)
        library.first, library.count = first, count
        known = self._before(*inputs)
        each = [v.swapaxes(0, 1)[:, :, None] if v.shape[1] > 1 else [v] * count for v in known[: self._fed]]
        states, kept, library.count = [], [], 1
        for i, (whole, *fed) in enumerate(zip(np.ravel(present.all(0)).tolist(), *each, strict=True)):
            library.first = first + i
            found = self._step(*state, *fed)
            state = found[:size] if whole else [*map(np.where, [present[:, i, None]] * size, found, state)]
            states.append(state)
            kept.append(found[size:])
        library.first, library.count = first, count
        return self._after(*known[self._fed :], *stacked(kept)), states


def stacked(steps: Sequence[Sequence[Array]]) -> list[Array]:
    """From each step's values to each value's steps."""
    found = []
    for values in zip(*steps, strict=True):
        width, _, copies = map(max, zip(*{value.shape for value in values}, strict=True))
        found.append(whole := np.empty((width, len(values), copies), values[-1].dtype, order="F"))
        for i, value in enumerate(values):
            whole[:, i : i + 1] = value
    return found
