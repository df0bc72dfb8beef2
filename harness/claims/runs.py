"""Runs that a check can extend to more paths and more steps.

Whatever needs an engine is a generator that yields jobs and is sent their outcomes. The driver can then
run many checks side by side, and a GPU can take their jobs in one launch.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, TypeVar

import numpy as np

from harness.claims.result import Curve, Result, Verdict
from harness.engines import exact
from harness.engines.engine import Engine
from harness.engines.jobs import Job, Outcome
from harness.engines.linear import Linear
from harness.engines.lowering import Program
from harness.model.minimizer import refuse_lower
from harness.model.operations import Array
from harness.stats.limits import mean_and_error

T = TypeVar("T")
Work = Generator[tuple[Engine, Job], Outcome, T]


def grid(stop: int, per_octave: int, every_until: int = 8) -> Array:
    """Checkpoints up to `stop`: every early n, then evenly on a log scale, with all powers of two."""
    spaced = np.rint(2 ** np.arange(0, np.log2(stop), 1 / per_octave)).astype(np.int64)
    return np.unique(np.concatenate([np.arange(1, min(every_until, stop) + 1), spaced, [stop]]))


class Run(ABC):
    """`run[name]` is an array (checkpoint, path), for the checkpoints `n` reached so far."""

    engine_name: str
    sampled: bool  # without sampling there is one path, which is the expectation

    def __init__(self, checkpoints: Array) -> None:
        self.checkpoints, self.paths, self.steps = checkpoints, 0, 0

    @property
    def n(self) -> Array:
        return self.checkpoints[self.checkpoints <= self.steps]

    @abstractmethod
    def __getitem__(self, name: str) -> Array: ...

    @abstractmethod
    def grow(self, paths: int, steps: int) -> Work[None]: ...

    def mean_and_error(self) -> tuple[Array, Array]:
        return mean_and_error(self["metric"])

    @property
    def overflowed(self) -> int:
        return int(np.sum(~np.isfinite(self["metric"][-1])))

    def result(
        self, verdict: Verdict | None, reason: str, since: int, predicted: Array | None = None, **more: Any
    ) -> Result:
        mean, error = self.mean_and_error()
        with np.errstate(all="ignore"):
            curve = Curve.of(self.n, mean, mean - 1.96 * error, mean + 1.96 * error, predicted)
        more = {"n_range": (int(since), self.steps), "overflowed": self.overflowed, **more}
        return Result(
            verdict=verdict,
            reason=reason,
            curve=curve,
            engine=self.engine_name,
            paths=self.paths,
            steps=self.steps,
            **more,
        )


class Simulation(Run):
    def __init__(self, engine: Engine, program: Program, seed: int, checkpoints: Array) -> None:
        super().__init__(checkpoints)
        self.engine, self.program, self.seed = engine, program, seed
        self.engine_name, self.sampled = engine.name, program.kernel.source is not None
        self.state = np.empty((len(program.first), 0))
        self._records = np.empty((0, len(program.outputs), 0))

    def __getitem__(self, name: str) -> Array:
        return self._records[:, self.program.outputs.index(name)]

    def most_paths(self, steps: int) -> int:
        """What fits in the memory for one check."""
        values = np.sum(self.checkpoints <= steps) * len(self.program.outputs) + len(self.state)
        return max(64, int(self.engine.memory // (8 * values)))

    def grow(self, paths: int, steps: int) -> Work[None]:
        paths, due = paths if self.sampled else 1, self.checkpoints[self.checkpoints <= steps]
        if self.paths and steps > self.steps:
            ids, later = np.arange(self.paths), due[due > self.steps]
            done = yield self.engine, Job(self.program, self.seed, ids, self.state, self.steps, steps, later)
            self.state, self._records = done.state, np.concatenate([self._records, done.records])
        if paths > self.paths:
            done = yield (
                self.engine,
                Job.fresh(self.program, self.seed, np.arange(self.paths, paths), steps, due),
            )
            self.state = np.concatenate([self.state, done.state], axis=1)
            self._records = (
                np.concatenate([self._records, done.records], axis=2) if self.paths else done.records
            )
        self.paths, self.steps = paths, steps
        system = self.program.system
        if system.known_minimizer is not None:
            reached = self.state[self.program.slots["x"], :1024].T
            refuse_lower(system.loss, system.known_minimizer, system.domain.nearest(reached))


class Recursion(Run):
    engine_name, sampled = "exact", False

    def __init__(self, linear: Linear, checkpoints: Array) -> None:
        super().__init__(checkpoints)
        self.linear = linear

    def __getitem__(self, name: str) -> Array:
        return self.expectation.mean[:, None]

    def grow(self, paths: int, steps: int) -> Work[None]:
        self.compute(steps)
        yield from ()

    def compute(self, steps: int) -> None:
        if steps > self.steps:
            self.paths, self.steps = 1, steps
            self.linear.system.check_schedules(self.n[:-1])
            self.expectation = exact.expect(self.linear, self.n)

    def mean_and_error(self) -> tuple[Array, Array]:
        return self.expectation.mean, self.expectation.error / 1.96
