"""Runs that a check can extend to more paths and more steps.

Whatever needs an engine is a generator that yields jobs and is sent their outcomes. The driver can then
run many checks side by side, and a GPU can take their jobs in one launch.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, TypeVar

import numpy as np

from ratecheck.engines.engine import Engine
from ratecheck.engines.exact import moments
from ratecheck.engines.exact.linear import Linear
from ratecheck.engines.jobs import Job, Outcome
from ratecheck.engines.lowering import Program
from ratecheck.engines.starting import starts
from ratecheck.expr.ops import Array
from ratecheck.model.inputs.span import Span
from ratecheck.model.problem.minimizer import refuse_lower
from ratecheck.model.rounding import rounding_floor
from ratecheck.results.levels import from_octaves
from ratecheck.results.result import Curve, Level, Result, Verdict
from ratecheck.stats.limits import mean_and_error
from ratecheck.stats.quantiles import pseudo_values
from ratecheck.stats.tails import carried_by_few

TRACES = ("the sum of x", "the sum of the noise")  # what a traced run adds up
T = TypeVar("T")
Work = Generator[tuple[Engine, Job], Outcome, T]


def grid(stop: int, per_octave: int, every_until: int = 8) -> Array:
    """Checkpoints up to `stop`: every early n, then evenly on a log scale, with all powers of two."""
    spaced = np.rint(2 ** np.arange(0, np.log2(stop), 1 / per_octave)).astype(np.int64)
    return np.unique(np.concatenate([np.arange(1, min(every_until, stop) + 1), spaced, [stop]]))


def alternating(checkpoints: Array, per_octave: int) -> Array:
    """A grid, moved so that odd and even n take turns. Paths that hop across a minimum differ at the two."""
    place = np.rint(per_octave * np.log2(checkpoints)).astype(np.int64)
    moved = checkpoints + (checkpoints + place) % 2 * (checkpoints > 4 * per_octave)
    return np.unique(np.minimum(moved, checkpoints[-1]))


class Run(ABC):
    """`run[name]` is an array (checkpoint, path), for the checkpoints `n` reached so far."""

    engine_name: str
    sampled: bool  # without sampling there is one path, which is the expectation
    quantile: float | None = None  # the claim is about this, and not about the mean
    span = Span()  # windows take only the checkpoints that its `at` names
    summed = False  # it keeps the metric's sum over all steps
    wavy = False  # the schedule may oscillate

    def __init__(self, checkpoints: Array) -> None:
        self.checkpoints, self.paths, self.steps = checkpoints, 0, 0

    @property
    def n(self) -> Array:
        return self.checkpoints[self.checkpoints <= self.steps]

    @abstractmethod
    def __getitem__(self, name: str) -> Array: ...

    @abstractmethod
    def grow(self, paths: int, steps: int) -> Work[None]: ...

    @abstractmethod
    def floor(self) -> Array | float:
        """Values of the metric under this may be rounding errors."""

    def cost(self, paths: int, steps: int) -> float:
        """The part of the budget that a run of this size takes."""
        return paths * steps

    def most_paths(self, steps: int) -> int:
        """What fits in the memory for one check."""
        return 1

    @property
    def values(self) -> Array:
        """Rows whose means are what the claim is about."""
        return self["metric"]

    def mean_and_error(self) -> tuple[Array, Array]:
        return mean_and_error(self.values)

    @property
    def overflowed(self) -> int:
        return int(np.sum(~np.isfinite(self["metric"][-1])))

    def curve(self, predicted: Array | None = None) -> Curve:
        mean, error = self.mean_and_error()
        shown = self.span.named(self.n)
        mean, width = mean[shown], 1.96 * error[shown]
        return Curve.of(
            self.n[shown], mean, mean - width, mean + width, None if predicted is None else predicted[shown]
        )

    def levels(self, until: int) -> list[Level]:
        """Each octave gives its mean over the steps, so that neither the claim nor the checkpoints matter."""
        n, summed = self.n, self.summed
        if self.span.at is None and summed:
            values, n, lengths = self["sum"][1:], n[1:], np.diff(n)
        elif self.span.at is None:  # the same sums by the trapezoid rule, which is then exact over one step
            before, after = self.values[:-1], self.values[1:]
            values = ((before + after) * np.diff(n)[:, None] + before - after) / 2
            n, lengths = n[1:], np.diff(n)
        else:
            values, n = self.values[named := self.span.named(n)], n[named]
            lengths = np.ones(len(n))
        octave, rows, ends = np.ceil(np.log2(n) - 1e-9), [], []
        for k in np.unique(octave[n <= until]):
            inside = (octave == k) & (n <= until)
            row = values[inside].sum(0) / lengths[inside].sum()
            if not 1e-280 < row.mean() < np.inf or (self.quantile is None and carried_by_few(row)):
                break
            rows.append(row)
            ends.append(int(n[inside][-1]))
        return from_octaves(np.array(rows), ends)

    def result(
        self, verdict: Verdict | None, reason: str, since: int, predicted: Array | None = None, **more: Any
    ) -> Result:
        more = {"n_range": (int(since), self.steps), "overflowed": self.overflowed, **more}
        return Result(
            verdict=verdict,
            reason=reason,
            curve=self.curve(predicted),
            levels={"": self.levels(more["n_range"][1])},
            engine=self.engine_name,
            paths=self.paths,
            steps=self.steps,
            **more,
        )


class Simulation(Run):
    def __init__(self, engine: Engine, program: Program, seed: int, checkpoints: Array) -> None:
        super().__init__(checkpoints)
        self.engine, self.program, self.seed = engine, program, seed
        self.engine_name, self.sampled = (
            engine.name,
            bool(program.kernel.streams or program.system.drawn_at_start),
        )
        self.summed = "sum" in program.outputs
        self.wavy = not all(column.smooth or column.stepwise for column in program.schedule)
        self.state = np.empty((len(program.first), 0))
        self._records = np.empty((0, len(program.outputs), 0))
        self._pseudo = np.empty((0, 0))
        self.snapshots: dict[int, Array] = {}  # of a traced run: the state at the last powers of two
        self.pool: Array | None = None  # points (path, coordinate) to start from, in place of the system's

    def program_at(self, n: int) -> Program:
        """The program that the snapshot at n belongs to."""
        return self.program

    def starts(self, ids: Array) -> Array:
        return starts(
            self.program, self.seed, ids, None if self.pool is None else self.pool[ids % len(self.pool)]
        )

    def window_means(self) -> list[tuple[Array, Array]]:
        """Each path's mean x and mean noise, (path, coordinate), in each of the last three windows."""
        edges = (self.steps // 8 ** np.arange(3, -1, -1)).tolist()
        means = [(self.snapshots[b] - self.snapshots[a]) / (b - a) for a, b in itertools.pairwise(edges)]
        x, noise = (self.program.slots[name] for name in TRACES)
        return [(mean[x].T, mean[noise].T) for mean in means]

    def __getitem__(self, name: str) -> Array:
        return self._records[:, self.program.outputs.index(name)]

    @property
    def values(self) -> Array:
        if self.quantile is None:
            return self["metric"]
        if self._pseudo.shape != self["metric"].shape:
            self._pseudo = pseudo_values(self["metric"], self.quantile)
        return self._pseudo

    def floor(self) -> float:
        system = self.program.system
        return rounding_floor(system, self.program.metric, self.program.variables(self.state), self.n[-1])

    def most_paths(self, steps: int) -> int:
        values = np.sum(self.checkpoints <= steps) * len(self.program.outputs) + len(self.state) * (
            1 + len(self.snapshots)
        )
        return max(64, int(self.engine.memory // (8 * values)))

    def grow(self, paths: int, steps: int) -> Work[None]:
        paths, due = paths if self.sampled else 1, self.checkpoints[self.checkpoints <= steps]
        if self.paths and steps > self.steps:
            done = yield from self._continue(due[due > self.steps], steps)
            self.state, self._records = done.state, np.concatenate([self._records, done.records])
        if paths > self.paths:
            done = yield from self._begin(np.arange(self.paths, paths), due, steps)
            self.state = np.concatenate([self.state, done.state], axis=1) if self.paths else done.state
            self._records = (
                np.concatenate([self._records, done.records], axis=2) if self.paths else done.records
            )
        self.paths, self.steps = paths, steps
        self.snapshots = {n: state for n, state in self.snapshots.items() if n >= steps // 512}
        self._refuse_lower()

    def _refuse_lower(self) -> None:
        system = self.program.system
        if system.known_minimizer is not None:
            reached = self.state[self.program.slots["x"], : 1024 if system.loss.rows < 1000 else 16].T
            refuse_lower(system.loss, system.domain, system.known_minimizer, system.domain.nearest(reached))

    def _begin(self, ids: Array, due: Array, steps: int) -> Work[Outcome]:
        return self._advance(ids, self.starts(ids), 1, due, steps)

    def _continue(self, due: Array, steps: int) -> Work[Outcome]:
        return self._advance(np.arange(self.paths), self.state, self.steps, due, steps)

    def _advance(self, ids: Array, state: Array, start: int, due: Array, steps: int) -> Work[Outcome]:
        powers = 2 ** np.arange(steps.bit_length()) if TRACES[0] in self.program.slots else np.zeros(0, int)
        records, new = [], start > 1 or not self.paths
        for stop in np.union1d(powers[(powers > start) & (powers >= steps // 512)], [steps]).tolist():
            part, due = due[due <= stop], due[due > stop]
            done = yield from self._run(Job(self.program, self.seed, ids, state, start, stop, part))
            state, start = done.state, stop
            records.append(done.records)
            self._keep(stop, state, new)
        return Outcome(state, np.concatenate(records) if len(records) > 1 else records[0])

    def _run(self, job: Job) -> Work[Outcome]:
        return (yield self.engine, job)

    def _keep(self, n: int, state: Array, new: bool) -> None:
        """A snapshot, or further paths of one."""
        if TRACES[0] in self.program.slots and not n & (n - 1):
            self.snapshots[n] = (
                state if new or n not in self.snapshots else np.hstack([self.snapshots[n], state])
            )


class Recursion(Run):
    engine_name, sampled = "exact", False

    def __init__(self, linear: Linear, checkpoints: Array) -> None:
        super().__init__(checkpoints)
        self.linear = linear

    def __getitem__(self, name: str) -> Array:
        found = self.expectation
        parts = {"bias": found.bias, "variance": found.mean - found.bias, "steady": found.steady}
        return parts.get(name, found.mean)[:, None]

    def floor(self) -> Array:
        return self.expectation.rounding

    def grow(self, paths: int, steps: int) -> Work[None]:
        self.compute(steps)
        yield from ()

    def compute(self, steps: int) -> None:
        if steps > self.steps:
            self.paths, self.steps = 1, steps
            self.expectation = self._expect()

    def _expect(self) -> moments.Expectation:
        self.linear.system.check_schedules(self.n[:-1])
        return moments.expect(self.linear, self.n)

    def mean_and_error(self) -> tuple[Array, Array]:
        return self.expectation.mean, self.expectation.error / 1.96
