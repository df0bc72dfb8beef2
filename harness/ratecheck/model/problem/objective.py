"""What an experiment solves: its loss or field on its domain, from its start."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array
from ratecheck.model.data.columns import DataSet
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.inputs.keys import POINTS, field_texts, read_dimension, read_point, read_start, text_of
from ratecheck.model.problem import minimizer
from ratecheck.model.problem.composite import solve_composite
from ratecheck.model.problem.domain import Domain
from ratecheck.model.problem.local_minimum import Minimum, regular_minimum
from ratecheck.model.problem.loss import Field, FormulaLoss, Loss, Unstated


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    domain: Domain
    start: Array  # a typical one, if it is drawn
    drawn_start: Node | None
    stated_minimizer: Array | None
    stated_solution: Array | None
    data: DataSet | None

    @classmethod
    def read(cls, experiment: Experiment, let: formula.Scope, data: DataSet | None) -> "Objective":
        rows = data.rows if data else None
        x = graph.var("x", read_dimension(experiment, let, rows))
        stated, solution = (read_point(key, getattr(experiment, key), let, x.size) for key in POINTS[1:])
        start, drawn = read_start(experiment, let, x.size)
        loss = _read_loss(experiment, x, let, rows, start if solution is None else solution)
        with formula.reading("domain", experiment.domain):
            domain = Domain.read("none" if experiment.domain is None else text_of(experiment.domain), let)
        if experiment.regularizer is not None:
            with formula.reading("regularizer", experiment.regularizer):
                domain = domain.regularized(text_of(experiment.regularizer), let, x.size)
        if experiment.start is None or drawn:
            start, drawn = domain.nearest(start)[0], drawn and domain.project(drawn)
        _check_start(loss, domain, start)
        if stated is not None and not loss.has_values:
            raise InputError("minimizer needs a loss; name the target with solution")
        if stated is not None:
            minimizer.verify(loss, domain, stated)
        return cls(loss, domain, start, drawn, stated, solution, data)

    @functools.cached_property
    def solution(self) -> tuple[Array, bool] | None:
        """A global minimiser or a field's root, and whether it is the only one; None where not certain."""
        if not self.loss.has_values:
            if self.stated_solution is not None:
                return self.stated_solution, True
            return minimizer.solve_field(self.loss, self.domain, self.start) if self.loss.stated else None
        if self.stated_minimizer is not None:
            return self.stated_minimizer, True
        # The instances of a search, and the runs to each horizon, mostly share one objective.
        return _solve(_Keyed((self.loss.value(self.loss.x), self.domain, self.start.tobytes()), self))

    @property
    def minimizer(self) -> Array:
        if self.solution is None and not self.loss.has_values:
            raise InputError("it needs the point to refer to, which cannot be found here; give solution")
        if self.solution is None:
            raise InputError("it needs the minimiser, which cannot be found for certain here; give minimizer")
        return self.solution[0]

    def regular_minimum(self, near: Array) -> Minimum | None:
        """Of the loss, or a field's regular root, where that is what paths are drawn to."""
        return regular_minimum(self.loss, near) if self.rests_at_minima else None

    @property
    def rests_at_minima(self) -> bool:
        """Whether the gradient alone says where paths come to rest, inside the domain."""
        return self.loss.stated and not self.domain.penalizes

    def value(self, point: Node) -> Node:
        """With the regulariser."""
        return self.loss.value(point) + self.domain.penalty(point)

    def gap(self, point: Node) -> Node:
        value = self.value(point)
        return value - graph.param(
            "least", evaluate([self.value(self.loss.x)], {self.loss.x: self.minimizer})[0][0, 0]
        )

    def dist_sq(self, point: Node) -> Node:
        if self.stated_solution is not None:
            return graph.norm_sq(point - graph.param("minimizer", self.stated_solution))
        if self.solution and not self.solution[1]:
            raise InputError("the loss has several minimisers; give minimizer to say which one is meant")
        return graph.norm_sq(point - graph.param("minimizer", self.minimizer))

    def as_point(self, asker: str, point: Node) -> Node:
        """One at which to take a gradient or the loss."""
        if not self.loss.stated:
            raise InputError(f"{asker} needs a loss or a field, and there is neither")
        if point.size not in (1, size := self.loss.x.size):
            raise InputError(f"{asker} takes a point of {size} coordinates")
        return graph.spread(point, size)

    @property
    def functions(self) -> dict[str, formula.Function]:
        return {
            "grad_at": (1, lambda point: self.loss.gradient(self.as_point("grad_at", point))),
            "loss_at": (1, lambda point: self.value(self.as_point("loss_at", point))),
        }

    def row_gradients(self, points: Array) -> Array:
        """The gradient of each data row at each point: (point, row, coordinate)."""
        row, rows, x = graph.var("a row"), self.loss.rows, self.loss.x
        inputs = {x: np.repeat(points, rows, axis=0), row: np.tile(np.arange(rows), len(points))}
        return evaluate([self.loss.gradient(x, row)], inputs)[0].reshape(len(points), rows, -1)


@dataclass(frozen=True)
class _Keyed:
    key: Hashable
    objective: Objective = field(compare=False)


@functools.lru_cache(maxsize=2)
def _solve(keyed: _Keyed) -> tuple[Array, bool] | None:
    problem = _, domain, _ = keyed.objective.loss, keyed.objective.domain, keyed.objective.start
    found = None if domain.penalizes else minimizer.solve(*problem)
    return found or (solve_composite(*problem) if domain.penalizes or domain.bounded else None)


def _read_loss(
    experiment: Experiment, x: Node, let: formula.Scope, rows: Array | None, target: Array
) -> Loss:
    if experiment.field is not None:
        with formula.reading("field", experiment.field):
            return Field(field_texts(experiment.field), x, let, rows)
    if experiment.loss is None:
        return Unstated(x, target)
    if callable(experiment.loss):
        from ratecheck.model.problem.torch_loss import TorchLoss

        return TorchLoss(experiment.loss, x, experiment.data)
    with formula.reading("loss", experiment.loss):
        return FormulaLoss(text_of(experiment.loss), x, let, rows)


def _check_start(loss: Loss, domain: Domain, start: Array) -> None:
    if not domain.holds(start):
        raise InputError("start lies outside the domain")
    # A pass over all rows can take a network minutes.
    rows = graph.param("some rows", np.arange(64)) if loss.opaque and loss.rows > 64 else None
    roots = [loss.gradient(loss.x, rows), *([loss.value(loss.x, rows)] if loss.has_values else [])]
    found = evaluate(roots, {loss.x: start})
    if not all(np.isfinite(values).all() for values in found):
        what = "loss or its gradient" if loss.has_values else "field"
        raise InputError(f"the {what} is undefined at the start; choose another start")
