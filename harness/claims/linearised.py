"""What linearising at the minimum predicts, far beyond any simulation.

Near a regular minimum the slowest direction sets the rate. The same method, steps and noise on that one
direction are a problem for the exact engine. This never gives a verdict: it only withholds one that it
contradicts, as when a large correction fades too slowly for a run to see past it.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from harness.claims.runs import Recursion, grid
from harness.claims.trial import Trial
from harness.engines import exact
from harness.engines.linear import Linear, NotLinear
from harness.model.arrays import evaluate
from harness.model.errors import InputError
from harness.model.graph import PATH, STEP
from harness.model.local import regular_minimum
from harness.model.operations import Array
from harness.model.system import System

PATHS = 3  # of the pilot's, each followed to its minimum


@dataclass(frozen=True)
class Linearised:
    run: Recursion  # of the squared distance, already at its horizon
    valley: bool
    vanishes: bool  # the metric is a quadratic form about every minimum that was found

    @classmethod
    def at(cls, trial: Trial, points: Array, reach: float = np.inf) -> "Linearised | None":
        """About the minima that paths at these points are heading for, if the method is linear there."""
        system = trial.system
        if trial.linear or system.domain.bounded or system.loss.opaque or system.noise.variance.varies & STEP:
            return None
        minima = [regular_minimum(system.loss, point) for point in points[:PATHS]]
        if not all(minima):
            return None
        found = [minimum for minimum in minima if minimum]
        centres = np.array([minimum.point for minimum in found])
        variance = system.noise_variance(centres, 1).max() if trial.noisy else 0.0
        if trial.noisy and not 1e-20 < variance < np.inf:
            return None
        line = dataclasses.replace(
            system.experiment,
            loss=f"{min(minimum.curvature for minimum in found)!r}*x^2/2",
            noise=f"gaussian({float(np.sqrt(variance / system.x.size))!r})",
            **{"start": 1, "minimizer": 0, "data": None, "initial": {}},
        )
        try:
            small = System(line)
            linear = Linear(small, small.metric("dist_sq"))
        except (NotLinear, InputError):  # an adaptive method, or a rule that needs the full dimension
            return None
        if not linear.smooth:
            return None
        run = Recursion(linear, grid(int(min(exact.horizon(linear), reach)), 4))
        run.compute(int(run.checkpoints[-1]))
        return cls(run, any(minimum.valley for minimum in found), _is_quadratic_form(trial, centres))


def _is_quadratic_form(trial: Trial, centres: Array) -> bool:
    """Whether the metric depends on the iterate alone, and grows fourfold with twice the distance."""
    system = trial.system
    if trial.metric.varies != PATH or not system.depends_only_on_iterate(trial.metric):
        return False
    offsets = 1e-4 * (1 + abs(centres)) * np.random.default_rng(0).normal(size=centres.shape)
    near, far = (evaluate([trial.metric], {system.iterate: centres + k * offsets})[0] for k in (1, 2))
    return bool(np.all(near > 0) and np.allclose(far, 4 * near, rtol=0.05, atol=0))
