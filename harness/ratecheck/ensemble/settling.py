"""The pilot's work: how long the real run must be, for its paths to have forgotten their start."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ratecheck.engines.jobs import Job
from ratecheck.ensemble.horizons import MOST_GAIN, Horizons
from ratecheck.ensemble.pilot import Gains, HorizonPilot, Pilot
from ratecheck.ensemble.runs import Recursion, Run, Simulation, Work
from ratecheck.ensemble.settings import RANGES
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.expr.asymptotics import Asymptote, settles_at
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import Sequence, evaluate_at
from ratecheck.model.final_form import schedules_final_from
from ratecheck.model.rounding import rounding_floor
from ratecheck.model.stepping import extreme_draws, inputs_of, longest_memory, stepped
from ratecheck.model.system import System

WINDOW = np.log(8)
UNDERFLOWS = 1e-70  # a metric that stops falling under this has stopped for want of smaller floats
RELAXED = 5  # the twins must close in by e^5 in each window


@dataclass(frozen=True)
class Settling:
    steps: int  # the horizon for the first look
    obstacle: str | None = None  # why paths have not forgotten by then, and what would help
    slowest: float | None = None  # where squared distances relax only as n^-K: that K
    collapsed: bool = False  # the metric has reached its rounding floor by then
    floor: float = 0.0
    state: dict[str, Array] = field(default_factory=dict)  # of the pilot's paths at the end

    def first_look(self, trial: Trial) -> tuple[int, int]:
        """Paths and steps. A run that can give no verdict is only for the picture, and is kept short."""
        return trial.first_paths, min(
            self.steps, 1 << 17
        ) if self.obstacle and trial.first_paths > 1 else self.steps


class StuckByRounding(Exception):
    """A run without noise rests where exact arithmetic would not. It is to be run again as this system."""

    def __init__(self, mend: Callable[[System], System]) -> None:
        self.mend = mend


def settle(trial: Trial, run: Run, rate: Sequence | None = None) -> Work[Settling]:
    """The first horizon at which the schedule, the claimed rate and the paths have all settled."""
    relaxation, horizon = _Relaxation(trial, rate), int(run.checkpoints[-1])
    if isinstance(run, Recursion):
        run.compute(horizon)
        return _exact(run, relaxation)
    assert isinstance(run, Simulation)
    if trial.system.growing:  # each horizon is another problem, so there is no transient to outlast
        short = (
            f"in T dimensions this run reaches only T = {horizon}; raise --budget"
            if horizon < SHORTEST
            else None
        )
        return Settling(min(horizon, SHORTEST), short)
    # A path without noise is cheap, so it goes far at once.
    least = SHORTEST if trial.noisy else max(SHORTEST, min(horizon // 8, 1 << 20))
    pilot, quiet, before = HorizonPilot(run) if isinstance(run, Horizons) else Pilot(run), 0, 0.0
    gradual, stalled = False, 0.0
    while True:
        metric = abs((yield from pilot.octave()))
        n, state = pilot.n, pilot.state
        if not np.isfinite(metric).all():
            return Settling(n, "the pilot run overflowed", state=state)
        floor = rounding_floor(trial.system, trial.metric, state, n)
        if (
            0 < metric.max() < UNDERFLOWS and metric.mean() >= before > 0
        ):  # a square on the way has underflowed
            stalled = 1e12 * metric.max()
        floor = max(floor, stalled)
        gradual |= n > 8 and not trial.noisy and not isinstance(run, Horizons) and metric.max() > floor
        quiet = quiet + 1 if metric.max() <= floor else 0
        if quiet == 3 and (lifts := _noise_lifts(trial, state, n)) is not None:
            if lifts <= floor:
                hidden = "the noise is so small that rounding hides it; enlarge it, or put the minimiser at 0"
                return Settling(n, hidden, collapsed=True, floor=floor, state=state)
            quiet = 0
        if quiet == 3:  # it has stayed at the floor, and not just passed through
            if n > 256 and _unstable(trial, state, n):
                if not trial.system.one_sided:
                    raise StuckByRounding(System.made_one_sided)
                return Settling(n, "rounding has stopped the run exactly at a kink", floor=floor, state=state)
            if gradual and not trial.system.jittered and (yield from _repels(trial, run, state, n)):
                raise StuckByRounding(System.made_jittery)
            return Settling(n, collapsed=True, floor=floor, state=state)
        plunging, before = metric.mean() < max(floor, 1e-6 * before), metric.mean()
        if n < least or (plunging and n < horizon):  # a geometric fall is followed down to the floor
            continue
        obstacle, slowest = relaxation.judge(n, pilot.gains)
        if (not obstacle and n >= relaxation.wait) or n >= horizon or relaxation.hopeless(n):
            return Settling(n, obstacle, slowest, floor=floor, state=state)


def _noise_lifts(trial: Trial, state: dict[str, Array], n: int) -> float | None:
    """The metric after one step on draws with a chance of 1e-9; None if those leave x at rest."""
    system = trial.system
    if not system.drawn or system.horizon:
        return None
    state = {name: np.resize(value, (1024, value.shape[1])) for name, value in state.items()}
    draws = extreme_draws(system, 1024)
    after = stepped(system, state, n, draws)
    lifted = abs(evaluate_at([trial.metric], inputs_of(system, after, draws), n + 1)[0]).max()
    floor = rounding_floor(system, trial.metric, state, n)
    held = system.domain.bounded or system.domain.penalizes
    constant = system.plain_oracle and not (system.noise.variance.varies or system.noise.batch or held)
    return float(lifted) if lifted > 1e6 * floor or constant else None


def _repels(trial: Trial, run: Simulation, state: dict[str, Array], n: int) -> Work[bool]:
    """Whether a slight offset from the resting point grows, now or once the method's memory has faded."""
    program, x = run.program, run.program.slots["x"]
    now, memory = program.flat(state), int(longest_memory(trial.system))
    stop = min(int(run.checkpoints[-1]), max(4 * n, 128 * memory))
    rest, scale = now[x].copy(), 1 + abs(now[x]).max()
    aside = {
        trial.system.state[name]: value + 1e-8 * scale * (name in trial.system.points)
        for name, value in state.items()
    }
    most = abs(evaluate_at([trial.metric], aside, n)[0]).max() + rounding_floor(
        trial.system, trial.metric, state, n
    )
    while n < stop:
        now[x] += 1e-14 * scale
        done = yield run.engine, Job(program, run.seed, np.zeros(1, int), now, n, 2 * n, np.array([2 * n]))
        now = done.state  # it may have left and come back, which the metric's sum shows
        if abs(done.records).max() / n > most or not abs(now[x] - rest).max() < 1e-8 * scale:
            return True
        n *= 2
    return False


def _unstable(trial: Trial, state: dict[str, Array], n: int) -> bool:
    """Whether, without noise, the slightest offset from this resting state sets x moving."""
    system, offset = trial.system, 1e-12 * (1 + abs(state["x"]).max())
    if trial.noisy:
        return False
    inputs = {system.state[name]: value + offset * (name in system.points) for name, value in state.items()}
    return bool(
        abs(evaluate_at([system.update["x"]], inputs, n)[0] - state["x"]).max() > 1e4 * offset
        and system.kinked
    )


def _exact(run: Recursion, relaxation: "_Relaxation") -> Settling:
    found = run.expectation
    if not np.isfinite(found.mean[-1]):
        return Settling(run.steps, "the moments overflowed")
    end = max(np.flatnonzero(abs(found.mean) > found.rounding), default=-1) + 1
    if end < len(run.n) - 1:
        steps = 2 << int(np.ceil(np.log2(run.n[end])))
        return Settling(min(steps, run.steps), collapsed=True, floor=float(found.rounding[end]))
    return Settling(run.steps, *relaxation.judge(run.steps, _exact_gains(run)))


def _exact_gains(run: Recursion) -> Gains:
    return Gains(list(-np.log(np.maximum(run.expectation.contraction, np.exp(-MOST_GAIN)))))


def waits(trial: Trial, rate: Sequence | None) -> dict[str, float]:
    """What must be in its final form, each with the length of run that this takes."""
    system, tolerance = trial.system, trial.settings.margin / 2
    return {
        "a formula in n": 64 * schedules_final_from(system, tolerance),
        "the claimed rate": 64 * settles_at(rate, tolerance) if rate else 1,
        "the error within an epoch": max(512 * system.epochs[1], 128 * system.epochs[0]),
        "the method's memory": 512 * 4 * max(longest_memory(system), _momentum_time(system)),
    }


def _momentum_time(system: System) -> float:
    """A quarter of the n from which a momentum that may change with n forgets within a quarter of n."""
    if not system.momentum:
        return 1
    n = 2.0 ** np.arange(min(40, np.log2(system.momentum.reach)))
    return float(n[np.argmax(n * (1 - system.momentum(n)) >= 4)] / 4)


def remedy(trial: Trial, steps: float) -> str:
    # A look can take 4 times the steps needed, and later ones 16 times the paths. A spare budget is free.
    if trial.linear or (budget := 100 * steps * trial.engine.paths) > RANGES["budget"][2]:
        return "that is beyond any run"
    return f"raise --budget to {budget:.0e}"


class _Relaxation:
    def __init__(self, trial: Trial, rate: Sequence | None) -> None:
        self.trial, system = trial, trial.system
        # Steps c/T have a bounded sum, where steps c/n do not.
        self.form, self.spread_out = system.step_form, system.schedule not in (None, *system.step_trends)
        self.summable = bool(
            self.form and (self.form.summable() or (self.spread_out and self.form == Asymptote(-1)))
        )
        self.wait = max(waits(trial, rate).values())

    def hopeless(self, n: int) -> bool:
        return self.wait > self.trial.horizon and n >= self.trial.horizon // 64

    def judge(self, n: int, gains: Gains) -> tuple[str | None, float | None]:
        """The obstacle at this horizon, and K where the relaxation is a power law."""
        small, large = (
            np.reshape(([0] * 9 + record)[-9:], (3, 3)).sum(1) for record in (gains.small, gains.large)
        )
        first, second, third = large if small[-1] < 0.005 < large[-1] else small  # signs ignore a small nudge
        if self.summable and not (self.spread_out and abs(third) >= 0.05):
            moving = (
                "the steps have a finite sum, so the run stops short of the minimiser, but it still moves"
            )
            return (None if abs(third) < 0.05 else moving), None
        if max(small.min(), large.min()) >= RELAXED:
            return None, None
        slowest = 2 * third / WINDOW
        steady = 0.8 * second <= third <= 1.05 * second and slowest >= 0.1
        if self.trial.linear and slowest > 1e-6:  # without sampling, a much slower power can be trusted
            steady |= abs(third / second - 1) < 0.002
        if first > 0 and steady and not (self.form and -1 < self.form.power < -0.95):
            return None, float(slowest)
        if third > 1.05 * second > 0:
            windows_to_go = max(np.log(RELAXED / third) / np.log(third / second), -1.6)
            relaxed = n * np.exp(min(600, WINDOW * windows_to_go))
            return (
                f"the slowest direction relaxes only near n = {relaxed:.0e}; "
                + remedy(self.trial, 64 * relaxed),
                None,
            )
        if third > 0.005:
            return (
                f"the slowest direction relaxes only as n^-{slowest:.2g}, too slowly to see its limit",
                None,
            )
        return "nudged paths do not close in: the run is on a plateau, or the loss has a flat direction", None
