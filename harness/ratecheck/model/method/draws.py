"""Raw random numbers as leaves of the graph, and the streams that they come from.

Stream 0 is the noise's own. Whatever else is drawn takes the next free places of a further stream, one for
each source, so it leaves the noise as it was.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array, Op

# Standard normals, and numbers that are uniform on (-1, 1) with 32 or with 53 bits.
SOURCES = ("normal", "coarse", "fine")
COMMON = 1e-4  # 32 bits give a chance this large to five digits
IN_STEPS, IN_START, IN_STATE = 1, 4, 7  # the first of each use's streams


@dataclass(frozen=True)
class Place:
    """Of a leaf's first number, among those of one step."""

    stream: int
    source: str
    index: int

    def __add__(self, more: int) -> "Place":
        return replace(self, index=self.index + more)


def noise_draws(source: str, size: int, first: int = 0) -> Node:
    return graph.leaf(Op.DRAWS, Place(0, source, first), size)


def drawn_in(roots: Iterable[Node]) -> list[Node]:
    return [node for node in graph.order(roots) if node.op == Op.DRAWS]


def streams_of(roots: Iterable[Node]) -> list[tuple[str, int, int]]:
    """Each one's source, how many numbers of it they read, and its number."""
    counts: Counter[tuple[int, str]] = Counter()
    for leaf in drawn_in(roots):
        counts |= {(leaf.data.stream, leaf.data.source): leaf.data.index + leaf.size}
    return [(source, count, number) for (number, source), count in sorted(counts.items())]


def any_draws(roots: Iterable[Node], paths: int, random: np.random.Generator) -> dict[Node, Array]:
    """Values (path, size) for the roots' draws, for studies outside an engine."""
    roots = list(roots)
    return on_leaves(
        roots,
        {
            number: random.normal(size=(paths, count))
            if source == "normal"
            else random.uniform(-1, 1, (paths, count))
            for source, count, number in streams_of(roots)
        },
    )


def on_leaves(roots: Iterable[Node], numbers: Mapping[int, Array]) -> dict[Node, Array]:
    """From each stream's numbers (path, count) to the values of the roots' draws."""
    return {
        leaf: numbers[leaf.data.stream][:, leaf.data.index : leaf.data.index + leaf.size]
        for leaf in drawn_in(roots)
    }


def without_draws(root: Node) -> Node:
    """With an unremarkable number for each."""
    return graph.substitute(
        root, {leaf: graph.param("a draw", np.full(leaf.size, 0.5)) for leaf in drawn_in([root])}
    )


class Dealer:
    """Hands out leaves that no earlier one shares a number with."""

    def __init__(self, first_stream: int, after: Iterable[Node] = ()) -> None:
        self._first = first_stream
        self._taken = Counter({number: count for _, count, number in streams_of(after)})

    def deal(self, source: str, size: int) -> Node:
        stream = self._first + SOURCES.index(source)
        self._taken[stream] += size
        return graph.leaf(Op.DRAWS, Place(stream, source, self._taken[stream] - size), size)

    @property
    def functions(self) -> Mapping[str, formula.Function]:
        """For formulas. Each call is a draw of its own."""

        def shaped(source: str, value: Callable[[Node], Node]) -> formula.Function:
            return (0, 1), lambda like=graph.ONE: value(self.deal(source, like.size))

        return {
            "coin": (1, self._coin),
            "uniform": shaped("fine", abs),
            "normal": shaped("normal", lambda u: u),
            "rademacher": shaped("coarse", lambda u: graph.where(u < 0, -1, 1)),
        }

    def _coin(self, chance: Node) -> Node:
        fixed = np.zeros(1) if chance.varies else evaluate([chance], {})[0][0]
        if not np.all((fixed >= 0) & (fixed <= 1)):
            raise InputError("a coin's chance is from 0 to 1")
        raw = self.deal("coarse" if fixed.min() >= COMMON else "fine", chance.size)
        return graph.where(abs(raw) < graph.as_argument("chance", chance), 1, 0)
