"""Has the run left its transients behind? Until it has, no verdict about the limit is given."""

from dataclasses import dataclass, field

import numpy as np

from ratecheck.diagnostics.destination import Destination
from ratecheck.ensemble.horizons import MOST_GAIN, Horizons
from ratecheck.ensemble.pilot import Gains, HorizonPilot, Pilot
from ratecheck.ensemble.runs import Recursion, Run, Simulation, Work
from ratecheck.ensemble.settings import RANGES
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.expr import calculus, graph
from ratecheck.expr.asymptotics import Asymptote, settles_at
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import Sequence, evaluate_at
from ratecheck.model.rounding import rounding_floor
from ratecheck.results.result import count

WINDOW = np.log(8)
RELAXED = 5  # the twins must close in by e^5 in each window


@dataclass(frozen=True)
class Settling:
    steps: int  # the horizon for the first look
    obstacle: str | None = None  # why the run has not settled by then, and what would help
    slowest: float | None = None  # where squared distances relax only as n^-K: that K
    collapsed: bool = False  # the metric has reached its rounding floor by then
    floor: float = 0.0
    state: dict[str, Array] = field(default_factory=dict)  # of the pilot's paths at the end
    destination: Destination | None = None

    def first_look(self, trial: Trial) -> tuple[int, int]:
        """Paths and steps. A run that can give no verdict is only for the picture, and is kept short."""
        return trial.first_paths, min(
            self.steps, 1 << 17
        ) if self.obstacle and trial.first_paths > 1 else self.steps


class StuckAtKink(Exception):
    """After a long run, rounding has put the iterate exactly on a kink, where a subgradient of 0 holds it."""


def settle(trial: Trial, run: Run, rate: Sequence | None = None) -> Work[Settling]:
    """The first horizon at which the schedule, the claimed rate and the paths have all settled."""
    gate, horizon = _Gate(trial, rate), int(run.checkpoints[-1])
    if isinstance(run, Recursion):
        run.compute(horizon)
        return _exact(run, gate)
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
    while True:
        metric = abs((yield from pilot.octave()))
        n, state = pilot.n, pilot.state
        if not np.isfinite(metric).all():
            return Settling(n, "the pilot run overflowed", state=state)
        gate.watch(state, n)
        floor = rounding_floor(trial.system, trial.metric, state, n)
        quiet = quiet + 1 if metric.max() <= floor else 0
        if quiet == 3:  # it has stayed at the floor, and not just passed through
            if n > 256 and _unstable(trial, state, n):
                if not trial.system.one_sided:
                    raise StuckAtKink
                return Settling(n, "rounding has stopped the run exactly at a kink", floor=floor, state=state)
            return Settling(n, gate.hidden_noise(), collapsed=True, floor=floor, state=state)
        plunging, before = metric.mean() < max(floor, 1e-6 * before), metric.mean()
        if n < least or (plunging and n < horizon):  # a geometric fall is followed down to the floor
            continue
        destination, (obstacle, slowest) = Destination(trial, state, n), gate.judge(n, pilot.gains)
        # In a valley of minima twins stay apart, and only the curved directions have to relax.
        if (
            obstacle
            and abs(sum(pilot.gains.small[-3:])) < 0.1
            and destination.valley
            and (line := destination.linearised(n))
        ):
            obstacle, slowest = gate.judge(n, _exact_gains(line))
        if not obstacle or n >= horizon or gate.hopeless(n):
            return Settling(n, obstacle, slowest, floor=floor, state=state, destination=destination)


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


def _exact(run: Recursion, gate: "_Gate") -> Settling:
    found = run.expectation
    if not np.isfinite(found.mean[-1]):
        return Settling(run.steps, "the moments overflowed")
    end = max(np.flatnonzero(abs(found.mean) > found.rounding), default=-1) + 1
    if end < len(run.n) - 1:
        steps = 2 << int(np.ceil(np.log2(run.n[end])))
        return Settling(min(steps, run.steps), collapsed=True, floor=float(found.rounding[end]))
    return Settling(run.steps, *gate.judge(run.steps, _exact_gains(run)))


def _exact_gains(run: Recursion) -> Gains:
    return Gains(list(-np.log(np.maximum(run.expectation.contraction, np.exp(-MOST_GAIN)))))


class _Gate:
    def __init__(self, trial: Trial, rate: Sequence | None) -> None:
        self.trial, system, tolerance = trial, trial.system, trial.settings.margin / 2
        # Steps c/T have a bounded sum, where steps c/n do not.
        form, self.spread_out = system.step_form, system.schedule not in (None, *system.step_trends)
        self.summable = bool(form and (form.summable() or (self.spread_out and form == Asymptote(-1))))
        # What must have settled, each with the horizon that this takes.
        self.waits = {
            name: 64 * max((settles_at(sequence, tolerance) for sequence in sequences if sequence), default=1)
            for name, sequences in (("the step size", system.step_trends), ("the claimed rate", [rate]))
        }
        self.waits["the error within an epoch"] = 512 * system.epochs[0]
        self.forgetting = 1 - system.memory
        self.waits["the rule's memory"] = 512 * 4 / self.forgetting
        if system.momentum:
            n = 2.0 ** np.arange(min(40, np.log2(system.momentum.reach)))
            forgets = n * (1 - system.momentum(n)) >= 4
            self.waits["the momentum"] = 512 * n[np.argmax(forgets)]
            self.forgetting = 1 / n[np.argmax(forgets)] * 4
        draw = graph.var("the noise", system.x.size)
        self._responds = trial.noisy and calculus.degree(system.step_with(draw)[1]["x"], [draw]) > 1
        self._next_x = system.step_with(graph.ZERO)[1]["x"]
        self._signal: list[float] = []

    def watch(self, state: dict[str, Array], n: int) -> None:
        """Note the squared gradient over the noise's variance, at the end of an octave."""
        system = self.trial.system
        if self._responds and not system.loss.opaque and not system.domain.bounded:
            # With the next point too, since x may be near the minimiser only at every other step.
            inputs = {system.state[name]: value for name, value in state.items()}
            points = np.vstack([state["x"], evaluate_at([self._next_x], inputs, n)[0]])
            slopes = (system.loss.gradients(points) ** 2).sum(1)
            self._signal.append(float(slopes.mean() / system.noise_variance(points[:8], n).mean()))

    def hopeless(self, n: int) -> bool:
        return max(self.waits.values(), default=0) > self.trial.horizon and n >= self.trial.horizon // 64

    def _remedy(self, steps: float) -> str:
        # A look can take 4 times the steps needed, and later ones 16 times the paths. A spare budget is free.
        if self.trial.linear or (budget := 100 * steps * self.trial.engine.paths) > RANGES["budget"][2]:
            return "that is beyond any run"
        return f"raise --budget to {budget:.0e}"

    def hidden_noise(self) -> str | None:
        noise = self.trial.system.noise
        if self.trial.noisy and not (
            noise.variance.varies or noise.batch or self.trial.system.domain.bounded
        ):
            return "the noise is so small that rounding hides it; put the minimiser at 0 or enlarge the noise"
        return None

    def judge(self, n: int, gains: Gains) -> tuple[str | None, float | None]:
        """The obstacle at this horizon, and K where the relaxation is a power law."""
        for name, steps in self.waits.items():
            if steps > n:
                return (
                    f"{name} takes its final form only in a run of {count(steps)} steps; "
                    + self._remedy(steps),
                    None,
                )
        # A rule that takes signs, clips or normalises changes its rate once the noise outweighs the gradient.
        signal = self._signal
        if len(signal) >= 9 and signal[-4] > self.forgetting and sum(signal[-9:-6]) > 1.5 * sum(signal[-3:]):
            cause = "the rule is not linear, and the noise does not outweigh the gradient yet"
            return f"{cause}; {self._remedy(64 * n)}", None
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
        if first > 0 and 0.8 * second <= third <= 1.05 * second and slowest >= 0.1:
            return None, float(slowest)
        if third > 1.05 * second > 0:
            windows_to_go = max(np.log(RELAXED / third) / np.log(third / second), -1.6)
            relaxed = n * np.exp(min(600, WINDOW * windows_to_go))
            return (
                f"the slowest direction relaxes only near n = {relaxed:.0e}; {self._remedy(64 * relaxed)}",
                None,
            )
        if third > 0.005:
            return (
                f"the slowest direction relaxes only as n^-{slowest:.2g}, too slowly to see its limit",
                None,
            )
        return "nudged paths do not close in: the run is on a plateau, or the loss has a flat direction", None
