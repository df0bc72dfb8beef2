"""A loss with its gradient: a formula in x, a formula in x and one data row, or a torch function."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from ratecheck.errors import InputError
from ratecheck.expr import autodiff, formula, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import ROW, Node
from ratecheck.expr.ops import Array, Op

MOST_NAMED = 100_000  # coordinates; only a Python function can have more


class Loss(ABC):
    """With a `batch` of row numbers the methods give the mean over those rows; without, over all."""

    x: Node
    rows: int  # 0 where there are no data
    opaque = False  # no formula describes it
    has_values = True  # a field has only what stands for the gradient
    stated = True  # there is a loss or a field

    @abstractmethod
    def value(self, point: Node, batch: Node | None = None) -> Node: ...

    @abstractmethod
    def gradient(self, point: Node, batch: Node | None = None) -> Node: ...

    def values(self, points: Array) -> Array:
        return evaluate([self._value_at_x], {self.x: points})[0][:, 0]

    def gradients(self, points: Array) -> Array:
        return evaluate([self._gradient_at_x], {self.x: points})[0]

    @functools.cached_property
    def _value_at_x(self) -> Node:
        return self.value(self.x)

    @functools.cached_property
    def _gradient_at_x(self) -> Node:
        return self.gradient(self.x)


@functools.lru_cache(maxsize=4)  # a long vector has many, and a system asks several times
def coordinates(x: Node, name: str = "x") -> Mapping[str, Any]:
    """The names of a vector and of its coordinates."""
    named = range(min(x.size, MOST_NAMED))
    return {name: x} | {f"{name}{i + 1}": functools.partial(graph.index, x, i) for i in named}


class FormulaLoss(Loss):
    """Over data, the formula names one row: its last column is `b`, and the others are the vector `a`."""

    def __init__(self, text: Any, x: Node, scope: formula.Scope, data: Array | None) -> None:
        self.x, self.rows = x, 0 if data is None else len(data)
        self._row: dict[str, Node] = {}
        if data is not None:
            self._table, self._width = graph.param("data", data), data.shape[1]
            self._row = {"a": graph.var("a", self._width - 1), "b": graph.var("b")}
            scope = {**scope, **self._row, **coordinates(self._row["a"], "a")}
        self._read(text, {**scope, **coordinates(x)})

    def _read(self, text: Any, scope: formula.Scope) -> None:
        self._value = formula.read(text, scope)
        if self._value.size > 1:
            raise InputError(f"x has {self.x.size} coordinates, so this is a vector; add it up with sum(...)")
        self._gradient = autodiff.gradient(self._value, self.x)

    def value(self, point: Node, batch: Node | None = None) -> Node:
        return self._mean(self._value, point, batch)

    def gradient(self, point: Node, batch: Node | None = None) -> Node:
        return self._mean(self._gradient, point, batch)

    def _mean(self, term: Node, point: Node, batch: Node | None) -> Node:
        if not self.rows:
            return graph.substitute(term, {self.x: point})
        row = graph.leaf(Op.EVERY_ROW, self.rows, varies=ROW)
        if batch is not None:
            row = graph.shaped(Op.SAMPLED_ROW, [batch], 1)
        a, b = self._row.values()
        cells = {
            name: graph.shaped(Op.LOOKUP, [self._table, row], name.size, (self._width, first))
            for name, first in ((a, 0), (b, a.size))
        }
        term = graph.substitute(term, {self.x: point, **cells})
        return graph.shaped(Op.MEAN_ROWS, [term, row], term.size) if term.varies & ROW else term


class Field(FormulaLoss):
    """F(x) in the place of a gradient: one vector formula, or a formula for each coordinate."""

    has_values = False

    def _read(self, text: Any, scope: formula.Scope) -> None:
        parts = [formula.read(part, scope) for part in ([text] if isinstance(text, str) else text)]
        if len(parts) > 1 and any(part.size > 1 for part in parts):
            raise InputError("each formula of the list is one coordinate, and not a vector")
        self._gradient = graph.stack(parts)
        if self._gradient.size != self.x.size:
            raise InputError(f"it has {self._gradient.size} coordinates, and x has {self.x.size}")

    def value(self, point: Node, batch: Node | None = None) -> Node:
        raise InputError("it needs a loss, and there is none; dist_sq needs only a solution")


class Unstated(Field):
    """For a rule that takes no gradient. Diagnostics get the plainest field that has its root there."""

    stated = False

    def __init__(self, x: Node, root: Array) -> None:
        super().__init__("x - root", x, {"root": graph.param("root", root)}, None)
