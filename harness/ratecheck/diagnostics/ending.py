"""How a metric ends, from a far run: its parts, the conditions, and from which n the real run shows it.

The rate is that of the slowest part. Besides the far run's own curve, parts come from a steady power of
forgetting, which is in proportion to the step's factor and is scaled back; from a centre that stays off the
solution; and from rare fates. A log factor in the step carries over to the curve, and a slowest direction
that just matches the noise adds one. A slope that is not a usual power of the step must show again in a
longer run with smaller steps, since a transient can look like a power. The n from which the real run shows
the rate comes from the sum of the steps that took the paths to their destination.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ratecheck.diagnostics import fates, forgetting
from ratecheck.diagnostics.balance import no_term_overtakes
from ratecheck.diagnostics.checklist import Checklist
from ratecheck.diagnostics.conditions import Evidence, Part, Reading
from ratecheck.diagnostics.forgetting import Forgetting
from ratecheck.diagnostics.local_form import loss_has_its_local_form
from ratecheck.ensemble.far import Far, far_run, go_far, has_steady_steps, may_go_far
from ratecheck.ensemble.looks import Finding, look, undecided
from ratecheck.ensemble.runs import Run, Simulation, Work
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import Windows, interval
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.ops import Array
from ratecheck.model.final_form import schedules_final_from
from ratecheck.model.stepping import memories
from ratecheck.results.result import Exponent, FarRun, Result, Verdict, count
from ratecheck.stats.tails import with_fitted_tails

NEAR_STEPS = 1 << 14  # of the real run, which gives the picture and shows where the paths are heading
LONGEST_LEAD_IN = 1 << 13
PLUNGES = -1e3  # the slope that stands for a fall faster than any power
Decide = Callable[[list[Part], Checklist, Run], Finding]


@dataclass(frozen=True)
class Ending:
    finding: Finding
    near: Run  # the real run
    parts: list[Part]
    checklist: Checklist
    far: Far
    summary: FarRun
    exponent: Exponent | None
    known: dict[str, Reading]

    @property
    def slowest(self) -> Part:
        return _slowest(self.parts)

    def told(self, label: str) -> str:
        """How it ends, and from when."""
        part, onset = self.slowest, self.summary.from_n
        slope = part.trend.slope.value
        how = (
            "is infinite"
            if slope == np.inf
            else "falls faster than any power"
            if slope <= PLUNGES
            else f"goes as n^{slope:.2f}" + " times a power of log(n)" * (part.logs[0] > 0)
        )
        since = (
            f" from about n = {count(onset)} on"
            if self.finding.verdict is not Verdict.INCONCLUSIVE and onset and onset > NEAR_STEPS
            else ""
        )
        return f"{label} {how}{since}" + (f" (because of {part.cause})" if part.cause else "")

    def result(self, reason: str, predicted: Array | None = None) -> Result:
        return self.near.result(
            self.finding.verdict,
            reason,
            1,
            predicted,
            exponent=self.exponent,
            conditions=self.checklist.report(),
            far=self.summary,
        )


def ending(trial: Trial, decide: Decide, share: float = 1) -> Work[Ending | None]:
    """Look at a far run until `decide` gives a verdict. None where no valid far run can be had."""
    if not may_go_far(trial):
        return None
    trial = trial.simulated()
    near = trial.long_run()
    assert isinstance(near, Simulation)
    yield from near.grow(trial.first_paths, min(NEAR_STEPS, max(4096, trial.horizon // 8)))
    if near.overflowed:
        return None
    points, fate = near.program.variables(near.state)["x"], (yield from fates.search_fates(trial))
    if trial.quantile and fate.value and fate.limit and fate.value > fate.limit:
        return None  # a far run would not keep the shares of the fates
    may_slow, least, between = not has_steady_steps(trial), 0, None
    while far := (yield from go_far(trial, points, near.steps, may_slow, least)):
        judge = _Judge(trial, near, far, fate, decide)
        valid = yield from judge.is_valid()
        if valid and (least >= LONGEST_LEAD_IN or not judge.needs_smaller_steps(between)):
            found = yield from judge.ending(share)
            if least >= LONGEST_LEAD_IN or not judge.has_unusual_slope(between):  # now with all its paths
                return found
        if valid or (judge.forgets and judge.forgets.between_regimes and least < LONGEST_LEAD_IN):
            between, least = judge, 8 * far.pace.lead_in
        elif may_slow and far.pace.factor < 1 and not trial.system.steps_vanish:
            may_slow = False
        else:
            break
    if between is None or (
        between.forgets and between.forgets.between_regimes and np.inf in memories(trial.system).values()
    ):
        return None  # a memory that grows with n can keep a far run between regimes for ever
    return (yield from between.ending(share))


class _Judge:
    forgets: Forgetting | None = None

    def __init__(self, trial: Trial, near: Simulation, far: Far, fate: Reading, decide: Decide) -> None:
        self.trial, self.near, self.far, self.decide = trial, near, far, decide
        self.run, self.known = far_run(far), {fates.NAME: fate}
        self.parts = [Part.of("", 0)]
        self.checklist = Checklist({})
        self.collapsed = False

    def is_valid(self) -> Work[bool]:
        run, trial = self.run, self.trial
        yield from run.grow(self.far.trial.first_paths, self.far.steps)
        if run.overflowed:
            return False
        evidence, x = Evidence(self.far.trial, run), run.program.variables(run.state)["x"]
        if (
            not (fates.has_one_fate(trial) or self.known[fates.NAME].parts)
            and fates.worse_minima(trial, x).any()
        ):
            return False  # larger steps have thrown paths where the real ones do not go
        self.collapsed = bool(abs(run["metric"][-4:]).max() <= run.floor() and _late_mean(run) <= run.floor())
        if self.collapsed and not self._may_collapse(x):
            return False
        points = self.near.program.variables(self.near.state)["x"]
        self.forgets = yield from forgetting.of_far_run(trial, points, self.far, evidence)
        self.known[forgetting.NAME] = self.forgets.reading
        if not self.collapsed and _late_mean(run) < 10 * run.floor():
            return False
        return self.forgets.reading.holds and not (self.collapsed and self.forgets.growth > 0.95)

    def needs_smaller_steps(self, before: "_Judge | None") -> bool:
        """A longer lead-in allows them, and reaches further than as many more steps would."""
        evidence = Evidence(self.far.trial, self.run, known=self.known)
        return self.has_unusual_slope(before) or not (
            self.collapsed
            or all(
                condition.read(evidence).holds for condition in (no_term_overtakes, loss_has_its_local_form)
            )
        )

    def has_unusual_slope(self, before: "_Judge | None") -> bool:
        """A transient can look like a power, so an unusual one must show twice."""
        if self.collapsed or self.run.overflowed:
            return False
        slope = self._measured().trend.slope
        expected = [before._measured().trend.slope.value] if before else []
        return (
            min(abs(slope.value - one) for one in (*self._usual_slopes(), *expected)) > 3 * slope.error + 0.03
        )

    def _usual_slopes(self) -> list[float]:
        """Distances go as the moves or as their root, an average's as 1/√n; heavy tails lower the power."""
        assert self.forgets
        system, evidence = self.trial.system, Evidence(self.far.trial, self.run)
        degree, growth = evidence.powers
        fading = -(forgetting.effective_power(self.trial) or self.forgets.step_power)
        steps = [fading, -system.step_form.power] if system.step_form else [fading]
        spread = 1 - 1 / min(2, system.noise.tail or 2)
        last = [k * p for p in steps for k in (0.5, 1, spread)]
        distances = [0, *last, *([] if system.iterate is system.x else [0.5, spread])]
        return [growth - (degree or 2) * power for power in distances]

    def _may_collapse(self, x: Array) -> bool:
        """Only at a regular minimum with no noise does reaching the rounding floor mean a fast fall."""
        system = self.trial.system
        found = system.objective.regular_minimum(x[0])
        if not found or system.iterate is not system.x or not system.domain.holds(found.point):
            return False
        return not self.trial.noisy or (
            system.steps_vanish and bool(system.noise_variance(found.point[None], 1)[0] < 1e-24)
        )

    def ending(self, share: float) -> Work[Ending]:
        run = self.run
        finding = yield from look(
            self.far.trial, run, (run.paths, run.steps), self._find, share, self.collapsed
        )
        slowest, pace = _slowest(self.parts), self.far.pace
        seen = (
            interval(slowest.trend, self.trial.settings)
            if PLUNGES < slowest.trend.slope.value < np.inf
            else None
        )
        summary = FarRun(
            pace.factor, float(pace.stride), run.paths, run.steps, self._onset(slowest), run.curve()
        )
        return Ending(finding, self.near, self.parts, self.checklist, self.far, summary, seen, self.known)

    def _find(self) -> Finding:
        run = self.run
        if self.collapsed:
            self.checklist = Checklist.at_rest(self.known)
            self.parts = [Part.of("", PLUNGES), *self.checklist.parts]
            return self.decide(self.parts, self.checklist, run)
        if run.overflowed or _late_mean(run) < 10 * run.floor():
            return undecided("the far run has overflowed, or reached its rounding floor")
        self.checklist = Checklist.of(Evidence(self.far.trial, run, known=self.known))
        self.parts = _with_resonance([self._measured(), *self.checklist.parts])
        return self.decide(self.parts, self.checklist, run)

    def _measured(self) -> Part:
        """The far run's own curve. As a power of the step, it has that power of the step's log factor."""
        run, system, margin = self.run, self.trial.system, self.trial.settings.margin
        windows = Windows.last(run)
        if (
            system.noise.tail
            and not run.quantile
            and (fitted := with_fitted_tails(windows.ratios)) is not None
        ):
            windows = dataclasses.replace(windows, ratios=fitted)
        trend, step = windows.trend(2 * margin), system.step_form
        logged = [form for form in map(Asymptote.of, self.trial.columns) if form.logs or form.loglogs]
        if not logged:
            return Part("", trend)
        per_log = 1 / np.log(self.far.pace.stride * run.steps / 8)
        if step and logged == [step] and step.power < 0 and system.iterate is system.x and not step.loglogs:
            power = trend.slope.value / (step.power + step.logs * per_log)
            if abs(2 * power - round(2 * power)) < 0.2 and all(
                steps < np.inf for steps in memories(system).values()
            ):
                logs = step.logs * round(2 * power) / 2
                return Part("", trend.less(logs * per_log), (logs, logs))
        most = 2 * max(abs(form.logs) + abs(form.loglogs) for form in logged)
        return Part("", trend.blurred(most * per_log / 4), (-np.inf, np.inf))

    def _onset(self, slowest: Part) -> float | None:
        """About the n from which the real run is in this regime. None where another part sets the rate."""
        system, pace, forgets = self.trial.system, self.far.pace, self.forgets
        assert forgets
        times = [
            pace.stride * pace.lead_in
            if pace.smoothed
            else schedules_final_from(system, self.trial.settings.margin / 2),
            *self._outgrown(),
        ]
        now, shrinks = pace.stride * pace.lead_in, max(1 - forgets.growth, -forgets.step_power, 0)
        if system.step_form:
            shrinks = min(1, -system.step_form.power) if not times[1:] else shrinks
        # The real steps must add up to what took the far run to its destination.
        needed = np.log(self.far.travel * pace.factor * pace.lead_in / now)
        arrival = np.log(now) + (
            np.logaddexp(needed + np.log(1 - shrinks), 0) / (1 - shrinks)
            if shrinks < 0.99
            else np.exp(min(needed, 700))
        )
        times.append(float(np.exp(min(arrival, 690))))
        return None if slowest.cause else float(f"{max(times):.0e}")

    def _outgrown(self) -> list[float]:
        """For each sum in the state, the n by which its steady growth has outgrown its first terms."""
        real, far = self.near.program.variables(self.near.state), self.run.program.variables(self.run.state)
        sums = [name for name, steps in memories(self.trial.system).items() if steps == np.inf]
        times = [
            np.median(real[name], axis=0) / np.median(far[name], axis=0) * self.run.steps for name in sums
        ]
        return [float(np.nan_to_num(time, posinf=0).max()) for time in times]


def _slowest(parts: list[Part]) -> Part:
    """Of two with the same power, the one with a log factor. With neither, the curve that was measured."""

    def rank(part: Part) -> float:
        slope = part.trend.slope
        return slope.value + 0.05 * (part.logs[0] > 0) + (0 if part.cause else min(slope.error, 0.02))

    return max(parts, key=rank)


def _late_mean(run: Simulation) -> float:
    windows = Windows.last(run)
    return float(windows.ratios[2].mean() * np.exp(windows.shifts[2]))


def _with_resonance(parts: list[Part]) -> list[Part]:
    """A slowest direction that relaxes just as fast as the noise's part falls makes a log factor."""
    own = parts[0].trend.slope
    exact = round(2 * own.value) / 2
    for i, part in enumerate(parts):
        other = part.trend.slope
        if part.cause != forgetting.SLOWEST:
            continue
        if abs(other.value - exact) < 0.005 and other.error < 0.01 and abs(own.value - exact) < 4 * own.error:
            parts[i] = dataclasses.replace(part, logs=(1, 1))
        elif abs(other.value - own.value) < 3 * np.hypot(own.error, other.error) + 0.01:
            parts[i] = dataclasses.replace(part, logs=(0, 1))
    return parts
