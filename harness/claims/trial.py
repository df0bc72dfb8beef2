"""One claim's metric on one experiment, with the engine and the budget that it may use."""

from collections.abc import Mapping

import numpy as np

from harness.claims.runs import Recursion, Run, Simulation, grid
from harness.claims.settings import Settings
from harness.engines import exact
from harness.engines.choice import simulator
from harness.engines.engine import Engine
from harness.engines.linear import Linear, NotLinear
from harness.engines.lowering import Program, Tally, lower
from harness.model.errors import InputError
from harness.model.graph import Node
from harness.model.operations import Array
from harness.model.system import System

SHORTEST = 1 << 12  # three eightfold windows that start at n = 8
Watch = Mapping[str, Node | Tally]


class Trial:
    def __init__(self, system: System, metric: str, settings: Settings, expectation: bool) -> None:
        """`expectation` says that only the metric's mean is needed, which the exact engine may give."""
        self.system, self.settings, self.name = system, settings, metric
        self.metric = system.metric(metric)
        self.noisy = system.noise.source is not None
        self.linear = self._linear(expectation)
        self.spent = 0  # path-steps
        self._engine: Engine | None = None

    def _linear(self, expectation: bool) -> Linear | None:
        asked = self.settings.engine == "exact"
        if not asked and (self.settings.engine != "auto" or self.settings.simulate):
            return None
        try:
            if not expectation:
                raise NotLinear("it gives expectations, and this claim is about paths")
            return Linear(self.system, self.metric)
        except NotLinear as reason:
            if asked:
                raise InputError(f"the exact engine does not apply: {reason}") from None
        return None

    def program(self, watch: Watch) -> Program:
        program = lower(self.system, {"metric": self.metric, **watch})
        if self._engine is None:
            settings = self.settings
            self._engine = simulator(settings.engine, program.kernel, settings.threads, settings.executor)
        return program

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            self.program({})
        assert self._engine
        return self._engine

    @property
    def budget(self) -> float:
        return self.settings.budget or self.engine.budget

    @property
    def first_paths(self) -> int:
        if self.linear or not self.noisy:
            return 1
        return int(np.clip(self.budget // (2 * SHORTEST), 512, self.engine.paths))

    @property
    def horizon(self) -> int:
        """The most steps that the first look's paths can take. A path without noise costs as much."""
        if self.linear:
            return exact.horizon(self.linear)
        return max(
            SHORTEST,
            1 << int(np.log2(self.budget / max(self.first_paths, self.engine.paths * (not self.noisy)))),
        )

    def run(self, watch: Watch, checkpoints: Array | None = None) -> Run:
        """A run that has not started."""
        program = None if self.linear else self.program(watch)
        checkpoints = grid(self.horizon, 4) if checkpoints is None else checkpoints
        if self.linear:
            return Recursion(self.linear, checkpoints)
        assert program
        return Simulation(self.engine, program, self.settings.seed, checkpoints)


def running_sum(trial: Trial) -> Watch:
    return {"sum": Tally(0, lambda total: total + trial.metric)}
