"""Where the pilot's paths are heading, and what that says about times beyond any simulation.

This never gives a verdict. It only withholds one that it contradicts.
"""

import dataclasses
import functools
import re

import numpy as np

from ratecheck.diagnostics.bias import bias
from ratecheck.engines.exact import moments
from ratecheck.engines.exact.linear import Linear, NotLinear
from ratecheck.ensemble.runs import Recursion, grid
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import PATH, STEP
from ratecheck.expr.ops import Array
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of
from ratecheck.model.problem.local_minimum import Minimum, regular_minimum


class Destination:
    def __init__(self, trial: Trial, state: dict[str, Array], n: int) -> None:
        """From the paths' state at n, with each variable an array (path, size)."""
        self.trial, self.system, self._n, points = trial, trial.system, n, state["x"]
        self._metric = trial.inner or trial.metric
        self._one_path = {name: value[0] for name, value in state.items()}
        ranks = np.argsort(np.linalg.norm(points - np.median(points, axis=0), axis=1))
        self._points = points[np.unique(ranks[[0, -1]])]  # the most and the least typical

    @functools.cached_property
    def minima(self) -> list[Minimum]:
        """One for each of the points, or none unless all are regular."""
        if self.system.domain.bounded or self.system.loss.opaque:
            return []
        found = [regular_minimum(self.system.loss, point) for point in self._points]
        return [minimum for minimum in found if minimum and all(found)]

    @property
    def valley(self) -> bool:
        return any(minimum.valley for minimum in self.minima)

    @functools.cached_property
    def _degrees(self) -> Array:
        """The power of the distance that the metric is, about each minimum: 0 where it does not vanish."""
        metric, system = self._metric, self.system
        if not self.minima or metric.varies != PATH or not system.depends_only_on_iterate(metric):
            return np.empty(0)
        centres = np.array([minimum.point for minimum in self.minima])
        offsets = 1e-5 * (1 + abs(centres)) * np.random.default_rng(0).normal(size=centres.shape)
        near, far = (evaluate([metric], {system.iterate: centres + k * offsets})[0] for k in (1, 2))
        with np.errstate(all="ignore"):
            return np.round(np.log2(far / near).ravel(), 1)

    @functools.cached_property
    def floor(self) -> str | None:
        """Why the metric will level off above 0, if that can be seen already."""
        if np.any(self._degrees == 0):
            return f"some paths are heading for a minimum where {self.trial.name} is not 0"
        system, point = self.system, self.system.known_minimizer
        point = self.minima[0].point if self.minima else point
        if point is None or not system.depends_only_on_iterate(self._metric):
            return None
        cause = bias(system, point, self._one_path, self._n)
        return cause and f"{cause}, so the curve levels off"

    def linearised(self, reach: float) -> Recursion | None:
        """The mean squared distance of the slowest direction alone, under the same method, steps and noise.

        Near a regular minimum that direction sets the rate, and it is a problem for the exact engine.
        """
        system, noise = self.system, self.system.experiment.noise
        if not self.minima or system.horizon or system.noise.reshuffled:
            return None
        if self.trial.noisy:
            variance = (
                system.noise_variance(np.array([m.point for m in self.minima]), 1).max() / system.x.size
            )
            if not 1e-20 < variance < np.inf:
                return None
            if not system.noise.variance.varies & STEP:
                noise = f"gaussian({float(np.sqrt(variance))!r})"
            elif re.search(r"\bx\d*\b", str(noise)):
                return None
        loss = f"{min(minimum.curvature for minimum in self.minima)!r}*x^2/2"
        line = dataclasses.replace(
            system.experiment,
            loss=loss,
            noise=noise,
            start=1,
            minimizer=0,
            data=None,
            initial={},
            dimension=1,
        )
        try:
            small = read_system(line)
            linear = Linear(small, metric_of(small, "dist_sq"))
        except (NotLinear, InputError):  # an adaptive method, or a rule that needs the full dimension
            return None
        if not linear.smooth:
            return None
        run = Recursion(linear, grid(int(min(moments.horizon(linear), reach)), 4))
        run.compute(int(run.checkpoints[-1]))
        return None if run.overflowed else run

    @property
    def quadratic(self) -> bool:
        """Whether the metric goes as the linearised squared distance does."""
        near = self.system.steps_vanish or not self.trial.noisy  # else the paths never come near the minimum
        near = near and not self.trial.inner
        return near and len(self._degrees) > 0 and bool(np.all(self._degrees == 2)) and not self.floor
