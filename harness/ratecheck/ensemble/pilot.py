"""A small run that measures how fast paths forget where they were.

At the start of each octave every path gets a twin, nudged aside and given the same noise. How fast the twins
close in shows the slowest direction, also one that the metric hides for now.
"""

from dataclasses import dataclass, field

import numpy as np

from ratecheck.engines.jobs import Job
from ratecheck.engines.starting import starts
from ratecheck.ensemble.horizons import MOST_GAIN, Horizons, octave_gains
from ratecheck.ensemble.runs import Simulation, Work
from ratecheck.expr.ops import Array

FIRST_ID = 1 << 31  # the pilot's noise is not the run's


@dataclass
class Gains:
    """How much the twins closed in over each octave, as logarithms."""

    small: list[float] = field(default_factory=list)
    large: list[float] = field(default_factory=list)  # at a kink only a nudge well beyond the noise closes in


class Pilot:
    def __init__(self, run: Simulation) -> None:
        self.run, self.system, self.n, self.gains = run, run.program.system, 1, Gains()
        self._twins = 2 if self.system.kinked else 1
        self._paths = 128 // (1 + self._twins) if run.sampled else 1
        self._state = starts(run.program, run.seed, FIRST_ID + np.arange(self._paths))
        self._x, self._random = run.program.slots["x"], np.random.default_rng(run.seed)
        self._apart = np.zeros((self._twins, *self._state.shape))  # the twins' offsets, at length 1 in x
        self._moved = 1.0

    @property
    def state(self) -> dict[str, Array]:
        """Each variable as an array (path, size)."""
        return self.run.program.variables(self._state)

    def _nudges(self) -> tuple[Array, Array]:
        """The twins' offsets, and their lengths. Keeping the last direction turns it towards the slowest."""
        x, slots = self._state[self._x], self.run.program.slots
        centred = x - np.median(x, axis=1, keepdims=True)
        spread = np.median(_length(centred)) if self.run.sampled else self._moved
        sizes = (
            np.array([1e-6 * max(np.median(_length(x)), spread), 20 * spread])[: self._twins, None] + 1e-106
        )
        fresh = self._random.normal(size=(self._twins, *x.shape))
        fresh *= np.where(self._apart.any(axis=1), 0.01, 1)[:, None] / _length(fresh)[:, None]
        offsets = np.zeros_like(self._apart)
        for name in self.system.positions:
            offsets[:, slots[name]] = self._apart[:, self._x] + fresh
        if not self.run.sampled:  # the twin keeps its momentum too, or an oscillation would lose its phase
            for name in ("x", *self.system.rule.state, *self.system.state.keys() & {"g_sq_sum"}):
                offsets[0, slots[name]] = self._apart[0, slots[name]] + (
                    fresh[0] if name in self.system.positions else 0
                )
        return offsets * sizes[:, None], sizes

    def octave(self) -> Work[Array]:
        """Double n. Return the metric there."""
        run, start, before = self.run, self.n, self._state[self._x]
        nudges, sizes = self._nudges()
        state = np.concatenate([self._state, *(self._state + nudges)], axis=1)
        ids = FIRST_ID + np.tile(np.arange(self._paths), 1 + self._twins)
        # One path may oscillate, so its twin's distance is taken at several times near the end.
        early = self._random.integers(0, start // 8 + 1, 0 if run.sampled else 24)
        distances = []
        for stop in np.unique([2 * start, *(2 * start - early)]).tolist():
            done = yield run.engine, Job(run.program, run.seed, ids, state, self.n, stop, np.array([stop]))
            state, self.n = done.state, stop
            self._state, *twins = np.split(state, 1 + self._twins, axis=1)
            apart = np.array(twins) - self._state
            distances.append(_length(apart[:, self._x]))
        distance = _length(np.stack(distances, axis=1)) / np.sqrt(len(distances))
        self._apart = np.nan_to_num(apart / distance[:, None], posinf=0, neginf=0)
        self._moved = float(_length(self._state[self._x] - before)[0])
        gains = np.clip(np.nan_to_num(np.log(sizes / distance), nan=-MOST_GAIN), -MOST_GAIN, MOST_GAIN)
        for record, gain in zip(
            (self.gains.small, self.gains.large), np.quantile(gains, 0.25, axis=1), strict=False
        ):
            record.append(float(gain))
        return done.records[0, 0, : self._paths]


class HorizonPilot:
    """The same where each horizon is a run of its own: twins go through the whole of each."""

    def __init__(self, run: Horizons) -> None:
        self.run, self.n, self.gains = run, 1, Gains()
        self.state: dict[str, Array] = {}
        self._totals = Gains()

    def octave(self) -> Work[Array]:
        run, self.n = self.run, max(2 * self.n, 1 << int(self.run.checkpoints[0] - 1).bit_length())
        pilot = Pilot(Simulation(run.engine, run.programs(self.n), run.seed, run.checkpoints))
        while pilot.n < self.n:
            metric = yield from pilot.octave()
        self.state = pilot.state
        self._totals.small.append(sum(pilot.gains.small))
        self._totals.large.append(sum(pilot.gains.large))
        self.gains = Gains(octave_gains(self._totals.small), octave_gains(self._totals.large))
        return metric


def _length(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=-2)
