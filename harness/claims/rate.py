"""Rates: E[m] = O(r), Omega(r) or Theta(r)."""

from dataclasses import dataclass

import numpy as np

from harness.claims.overflow import overflow_result
from harness.claims.result import Result, Verdict, count
from harness.claims.runs import Run, Work, grid
from harness.claims.settings import LOOKS
from harness.claims.settling import Settling, settle
from harness.claims.trial import Trial
from harness.claims.windows import Windows, exponent
from harness.engines.lowering import Tally
from harness.model import graph
from harness.model.errors import InputError
from harness.model.formula import reading
from harness.model.sequences import Asymptote, Sequence
from harness.stats.limits import z_for
from harness.stats.tails import carried_by_few, spreads
from harness.stats.trend import Trend

MOST_VARIANCE = 10  # relative, for a geometric rate: beyond it the sample mean misses the paths that matter
FEW_PATHS = "a few paths carry the mean, which may be infinite; raise --budget, or judge a lower power such as grad_norm"
VACUOUS = "the check is vacuous: the metric is 0 from the start; start away from the minimiser"


@dataclass(frozen=True)
class Rate:
    metric: str
    order: str  # "O", "Omega" or "Theta"
    rate: str
    expectation = True

    def judge(self, trial: Trial, run: Run | None = None, share: float = 1) -> Work[Result]:
        """On this fresh run, if one is given, and within this share of the budget."""
        return (yield from _Judge(self, trial, share).judge(run))


def read_rate(trial: Trial, text: str) -> Sequence:
    with reading("rate", text):
        rate = trial.system.sequence(text)
        n = 2.0 ** np.arange(6, 17)
        for i in np.flatnonzero(~np.isfinite(rate.log(n)))[:1]:
            raise InputError(f"a rate must be positive, and this one is not at n = {n[i]:.0f}")
    return rate


class _Judge:
    def __init__(self, claim: Rate, trial: Trial, share: float) -> None:
        self.claim, self.trial, self.share = claim, trial, share
        self.rate = read_rate(trial, claim.rate)
        self.form = Asymptote.of(self.rate)
        self.margin = trial.settings.margin
        # +1 for an upper bound, -1 for a lower one.
        self.sides = {"O": [1], "Omega": [-1], "Theta": [1, -1]}[claim.order]

    def _new_run(self) -> Run:
        trial = self.trial
        # Averaging over every step is nearly free, unless the metric needs a pass over the data or a call.
        dear = graph.operations([trial.metric], graph.PATH) & {"mean_rows", "opaque"}
        watch = {} if dear else {"sum": Tally(0, lambda total: total + trial.metric)}
        return trial.run(watch, lambda horizon: grid(self._reach(horizon), 16 if dear or not trial.noisy else 4))

    def judge(self, run: Run | None) -> Work[Result]:
        trial, run = self.trial, run or self._new_run()
        settling = yield from settle(trial, run, self.rate)
        if settling.collapsed:
            run = self._fine_run(settling)
        look: tuple[int, int] | None = (trial.first_paths, min(settling.steps, int(run.checkpoints[-1])))
        if settling.obstacle and trial.noisy and not trial.linear:
            look = (trial.first_paths, min(settling.steps, 1 << 17))  # only for the picture
        for _ in range(LOOKS):
            assert look
            yield from run.grow(*look)
            if run.overflowed:
                return overflow_result(trial, run, refutes=1 in self.sides and self.form.power < np.inf)
            if run["metric"][-1].mean() < -max(settling.floor, 1e-9):
                raise InputError(f"a rate needs a metric that is not negative, and {trial.name} is")
            windows = self._windows(run, settling)
            if isinstance(windows, Result):
                return windows
            verdict, reason, longer = self._decide(run, windows, settling)
            look = None if settling.obstacle else trial.next_look(run, longer, self.share, settling.collapsed)
            if verdict is not Verdict.INCONCLUSIVE or not look:
                break
        return self._result(run, verdict, reason, windows, settling)

    def _reach(self, horizon: int) -> int:
        return min(horizon, 1 << 24) if self.rate.stepwise else horizon

    def _fine_run(self, settling: Settling) -> Run:
        """A metric that reaches its floor may do so abruptly, so look at every n, or evenly at many."""
        most = 512 if self.trial.noisy and not self.trial.linear else 4096 if self.trial.linear else 1 << 16
        even = np.rint(np.linspace(1, settling.steps, min(most, settling.steps))).astype(np.int64)
        return self.trial.run({}, np.union1d(even, grid(settling.steps, 16, 128)))

    def _windows(self, run: Run, settling: Settling) -> Windows | Result:
        if not (settling.collapsed or self.form.geometric):
            return Windows.last(run, self.rate)
        if not settling.collapsed:
            return Windows.between(run, run.steps // 4 * np.arange(1, 5), self.rate)
        mean, error = run.mean_and_error()
        visible = np.flatnonzero(mean > settling.floor)
        if not len(visible):
            return run.result(Verdict.INCONCLUSIVE, VACUOUS, 1)
        end = visible[-1] + 1
        wild = np.flatnonzero(run.sampled & (error * np.sqrt(run.paths) > np.sqrt(MOST_VARIANCE) * mean)[:end])
        if not len(wild) and end < len(mean) and run.n[end] == run.n[end - 1] + 1 and self._abrupt(mean[:end], settling.floor):
            verdict = Verdict.REFUTED if -1 in self.sides else Verdict.SUPPORTED
            return run.result(verdict, f"E[{self.trial.name}] is 0 from n = {count(run.n[end])} on", run.n[end])
        end = wild[0] if len(wild) else end
        # The windows share the last three quarters of the fall, which leaves out any plateau before it.
        envelope = np.log(np.maximum.accumulate(mean[:end][::-1])[::-1])
        marks = envelope[0] + (envelope[-1] - envelope[0]) * np.arange(1, 5) / 4
        edges = np.append(np.searchsorted(-envelope, -marks[:3]), end - 1)
        if np.diff(edges).min() < 2 or envelope[0] - envelope[-1] < 3:
            reason = FEW_PATHS if len(wild) else "the metric reaches its rounding floor too soon; put the minimiser at 0"
            return run.result(Verdict.INCONCLUSIVE, reason, 1)
        return Windows.between(run, run.n[edges], self.rate)

    @staticmethod
    def _abrupt(mean: np.ndarray, floor: float) -> bool:
        """Whether the last step down, to the floor, is far steeper than the one before it."""
        before = mean[-2] / mean[-1] if len(mean) > 1 else 1
        return bool(mean[-1] / floor > 1e6 * max(before, 1))

    def _decide(self, run: Run, windows: Windows, settling: Settling) -> tuple[Verdict, str, bool]:
        """The verdict, the cause if there is none, and whether a longer run is what would help."""
        if settling.obstacle:
            return Verdict.INCONCLUSIVE, settling.obstacle, False
        if any(carried_by_few(row) for row in windows.ratios):
            return Verdict.INCONCLUSIVE, FEW_PATHS, False
        settings, trend = self.trial.settings, windows.trend(self.margin, self.form.geometric)
        z, sides = z_for(settings.refuting_level(len(self.sides))), {1: trend, -1: -trend}
        # A part of the metric that is still hidden can only make it fall more slowly than it does now.
        hidden = None if settling.collapsed else self._hidden(run, windows, settling)
        for side in self.sides:
            if sides[side].rises(self.margin, z) and not (hidden and side < 0):
                return Verdict.REFUTED, "more slowly" if side > 0 else "faster", False
        if doubt := hidden or (-1 in self.sides and self._may_steepen(settling)):
            return Verdict.INCONCLUSIVE, doubt, True
        if any(self._logarithmic(sides[side]) for side in self.sides):
            reason = "the curve and the rate part slowly, as by a log factor, which is at the edge of what a run can tell"
            return Verdict.INCONCLUSIVE, reason, True
        if all(sides[side].stays_bounded(self.margin, settings.z_support) for side in self.sides):
            return Verdict.SUPPORTED, "", False
        if trend.bends(self.margin) or not run.sampled:
            return Verdict.INCONCLUSIVE, "the curve's slope is still changing; raise --budget for a longer run", True
        return Verdict.INCONCLUSIVE, "the slope is too near the margin for this many paths; raise --budget", False

    def _logarithmic(self, trend: Trend) -> bool:
        return not self.form.geometric and trend.creeps(self.margin, self.trial.settings.z_support) and trend.slope.value < 3 * self.margin

    def _hidden(self, run: Run, windows: Windows, settling: Settling) -> str | None:
        if run.sampled and spreads(*windows.ratios[1:]):
            return "the paths are still spreading, so a slower part of the metric is emerging; raise --budget"
        schedule = self.trial.system.schedule
        step = Asymptote.of(schedule) if schedule else None
        if step and (step.power, step.logs) < (-1, 0) and self.form.power < 0:
            return "the steps fall faster than 1/n, so the curve flattens in the end, beyond this run"
        if settling.slowest is not None and (seen := exponent(run, self.trial.settings)):
            allowed = settling.slowest * self._degree(settling) / 2
            if seen.high < -allowed - self.margin:
                return f"the curve falls faster than its slowest direction, n^-{allowed:.2g}, which will take over; raise --budget"
        return None

    def _may_steepen(self, settling: Settling) -> str | None:
        """Under steps c/n a curve ends as steep as its slowest direction or its noise allows."""
        if settling.slowest is None or not self.trial.noisy or self.trial.system.noise.heavy or self.form.power == 0:
            return None
        allowed = min(settling.slowest, 1) * self._degree(settling) / 2
        return f"the curve may yet steepen to n^-{allowed:.2g}; raise --budget" if -self.form.power < allowed - self.margin else None

    def _degree(self, settling: Settling) -> float:
        """The power of the distance that the metric is, near a regular minimum."""
        return 1 if self.trial.metric.op in ("sqrt", "abs") else 2

    def _result(self, run: Run, verdict: Verdict, reason: str, windows: Windows, settling: Settling) -> Result:
        name, rate = f"E[{self.trial.name}]", self.claim.rate
        geometric = settling.collapsed or self.form.geometric
        seen = None if settling.collapsed else exponent(run, self.trial.settings)
        if seen and not (geometric and seen.estimate < -10):
            measured = f"{name} goes as n^{seen.estimate:.2f}"
        else:
            ends = np.log(np.maximum(run["metric"][np.isin(run.n, [windows.since, windows.until])].mean(1), 1e-300))
            measured = f"{name} shrinks by a factor of {np.exp(np.diff(ends)[0] / (windows.until - windows.since)):.5g} a step"
        if verdict is Verdict.SUPPORTED:
            reason = f"{measured}, which agrees with {self.claim.order}({rate})"
        elif verdict is Verdict.REFUTED:
            reason = f"{measured}, and so falls {reason} than {rate}"
        with np.errstate(all="ignore"):
            level = np.log(windows.ratios[2].mean()) + windows.shifts[2]
            predicted = np.exp(self.rate.log(run.n) + level)
        power = None if self.form.geometric else self.form.power + 0.0
        span = (windows.since, windows.until)
        return run.result(verdict, reason, windows.since, predicted, n_range=span, exponent=seen, predicted_exponent=power)
