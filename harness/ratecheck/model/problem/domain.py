"""The sets that iterates are projected on, and the regularisers that have a proximal map with them."""

from dataclasses import dataclass, replace

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import Node, apply
from ratecheck.expr.ops import Array, Op


@dataclass(frozen=True)
class Domain:
    """A box, a ball around the origin, the simplex, or with none set all of space."""

    box: tuple[Node, Node] | None = None
    ball: Node | None = None
    simplex: bool = False
    l1: Node | None = None  # the weight of this regulariser
    l2: Node | None = None

    @classmethod
    def read(cls, text: str, scope: formula.Scope) -> "Domain":
        shapes: dict[str, dict[str, str | None]] = {
            "none": {},
            "box": {"lo": None, "hi": None},
            "ball": {"radius": None},
            "simplex": {},
        }
        name, given = formula.call(text, shapes, "domain")
        values = {key: formula.fixed(formula.build(tree, scope)) for key, tree in given.items()}
        nodes = {key: graph.param(key, value) for key, value in values.items()}
        if name == "box":
            if not np.all(formula.fixed(nodes["hi"] - nodes["lo"]) > 0):
                raise InputError("lo must be under hi")
            return cls(box=(nodes["lo"], nodes["hi"]))
        if name == "ball" and (nodes["radius"].size > 1 or not values["radius"] > 0):
            raise InputError("the radius must be one positive number")
        return cls(ball=nodes.get("radius"), simplex=name == "simplex")

    def regularized(self, text: str, scope: formula.Scope, dimension: int) -> "Domain":
        name, given = formula.call(
            text, {"none": {}, "l1": {"weight": None}, "l2": {"weight": None}}, "regularizer"
        )
        if name == "none":
            return self
        weight = graph.param("weight", value := formula.fixed(formula.build(given["weight"], scope)))
        if not np.all(np.isfinite(value) & (value >= 0)) or weight.size not in (
            1,
            dimension if name == "l1" else 1,
        ):
            each = ", or one for each coordinate" if name == "l1" else ""
            raise InputError(f"the weight is one number of 0 or more{each}")
        if name == "l2" and (self.box or self.simplex):
            raise InputError("l2 has a proximal map in closed form only with no domain, or on a ball")
        return replace(self, l1=weight) if name == "l1" else replace(self, l2=weight)

    @property
    def bounded(self) -> bool:
        return bool(self.box or self.ball or self.simplex)

    @property
    def penalizes(self) -> bool:
        return bool(self.l1 or self.l2)

    def penalty(self, point: Node) -> Node:
        if self.l1:
            return graph.total(self.l1 * abs(point))
        return self.l2 * _norm(point) if self.l2 else graph.ZERO

    def prox(self, point: Node, step: Node) -> Node:
        """Of the step times the regulariser, on the domain. For the pairs allowed, the two compose."""
        if self.l1 and self.simplex:  # there the regulariser is linear
            point = point - step * self.l1
        elif self.l1:
            point = point - apply(Op.MIN, apply(Op.MAX, point, -(step * self.l1)), step * self.l1)
        elif self.l2:
            point = point * graph.where(_norm(point) > step * self.l2, 1 - step * self.l2 / _norm(point), 0)
        return self.project(point)

    def project(self, point: Node) -> Node:
        if self.box:
            return apply(Op.MIN, apply(Op.MAX, point, self.box[0]), self.box[1])
        if self.ball:
            return point * (self.ball / apply(Op.MAX, _norm(point), self.ball))
        return _on_simplex(point) if self.simplex else point

    def nearest(self, points: Array) -> Array:
        """The projections of points (count, dimension)."""
        x = graph.var("x", points.shape[-1])
        return evaluate([self.project(x)], {x: points})[0]

    def holds(self, point: Array) -> bool:
        return bool(np.allclose(self.nearest(point), point, rtol=1e-6, atol=1e-6 if self.simplex else 1e-12))


def _norm(point: Node) -> Node:
    return apply(Op.SQRT, graph.norm_sq(point))


def _on_simplex(point: Node) -> Node:
    """Michelot's method (1986): Newton's, for the level above which the coordinates add up to 1.

    Each round but the last drops a coordinate, and takes three quarters off the excess times their number.
    """
    above = (point - graph.top(point)) + 1
    for _ in range(min(point.size - 1, 27 + point.size.bit_length())):
        excess = graph.total(apply(Op.MAX, above, 0)) - 1
        above = above - excess / graph.total(graph.where(above > 0, 1, 0))
    return apply(Op.MAX, above, 0)
