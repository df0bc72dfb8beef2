"""A control variate: the problem linearised at its minimum, run on the same noise.

Its paths follow the real ones closely, and the exact engine knows their mean. So each path's average, less
its twin's, plus that mean, has the same expectation and a small part of the variance.
"""

import dataclasses

import numpy as np

from ratecheck.diagnostics.destination import Destination
from ratecheck.ensemble.runs import Recursion, Simulation, Work, grid
from ratecheck.ensemble.trial import Trial, running_sum
from ratecheck.ensemble.windows import Windows
from ratecheck.errors import InputError
from ratecheck.expr.graph import PATH
from ratecheck.expr.sequences import Sequence
from ratecheck.model.build import read_system

WORTH_IT = 1 << 24  # path-steps: a smaller run is over before the twin is set up
EXACT_ERROR = 2e-3  # of a window's log level, from the exact engine's blocks and checkpoints


class Controlled(Simulation):
    """The first time that it is asked for many more paths, it adds the twins instead."""

    def __init__(self, run: Simulation, twin: Trial) -> None:
        super().__init__(run.engine, run.program, run.seed, run.checkpoints)
        self._twins = Simulation(run.engine, twin.program(running_sum(twin)), run.seed, run.checkpoints)
        assert twin.linear
        self._exact = Recursion(twin.linear, grid(int(run.checkpoints[-1]), 16))

    @classmethod
    def if_possible(cls, trial: Trial, run: Simulation, destination: Destination) -> Simulation:
        system, noise, settings = trial.system, trial.system.noise, trial.settings
        if settings.engine != "auto" or settings.simulate or not run.summed:
            return run
        if not run.sampled or noise.batch or noise.heavy or noise.variance.varies & PATH:
            return run
        if not destination.quadratic or destination.valley:
            return run
        minimum = destination.minima[0]
        let = {**system.experiment.let, "hessian_": minimum.hessian, "minimum_": minimum.point}
        loss = "dot(x - minimum_, hessian_ @ (x - minimum_))/2"
        try:
            linearised = read_system(
                dataclasses.replace(system.experiment, loss=loss, let=let, minimizer=None, data=None)
            )
            twin = Trial(linearised, trial.name, settings, expectation=True)
        except InputError:
            return run
        return cls(run, twin) if twin.linear and twin.linear.smooth else run

    def most_paths(self, steps: int) -> int:
        return super().most_paths(steps) // 2

    def grow(self, paths: int, steps: int) -> Work[None]:
        starts = not self._twins.paths and 0 < self.paths < paths and paths * steps >= WORTH_IT
        yield from super().grow(self.paths if starts else paths, steps)
        if starts or self._twins.paths:
            yield from self._twins.grow(self.paths, steps)
            self._exact.compute(steps)

    def steadied(self, windows: Windows, rate: Sequence) -> Windows:
        """The run's last windows with the twins' error taken out, in each where that helps."""
        if not self._twins.paths or self._twins.overflowed or self._exact.overflowed:
            return windows
        twins, exact = (
            part.ratios * np.exp(part.shifts - windows.shifts)[:, None]
            for part in (Windows.last(self._twins, rate), Windows.last(self._exact, rate))
        )
        ratios = windows.ratios - twins + exact
        helps = (ratios.var(1) < windows.ratios.var(1) / 2) & (ratios.mean(1) > 0)
        ratios = np.where(helps[:, None], ratios, windows.ratios)
        return dataclasses.replace(windows, ratios=ratios, bias=EXACT_ERROR * helps)
