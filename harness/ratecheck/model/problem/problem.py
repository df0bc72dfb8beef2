"""Where an experiment runs: its loss, its domain, its start and its minimiser."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import formula, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.formula import reading
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array
from ratecheck.model.data.columns import DataSet, read_data
from ratecheck.model.inputs.experiment import Experiment, mentions
from ratecheck.model.inputs.horizon import names_horizon
from ratecheck.model.inputs.keys import read_dimension, read_let, read_points, text_of
from ratecheck.model.inputs.named_losses import loss_name, written_out
from ratecheck.model.problem import minimizer
from ratecheck.model.problem.domain import Domain
from ratecheck.model.problem.loss import FormulaLoss, Loss


@dataclass(frozen=True)
class _Keyed:
    problem: Hashable
    landscape: "Landscape" = field(compare=False)


@functools.lru_cache(maxsize=2)
def _solve(keyed: _Keyed) -> tuple[Array, bool] | None:
    return minimizer.solve(keyed.landscape.loss, keyed.landscape.domain, keyed.landscape.start)


def _read_loss(experiment: Experiment, x: Node, let: formula.Scope, data: Array | None) -> Loss:
    if callable(experiment.loss):
        from ratecheck.model.problem.torch_loss import TorchLoss

        return TorchLoss(experiment.loss, x, experiment.data)
    with reading("loss", experiment.loss):
        return FormulaLoss(text_of(experiment.loss), x, let, data)


class Landscape:
    """`stated` is the experiment as given. `growing` says that the dimension depends on the horizon."""

    def __init__(self, experiment: Experiment, horizon: int | None) -> None:
        self.stated = experiment
        self.experiment = experiment = written_out(experiment)
        self.growing = mentions(experiment.dimension, "T")
        self.horizon = horizon or (names_horizon(experiment) and (16 if self.growing else 1 << 20)) or None
        self.data: DataSet | None = None
        if experiment.data is not None and not callable(experiment.loss):
            self.data = read_data(experiment, two_classes=loss_name(self.stated) == "logistic")
        data = self.data.rows if self.data else None
        self.let = read_let(experiment, graph.param("T", self.horizon) if self.horizon else None, data)
        self.x = graph.var("x", read_dimension(experiment, self.let, data))
        self.start, self._stated = read_points(experiment, self.let, self.x.size)
        self.loss = _read_loss(experiment, self.x, self.let, data)
        with reading("domain", experiment.domain):
            self.domain = Domain.read(
                "none" if experiment.domain is None else text_of(experiment.domain), self.let
            )
        if experiment.start is None:
            self.start = self.domain.nearest(self.start)[0]
        self._check_points()

    def _check_points(self) -> None:
        if not self.domain.holds(self.start):
            raise InputError("start lies outside the domain")
        # A pass over all rows can take a network minutes.
        rows = graph.param("some rows", np.arange(64)) if self.loss.opaque and self.loss.rows > 64 else None
        found = evaluate(
            [self.loss.value(self.x, rows), self.loss.gradient(self.x, rows)], {self.x: self.start}
        )
        if not all(np.isfinite(values).all() for values in found):
            raise InputError("the loss or its gradient is undefined at the start; choose another start")
        if self._stated is not None:
            minimizer.verify(self.loss, self.domain, self._stated)

    @functools.cached_property
    def _solved(self) -> tuple[Array, bool] | None:
        if self._stated is not None:
            return self._stated, True
        # The instances of a search, and the runs to each horizon, mostly share one problem.
        problem = (self.loss.value(self.x), self.domain, self.start.tobytes())
        return _solve(_Keyed(problem, self))

    @property
    def minimizer(self) -> Array:
        if self._solved is None:
            raise InputError("it needs the minimiser, which cannot be found for certain here; give minimizer")
        return self._solved[0]

    @property
    def known_minimizer(self) -> Array | None:
        """The minimiser, if it was stated or a formula has needed it."""
        solved = self.__dict__.get("_solved")
        return solved[0] if solved else self._stated

    def _gap(self, point: Node) -> Node:
        return self.loss.value(point) - graph.param("least", self.loss.values(self.minimizer)[0])

    def _gradient_at(self, point: Node) -> Node:
        if point.size not in (1, self.x.size):
            raise InputError(f"grad_at takes a point of {self.x.size} coordinates")
        return self.loss.gradient(graph.spread(point, self.x.size))

    def row_gradients(self, points: Array) -> Array:
        """The gradient of each data row at each point: (point, row, coordinate)."""
        row, rows = graph.var("a row"), self.loss.rows
        inputs = {self.x: np.repeat(points, rows, axis=0), row: np.tile(np.arange(rows), len(points))}
        return evaluate([self.loss.gradient(self.x, row)], inputs)[0].reshape(len(points), rows, -1)
