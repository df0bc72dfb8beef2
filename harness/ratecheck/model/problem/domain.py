"""The sets that iterates are projected on."""

from dataclasses import dataclass

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import Node, apply
from ratecheck.expr.ops import Array, Op


@dataclass(frozen=True)
class Domain:
    """A box, a ball around the origin, or with neither set all of space."""

    box: tuple[Node, Node] | None = None
    ball: Node | None = None

    @classmethod
    def read(cls, text: str, scope: formula.Scope) -> "Domain":
        shapes: dict[str, dict[str, str | None]] = {
            "none": {},
            "box": {"lo": None, "hi": None},
            "ball": {"radius": None},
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
        return cls(ball=nodes.get("radius"))

    @property
    def bounded(self) -> bool:
        return bool(self.box or self.ball)

    def project(self, point: Node) -> Node:
        if self.box:
            return apply(Op.MIN, apply(Op.MAX, point, self.box[0]), self.box[1])
        if self.ball:
            return point * (self.ball / apply(Op.MAX, apply(Op.SQRT, graph.norm_sq(point)), self.ball))
        return point

    def nearest(self, points: Array) -> Array:
        """The projections of points (count, dimension)."""
        x = graph.var("x", points.shape[-1])
        return evaluate([self.project(x)], {x: points})[0]

    def holds(self, point: Array) -> bool:
        return bool(np.allclose(self.nearest(point), point, rtol=1e-6, atol=1e-12))
