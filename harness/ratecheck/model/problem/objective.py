"""What an experiment minimises: its loss on its domain, from its start."""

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
from ratecheck.model.inputs.keys import read_dimension, read_points, text_of
from ratecheck.model.problem import minimizer
from ratecheck.model.problem.domain import Domain
from ratecheck.model.problem.loss import FormulaLoss, Loss


@dataclass(frozen=True, eq=False)
class Objective:
    loss: Loss
    domain: Domain
    start: Array
    stated_minimizer: Array | None
    data: DataSet | None

    @classmethod
    def read(cls, experiment: Experiment, let: formula.Scope, data: DataSet | None) -> "Objective":
        rows = data.rows if data else None
        x = graph.var("x", read_dimension(experiment, let, rows))
        start, stated = read_points(experiment, let, x.size)
        loss = _read_loss(experiment, x, let, rows)
        with formula.reading("domain", experiment.domain):
            domain = Domain.read("none" if experiment.domain is None else text_of(experiment.domain), let)
        if experiment.start is None:
            start = domain.nearest(start)[0]
        _check_start(loss, domain, start)
        if stated is not None:
            minimizer.verify(loss, domain, stated)
        return cls(loss, domain, start, stated, data)

    @functools.cached_property
    def solution(self) -> tuple[Array, bool] | None:
        """A global minimiser, and whether it is the only one; None where that is not certain."""
        if self.stated_minimizer is not None:
            return self.stated_minimizer, True
        # The instances of a search, and the runs to each horizon, mostly share one objective.
        return _solve(_Keyed((self.loss.value(self.loss.x), self.domain, self.start.tobytes()), self))

    @property
    def minimizer(self) -> Array:
        if self.solution is None:
            raise InputError("it needs the minimiser, which cannot be found for certain here; give minimizer")
        return self.solution[0]

    def gap(self, point: Node) -> Node:
        return self.loss.value(point) - graph.param("least", self.loss.values(self.minimizer)[0])

    def dist_sq(self, point: Node) -> Node:
        if self.solution and not self.solution[1]:
            raise InputError("the loss has several minimisers; give minimizer to say which one is meant")
        return graph.norm_sq(point - graph.param("minimizer", self.minimizer))

    def gradient_at(self, point: Node) -> Node:
        if point.size not in (1, size := self.loss.x.size):
            raise InputError(f"grad_at takes a point of {size} coordinates")
        return self.loss.gradient(graph.spread(point, size))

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
    return minimizer.solve(keyed.objective.loss, keyed.objective.domain, keyed.objective.start)


def _read_loss(experiment: Experiment, x: Node, let: formula.Scope, rows: Array | None) -> Loss:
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
    found = evaluate([loss.value(loss.x, rows), loss.gradient(loss.x, rows)], {loss.x: start})
    if not all(np.isfinite(values).all() for values in found):
        raise InputError("the loss or its gradient is undefined at the start; choose another start")
