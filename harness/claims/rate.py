"""Rates: E[m] = O(r), Omega(r) or Theta(r)."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from harness.claims.infinite import infinite_mean
from harness.claims.linearised import Linearised
from harness.claims.overflow import overflow_result
from harness.claims.result import Result, Verdict, count
from harness.claims.runs import Run, Work, grid
from harness.claims.settings import LOOKS
from harness.claims.settling import Settling, settle
from harness.claims.trial import Trial
from harness.claims.windows import Windows, exponent
from harness.engines.lowering import Tally
from harness.model import graph
from harness.model.asymptote import Asymptote
from harness.model.errors import InputError
from harness.model.formula import reading
from harness.model.sequences import Sequence
from harness.stats.limits import z_for
from harness.stats.tails import carried_by_few, spreads, with_fitted_tails

MOST_VARIANCE = 10  # relative, for a geometric rate: beyond it the sample mean misses the paths that matter
FEW_PATHS = "a few paths carry the mean, which may be infinite; raise --budget, or judge a lower power such as grad_norm"
LOG_FACTOR = (
    "the curve and the rate part slowly, as by a log factor, which is at the edge of what a run can tell"
)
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


def _trusted(run: Run, floor: float) -> tuple[int, bool]:
    """How many checkpoints come before the floor, or before the variance grows too large; and whether it did."""
    mean, error = run.mean_and_error()
    end = max(np.flatnonzero(mean > floor), default=-1) + 1
    wild = np.flatnonzero(run.sampled & (error * np.sqrt(run.paths) > np.sqrt(MOST_VARIANCE) * mean)[:end])
    return int(wild[0] if len(wild) else end), bool(len(wild))


class _Judge:
    def __init__(self, claim: Rate, trial: Trial, share: float) -> None:
        self.claim, self.trial, self.share = claim, trial, share
        self.rate = read_rate(trial, claim.rate)
        self.form = Asymptote.of(self.rate)
        self.margin = trial.settings.margin
        # +1 for an upper bound, -1 for a lower one.
        self.sides = {"O": [1], "Omega": [-1], "Theta": [1, -1]}[claim.order]

    def _new_run(self, per_octave: int = 16) -> Run:
        trial = self.trial
        # Averaging over every step is nearly free, unless the metric needs a pass over the data or a call.
        dear = graph.operations([trial.metric], graph.PATH) & {"mean_rows", "opaque"}
        watch = {} if dear else {"sum": Tally(0, lambda total: total + trial.metric)}
        horizon = int(min(trial.horizon, max(4 * self.rate.reach, 0 if trial.linear else np.inf)))
        return trial.run(
            watch, grid(horizon, per_octave if dear or trial.linear or self.form.geometric else 4)
        )

    def judge(self, run: Run | None) -> Work[Result]:
        trial = self.trial
        if infinite := (yield from infinite_mean(trial, contradicts=1 in self.sides)):
            return infinite
        run = run or self._new_run()
        settling = yield from settle(trial, run, self.rate)
        if settling.collapsed:
            run = yield from self._fine_run(settling)
        elif trial.linear and not run.overflowed and Windows.last(run).roughness.max() > 1e-3:
            run = self._new_run(per_octave=512)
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
        if verdict is not Verdict.INCONCLUSIVE and (objection := self._linearised(verdict, reason, settling)):
            verdict, reason = Verdict.INCONCLUSIVE, objection
        return self._result(run, verdict, reason, windows, settling)

    def _linearised(self, verdict: Verdict, how: str, settling: Settling) -> str | None:
        """The objection, if the linearised problem gives the other verdict."""
        local = settling.state and Linearised.at(self.trial, settling.state["x"], self.rate.reach)
        if (
            not local
            or not local.vanishes
            or settling.collapsed
            or self.form.geometric
            or local.run.overflowed
        ):
            return None
        windows = Windows.last(local.run, self.rate)
        trend = windows.trend(self.margin)
        if verdict is Verdict.SUPPORTED:
            objects = any((trend if side > 0 else -trend).rises(self.margin, 4) for side in self.sides)
        else:
            # Paths caught elsewhere make the mean fall slowly, and linearising knows nothing of them.
            slower = trend if how == "more slowly" else -trend
            objects = slower.slope.high(4) < self.margin / 2 and slower.limit.high(4) < self.margin
        if not objects:
            return None
        seen = exponent(local.run, self.trial.settings)
        ends = f"as n^{seen.estimate:.2f}" if seen and seen.estimate > -10 else "faster than any power"
        return f"the run alone says {verdict}, but linearised at its minimum the problem ends {ends}; raise --budget for a longer run"

    def _fine_run(self, settling: Settling) -> Work[Run]:
        """A metric that reaches its floor may do so abruptly, so look at every n, or evenly at many."""
        trial, steps = self.trial, settling.steps
        if trial.noisy and not trial.linear:  # many paths will go only as far as their mean can be trusted
            scout = trial.run({}, grid(steps, 4))
            yield from scout.grow(trial.first_paths, steps)
            steps = int(min(steps, 2 * scout.n[min(_trusted(scout, settling.floor)[0], len(scout.n) - 1)]))
        most = 4096 if trial.linear else 256 if trial.noisy else 1 << 16
        even = np.rint(np.linspace(1, steps, min(most, steps))).astype(np.int64)
        return trial.run({}, np.union1d(even, grid(steps, 16, 128)))

    def _windows(self, run: Run, settling: Settling) -> Windows | Result:
        if not (settling.collapsed or self.form.geometric):
            return Windows.last(run, self.rate)
        if not settling.collapsed:
            return Windows.between(run, run.steps // 4 * np.arange(1, 5), self.rate)
        mean, (end, wild) = run.mean_and_error()[0], _trusted(run, settling.floor)
        if not end:
            return run.result(Verdict.INCONCLUSIVE, VACUOUS, 1)
        if (
            not wild
            and end < len(mean)
            and run.n[end] == run.n[end - 1] + 1
            and self._abrupt(mean[:end], settling.floor)
        ):
            verdict = Verdict.REFUTED if -1 in self.sides else Verdict.SUPPORTED
            return run.result(
                verdict, f"E[{self.trial.name}] is 0 from n = {count(run.n[end])} on", run.n[end]
            )
        # The windows share the last three quarters of the fall, which leaves out any plateau before it.
        envelope = np.log(np.maximum.accumulate(mean[:end][::-1])[::-1])
        marks = envelope[0] + (envelope[-1] - envelope[0]) * np.arange(1, 5) / 4
        edges = np.append(np.searchsorted(-envelope, -marks[:3]), end - 1)
        if np.diff(edges).min() < 2 or envelope[0] - envelope[-1] < 3:
            reason = (
                FEW_PATHS
                if wild
                else "the metric reaches its rounding floor too soon; put the minimiser at 0"
            )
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
        if self.trial.system.noise.tail and (fitted := with_fitted_tails(windows.ratios)) is not None:
            windows = dataclasses.replace(windows, ratios=fitted)
        elif not settling.collapsed and any(carried_by_few(row) for row in windows.ratios):
            return Verdict.INCONCLUSIVE, FEW_PATHS, False
        settings, trend = self.trial.settings, windows.trend(self.margin, self.form.geometric)
        z, sides = z_for(settings.refuting_level(len(self.sides))), {1: trend, -1: -trend}
        # A part of the metric that is still hidden can only make it fall more slowly than it does now.
        hidden = None if settling.collapsed else self._hidden(run, windows, settling)
        for side in self.sides:
            if sides[side].rises(self.margin, z) and not (hidden and side < 0):
                return Verdict.REFUTED, "more slowly" if side > 0 else "faster", False
        if doubt := hidden or (-1 in self.sides and self._may_steepen(settling)):
            # More paths may still refute it, which needs no longer run.
            near = (
                1 in self.sides
                and run.sampled
                and min(trend.slope.value, trend.limit.value) > 2 * self.margin
            )
            return Verdict.INCONCLUSIVE, doubt, not near
        support = settings.z_support
        creeping = not self.form.geometric and any(
            sides[side].creeps(self.margin, support) for side in self.sides
        )
        if all(sides[side].stays_bounded(self.margin, support) for side in self.sides):
            return (Verdict.INCONCLUSIVE, LOG_FACTOR, True) if creeping else (Verdict.SUPPORTED, "", False)
        longer = not run.sampled or (
            trend.bends(self.margin) and max(sides[side].shortfall(self.margin, z) for side in self.sides) > 8
        )
        if creeping and abs(trend.slope.value) * np.log(run.steps) < 2:
            return Verdict.INCONCLUSIVE, LOG_FACTOR, longer
        if windows.roughness.max() > 1e-3:
            return (
                Verdict.INCONCLUSIVE,
                "the curve oscillates between its checkpoints; the cpu engine averages over every step",
                longer,
            )
        cause = (
            "the curve's slope is still changing"
            if longer
            else "the slope is too near the margin for this many paths"
        )
        return Verdict.INCONCLUSIVE, f"{cause}; raise --budget", longer

    def _hidden(self, run: Run, windows: Windows, settling: Settling) -> str | None:
        if run.sampled and spreads(*windows.ratios[1:]):
            return "the paths are still spreading, so a slower part of the metric is emerging; raise --budget"
        step = self.trial.system.step_form
        if step and (step.power, step.logs) < (-1, 0) and self.form.power < 0:
            return "the steps fall faster than 1/n, so the curve flattens in the end, beyond this run"
        if settling.slowest is not None and (seen := exponent(run, self.trial.settings)):
            allowed = settling.slowest * self._degree / 2
            if seen.high < -allowed - self.margin:
                return f"the curve falls faster than its slowest direction, n^-{allowed:.2g}, which will take over; raise --budget"
        return None

    def _may_steepen(self, settling: Settling) -> str | None:
        """Under steps c/n a curve ends as steep as its slowest direction or its noise allows."""
        if (
            settling.slowest is None
            or not self.trial.noisy
            or self.trial.system.noise.heavy
            or self.form.power == 0
        ):
            return None
        allowed = min(settling.slowest, 1) * self._degree / 2
        return (
            f"the curve may yet steepen to n^-{allowed:.2g}; raise --budget"
            if -self.form.power < allowed - self.margin
            else None
        )

    @property
    def _degree(self) -> float:
        """The power of the distance that the metric is, near a regular minimum."""
        return 1 if self.trial.metric.op in ("sqrt", "abs") else 2

    def _result(
        self, run: Run, verdict: Verdict, reason: str, windows: Windows, settling: Settling
    ) -> Result:
        name, rate = f"E[{self.trial.name}]", self.claim.rate
        geometric = settling.collapsed or self.form.geometric
        seen = None if settling.collapsed else exponent(run, self.trial.settings)
        if seen and not (geometric and seen.estimate < -10):
            measured = f"{name} goes as n^{seen.estimate:.2f}"
        else:
            ends = np.log(
                np.maximum(run["metric"][np.isin(run.n, [windows.since, windows.until])].mean(1), 1e-300)
            )
            measured = f"{name} shrinks by a factor of {np.exp(np.diff(ends)[0] / (windows.until - windows.since)):.5g} a step"
        if verdict is Verdict.SUPPORTED:
            reason = f"{measured}, which agrees with {self.claim.order}({rate})"
        elif verdict is Verdict.REFUTED:
            reason = f"{measured}, and so falls {reason} than {rate}"
        with np.errstate(all="ignore"):
            level = np.log(windows.ratios[2].mean()) + windows.shifts[2]
            predicted = np.exp(self.rate.log(run.n) + level)
        power = None if self.form.geometric else self.form.power
        span = (windows.since, windows.until)
        return run.result(
            verdict, reason, windows.since, predicted, n_range=span, exponent=seen, predicted_exponent=power
        )
