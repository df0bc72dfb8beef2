"""Has the run left its transients behind? Until it has, no verdict about the limit is given.

A pilot run answers this. At the start of each octave every pilot path gets a twin, nudged aside and
given the same noise; how fast the twins close in shows the slowest direction, also one that the metric
hides for now.
"""

from dataclasses import dataclass, field

import numpy as np

from harness.claims.linearised import Linearised
from harness.claims.result import count
from harness.claims.runs import Recursion, Run, Simulation, Work
from harness.claims.trial import SHORTEST, Trial
from harness.engines.jobs import Job
from harness.model import graph
from harness.model.asymptote import settles_at
from harness.model.graph import PATH
from harness.model.operations import SWITCHES, Array
from harness.model.rounding import rounding_floor
from harness.model.sequences import Sequence

WINDOW = np.log(8)
RELAXED = 5  # the twins must close in by e^5 in each window
MOST_GAIN = 10  # in an octave: beyond it, rounding hides the twin
PILOT_IDS = 1 << 31  # the pilot's noise is not the run's


@dataclass(frozen=True)
class Settling:
    steps: int  # the horizon for the first look
    obstacle: str | None = None  # why the run has not settled by then, and what would help
    slowest: float | None = None  # where squared distances relax only as n^-K: that K
    collapsed: bool = False  # the metric has reached its rounding floor by then
    floor: float = 0.0
    state: dict[str, Array] = field(default_factory=dict)  # of the pilot's paths at the end


@dataclass
class _Gains:
    """How much the twins closed in over each octave, as logarithms."""

    small: list[float] = field(default_factory=list)
    large: list[float] = field(default_factory=list)  # at a kink only a nudge well beyond the noise closes in


def settle(trial: Trial, run: Run, rate: Sequence | None = None) -> Work[Settling]:
    """The first horizon at which the schedule, the claimed rate and the paths have all settled."""
    gate = _Gate(trial, rate)
    if isinstance(run, Recursion):
        return (yield from _exact(run, gate))
    assert isinstance(run, Simulation)
    pilot, gains = _Pilot(trial, run), _Gains()
    # A path without noise is cheap, so it goes far at once.
    least = SHORTEST if trial.noisy else max(SHORTEST, min(trial.horizon // 8, 1 << 20))
    before = 0.0
    while True:
        metric = yield from pilot.octave(gains)
        if not np.isfinite(metric).all():
            return Settling(pilot.n, "the pilot run overflowed", state=pilot.by_name())
        floor = rounding_floor(trial.system, trial.metric, pilot.by_name(), pilot.n)
        if pilot.quiet(abs(metric).max() <= floor):
            return Settling(pilot.n, gate.hidden_noise(), collapsed=True, floor=floor, state=pilot.by_name())
        # A geometric fall is followed down to the floor.
        plunging, before = abs(metric).mean() < max(floor, 1e-6 * before), abs(metric).mean()
        if pilot.n >= least and (not plunging or pilot.n >= run.checkpoints[-1]):
            obstacle, slowest = gate.judge(pilot.n, gains)
            if obstacle and gate.is_flat(gains):
                # In a valley of minima twins stay apart, and only the curved directions have to relax.
                local = Linearised.at(trial, pilot.by_name()["x"], pilot.n)
                if local and local.valley:
                    obstacle, slowest = gate.judge(pilot.n, _exact_gains(local.run, pilot.n))
            if not obstacle or pilot.n >= run.checkpoints[-1] or gate.hopeless(pilot.n):
                return Settling(pilot.n, obstacle, slowest, floor=floor, state=pilot.by_name())


def _exact(run: Recursion, gate: "_Gate") -> Work[Settling]:
    yield from run.grow(1, int(run.checkpoints[-1]))
    found = run.expectation
    if not np.isfinite(found.mean[-1]):
        return Settling(run.steps, "the moments overflowed")
    visible = np.flatnonzero(abs(found.mean) > found.rounding)
    if not len(visible) or visible[-1] < len(run.n) - 2:
        end = visible[-1] + 1 if len(visible) else 0
        steps = 2 << int(np.ceil(np.log2(run.n[end])))
        return Settling(min(steps, run.steps), collapsed=True, floor=float(found.rounding[end]))
    return Settling(run.steps, *gate.judge(run.steps, _exact_gains(run, run.steps)))


def _exact_gains(run: Recursion, n: int) -> _Gains:
    contraction = run.expectation.contraction[: n.bit_length() - 1]
    return _Gains(list(-np.log(np.maximum(contraction, np.exp(-MOST_GAIN)))))


class _Gate:
    def __init__(self, trial: Trial, rate: Sequence | None) -> None:
        self.trial, system, tolerance = trial, trial.system, trial.settings.margin / 2
        self.summable = bool(system.step_form and system.step_form.summable())
        # What must have settled, each with the horizon that this takes.
        self.waits = {
            name: 64 * settles_at(sequence, tolerance)
            for name, sequence in (("the step size", system.schedule), ("the claimed rate", rate))
            if sequence
        }
        if system.momentum:
            n = 2.0 ** np.arange(min(40, np.log2(system.momentum.reach)))
            forgets = n * (1 - system.momentum(n)) >= 4
            self.waits["the momentum"] = 512 * n[np.argmax(forgets)]

    def hopeless(self, n: int) -> bool:
        return max(self.waits.values(), default=0) > self.trial.horizon and n >= self.trial.horizon // 64

    @staticmethod
    def is_flat(gains: _Gains) -> bool:
        return abs(sum(gains.small[-3:])) < 0.1

    def _remedy(self, steps: float) -> str:
        if self.trial.linear or steps > 1e11:
            return "that is beyond any run"
        return f"raise --budget to {2 * steps * max(self.trial.first_paths, self.trial.engine.paths):.0e}"

    def hidden_noise(self) -> str | None:
        system = self.trial.system
        if self.trial.noisy and not (
            system.noise.variance.varies or system.noise.batch or system.domain.bounded
        ):
            return "the noise is so small that rounding hides it; put the minimiser at 0 or enlarge the noise"
        return None

    def judge(self, n: int, gains: _Gains) -> tuple[str | None, float | None]:
        """The obstacle at this horizon, and K where the relaxation is a power law."""
        for name, steps in self.waits.items():
            if steps > n:
                return (
                    f"{name} takes its final form only in a run of {count(steps)} steps; {self._remedy(steps)}",
                    None,
                )
        first, second, third = windows = np.reshape(gains.small[-9:], (3, 3)).sum(1)
        if self.summable:
            moving = (
                "the steps have a finite sum, so the run stops short of the minimiser, but it still moves"
            )
            return (None if abs(third) < 0.05 else moving), None
        if windows.min() >= RELAXED or (
            gains.large and np.reshape(gains.large[-9:], (3, 3)).sum(1).min() >= RELAXED
        ):
            return None, None
        slowest = 2 * third / WINDOW
        if first > 0 and 0.8 * second <= third <= 1.05 * second and slowest >= 0.1:
            return None, float(slowest)
        if third > 1.05 * second > 0:
            steps = min(
                1e300, 64 * n * np.exp(min(600, WINDOW * np.log(RELAXED / third) / np.log(third / second)))
            )
            steps = max(steps, 2 * n)
            return (
                f"the slowest direction relaxes only near n = {count(steps / 64)}; {self._remedy(steps)}",
                None,
            )
        if third > 0.005:
            return (
                f"the slowest direction relaxes only as n^-{slowest:.2g}, too slowly to see its limit",
                None,
            )
        return "nudged paths do not close in: the run is on a plateau, or the loss has a flat direction", None


class _Pilot:
    def __init__(self, trial: Trial, run: Simulation) -> None:
        self.trial, self.run, self.n = trial, run, 1
        program = run.program
        kinked = graph.operations(trial.system.update.values(), PATH) & SWITCHES
        self.twins = 2 if kinked else 1
        self.paths = 128 // (1 + self.twins) if trial.noisy else 1
        self.state = np.repeat(program.first[:, None], self.paths, axis=1)
        self._random = np.random.default_rng(run.seed)
        self._directions = np.zeros((self.twins, trial.system.x.size, self.paths))
        self._moved, self._quiet = 1.0, 0

    def by_name(self) -> dict[str, Array]:
        return {name: self.state[self.run.program.slots[name]].T for name in self.trial.system.state}

    def quiet(self, now: bool) -> bool:
        """Whether the metric has stayed at its floor, and not just passed through it."""
        self._quiet = self._quiet + 1 if now else 0
        return self._quiet >= 3

    def octave(self, gains: _Gains) -> Work[Array]:
        """Double n. Return the metric there."""
        program, system = self.run.program, self.trial.system
        place = program.slots["x"]
        x = self.state[place]
        with np.errstate(all="ignore"):
            spread = (
                np.median(_length(x - np.median(x, axis=1, keepdims=True)))
                if self.trial.noisy
                else self._moved
            )
            sizes = np.array([1e-6 * max(np.median(_length(x)), spread, 1e-100), 20 * spread + 1e-100])[
                : self.twins
            ]
        # Keeping most of the last direction turns the nudge towards the slowest one.
        fresh = self._random.normal(size=self._directions.shape)
        directions = self._directions + 0.01 * fresh / _length(fresh)[:, None]
        nudges = sizes[:, None, None] * directions / _length(directions)[:, None]
        twins = np.repeat(self.state[None], self.twins, axis=0)
        for name in system.positions:
            twins[:, program.slots[name]] += nudges
        ids = PILOT_IDS + np.tile(np.arange(self.paths), 1 + self.twins)
        state, stop = np.concatenate([self.state, *twins], axis=1), 2 * self.n
        done = yield self.run.engine, Job(program, self.run.seed, ids, state, self.n, stop, np.array([stop]))
        self.state, *after = np.split(done.state, 1 + self.twins, axis=1)
        with np.errstate(all="ignore"):
            apart = np.array([twin[place] - self.state[place] for twin in after])
            left = np.nan_to_num(_length(apart) / sizes[:, None], nan=np.inf, posinf=np.inf)
            self._directions = np.nan_to_num(apart / _length(apart)[:, None], posinf=0, neginf=0)
            self._moved = float(_length(self.state[place] - x)[0])
            closed = np.quantile(np.clip(-np.log(left), -MOST_GAIN, MOST_GAIN), 0.25, axis=1)
        for record, gain in zip((gains.small, gains.large), closed, strict=False):
            record.append(float(gain))
        self.n = stop
        return done.records[0, 0, : self.paths]


def _length(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=-2)
