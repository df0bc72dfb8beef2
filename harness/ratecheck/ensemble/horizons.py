"""Runs whose checkpoints are horizons: each T is run from the start, on the same noise, and read at n = T.

There are two horizons in each octave. For each T, two paths start slightly apart and get the same noise, and
a verdict needs them to have merged by step T. An instance in T dimensions is a new problem at each T, so the
conditions do not apply to it.
"""

from collections.abc import Callable

import numpy as np

from ratecheck.engines.engine import Engine
from ratecheck.engines.exact import moments
from ratecheck.engines.exact.linear import Linear
from ratecheck.engines.jobs import Outcome
from ratecheck.engines.lowering import Program
from ratecheck.engines.starting import first_job
from ratecheck.ensemble.runs import TRACES, Recursion, Simulation, Work
from ratecheck.expr.ops import Array

MOST_GAIN = 10  # in an octave: beyond it, rounding hides the twin
FORGOTTEN = 20  # a run that closes in by e to this power has left its start behind


def octave_gains(totals: list[float]) -> list[float]:
    """From how far twins close in over whole runs of T = 2, 4, 8, ...: what each doubling adds."""
    return [
        MOST_GAIN if total >= FORGOTTEN else gain
        for total, gain in zip(totals, np.diff([0, *totals]).tolist(), strict=True)
    ]


def weight(growing: bool, horizon: Array | int) -> Array | int:
    """What one path-step counts for. In T dimensions it runs on whole arrays, at T times their cost."""
    return 8 * horizon if growing else 1


class Horizons(Simulation):
    """`program` and `state` are those of the longest run so far."""

    def __init__(
        self, engine: Engine, programs: Callable[[int], Program], seed: int, checkpoints: Array
    ) -> None:
        super().__init__(engine, programs(int(checkpoints[0])), seed, checkpoints)
        self.programs, self.wavy = programs, False

    def cost(self, paths: int, steps: int) -> float:
        horizons = self.checkpoints[self.checkpoints <= steps].astype(float)
        return paths * float(np.sum(horizons * weight(self.program.system.growing, horizons)))

    @property
    def overflowed(self) -> int:
        return int(np.sum(~np.isfinite(self["metric"]).all(0)))

    def program_at(self, n: int) -> Program:
        return self.programs(n)

    def window_means(self) -> list[tuple[Array, Array]]:
        """Over the second half of three runs."""
        means = [
            (self.programs(n).slots, self.snapshots[n] / (n // 2))
            for n in (self.steps // 64, self.steps // 8, self.steps)
        ]
        return [(mean[slots[TRACES[0]]].T, mean[slots[TRACES[1]]].T) for slots, mean in means]

    def _begin(self, ids: Array, due: Array, steps: int) -> Work[Outcome]:
        state, records = self.state, [np.empty((0, len(self.program.outputs), len(ids)))]
        for horizon in due.tolist():
            self.program = self.programs(horizon)
            done = yield self.engine, first_job(self.program, self.seed, ids, horizon, np.array([horizon]))
            state = done.state
            self._keep(horizon, state, new=horizon > self.steps and len(ids) == self.paths)
            records.append(done.records)
        return Outcome(state, np.concatenate(records))

    def _continue(self, due: Array, steps: int) -> Work[Outcome]:
        return self._begin(np.arange(self.paths), due, steps)


class HorizonRecursion(Recursion):
    def __init__(self, linear: Linear, at: Callable[[int], moments.Expectation], checkpoints: Array) -> None:
        super().__init__(linear, checkpoints)
        self._at = at

    @property
    def overflowed(self) -> int:
        return int(not np.isfinite(self.expectation.mean).all())

    def _expect(self) -> moments.Expectation:
        found = [self._at(horizon) for horizon in self.n.tolist()]
        totals = [
            float(-np.log(np.maximum(one.contraction, np.exp(-MOST_GAIN))).sum())
            for horizon, one in zip(self.n.tolist(), found, strict=True)
            if not horizon & (horizon - 1)
        ]
        mean, error, rounding, bias, steady = np.concatenate(
            [(one.mean, one.error, one.rounding, one.bias, one.steady) for one in found], axis=1
        )
        return moments.Expectation(
            mean, error, rounding, np.exp(-np.array(octave_gains(totals))), bias, steady
        )
