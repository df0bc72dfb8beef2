"""Bounds with their constants: E[m] <= b, or E[m] >= b, for every n.

One is refuted when a lower confidence limit exceeds it, with Bonferroni's correction over the checkpoints and
a term that keeps the limit valid for indicators. It is supported when every upper limit is under ALLOWANCE
times it; without sampling there is no allowance. A lower bound is the mirror image, with a wider limit for a
tail that the sample may lack.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.rate import Rate
from ratecheck.diagnostics.collapse import VACUOUS
from ratecheck.diagnostics.infinite_mean import infinite_mean
from ratecheck.diagnostics.overflow import overflow
from ratecheck.diagnostics.sampling import FEW_PATHS, few_carry
from ratecheck.ensemble.looks import Finding, More, look, next_size, undecided
from ratecheck.ensemble.runs import Work, grid
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.ensemble.windows import exponent
from ratecheck.errors import InputError
from ratecheck.expr.formula import reading
from ratecheck.expr.ops import Array
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.results.result import Result, Verdict, count
from ratecheck.stats.limits import first_true, safe_lower_limit, skewed_lower_limit, z_for
from ratecheck.stats.quantiles import quantile_limits

ALLOWANCE = 1.05  # sampling can never show that an exact bound holds, only that it is not 5% off


@dataclass(frozen=True)
class Bound(AboutRuns):
    bound: str
    sign: int = 1  # -1 for a lower bound
    kind = "bound"

    @property
    def limited_by(self) -> tuple[str, int]:
        return self.bound, self.sign

    def has_range(self, experiment: Experiment) -> bool:
        return True

    def judge(self, trial: Trial) -> Work[Result]:
        """Compare n by n. A bound with no last n also claims a rate, which is judged as any other."""
        first, last = trial.system.span.first, trial.system.span.last
        if (last or 4 * first) > trial.horizon:
            raise InputError(
                f"this run can reach n = {count(trial.horizon)}; lower from, to or at, or raise --budget"
            )
        if_infinite = (
            Verdict.REFUTED if self.sign > 0 else Verdict.SUPPORTED if first > 1 else Verdict.INCONCLUSIVE
        )
        if last != 1 and (infinite := (yield from infinite_mean(trial, if_infinite))):
            return infinite
        points = _Pointwise(self, trial, first, last)
        if last:
            return (yield from points.judge(last, 1))
        short = trial.horizon if trial.linear else max(SHORTEST, 1 << (2 * first).bit_length())
        early = yield from points.judge(short, 1 / 4)
        if early.verdict is Verdict.REFUTED or early.overflowed or points.finding is VACUOUS:
            return early
        reused = trial.linear or trial.system.growing
        long = points.run if reused else trial.run({}, points.run.checkpoints, trial.span, traced=True)
        claim = Rate(self.metric, "O" if self.sign > 0 else "Omega", self.bound, quantile=self.quantile)
        rate = yield from claim.judge(trial, None if trial.landmarks.restarting else long, 3 / 4)
        if rate.verdict is Verdict.INCONCLUSIVE:  # a far run does not keep constants, so it can only refute
            far = yield from claim.from_far_run(trial, 7 / 8)
            rate = far if far and far.verdict is Verdict.REFUTED else rate
        if long.span == points.run.span and long.paths >= points.run.paths and long.steps >= points.run.steps:
            points.run = long
        found = yield from points.judge(max(rate.steps, early.steps), 1)
        found = dataclasses.replace(found, conditions=rate.conditions, far=rate.far)
        if Verdict.REFUTED is found.verdict or rate.verdict in (Verdict.SUPPORTED, found.verdict):
            return found
        finite = " (--to would claim no more than that)" * (rate.verdict is Verdict.INCONCLUSIVE)
        reason = f"the bound is not seen to fail up to {trial.at(found.steps)}{finite}, but {rate.reason}"
        return dataclasses.replace(found, verdict=rate.verdict, reason=reason)


def _checkpoints(trial: Trial, stop: int) -> Array:
    """As many as are cheap: each horizon is a run of its own, and each quantile takes a sort."""
    if trial.system.horizon:
        return grid(stop, 2, 16)
    if trial.quantile:
        return grid(stop, 8, 32)
    return grid(stop, 16, SHORTEST if trial.linear else 128 if trial.noisy else 1 << 16)


class _Pointwise:
    finding: Finding  # of the last look

    def __init__(self, claim: Bound, trial: Trial, first: int, last: int | None) -> None:
        self.trial, self.first, self.sign = trial, first, claim.sign
        with reading("bound", claim.bound):
            self.bound = trial.system.sequence(claim.bound)
        stop = last or int(min(trial.horizon, 4 * self.bound.reach if trial.linear else np.inf))
        marks = trial.landmarks.n
        self.run = trial.run({}, np.union1d(_checkpoints(trial, stop), [first, *marks[marks <= stop]]))

    def judge(self, steps: int, share: float) -> Work[Result]:
        trial, steps = self.trial, min(steps, int(self.run.checkpoints[-1]))
        if self.run.sampled and self._extension(steps) > trial.budget - trial.spent:
            self.run = trial.run({}, self.run.checkpoints)  # too many paths to take further
        run = self.run
        size = max(run.paths, trial.first_paths), steps
        self.finding = finding = yield from look(
            trial, run, size, lambda: self._find(share), share, fixed_length=True
        )
        predicted = np.where(trial.system.span.includes(run.n), self.bound(run.n), np.nan)
        seen = exponent(run, trial.settings)
        return run.result(
            finding.verdict, finding.reason, self.first, predicted, closeness=finding.closeness, exponent=seen
        )

    def _extension(self, steps: int) -> float:
        return self.run.cost(self.run.paths, steps) - self.run.cost(self.run.paths, self.run.steps)

    def _find(self, share: float) -> Finding:
        trial = self.trial
        run, settings, name = self.run, self.trial.settings, self.trial.label
        bound, (mean, error), floor = self.bound(run.n), run.mean_and_error(), run.floor()
        judged = self.trial.system.span.includes(run.n)
        if (i := first_true(judged & np.isnan(bound))) is not None:
            raise InputError(f"the bound is undefined at n = {run.n[i]}; say where it starts with 'from'")
        sign = self.sign  # with it, a lower bound is an upper one on the negative
        if np.all(abs(mean) <= floor) and np.all(sign * bound[judged] >= 0):
            return VACUOUS
        ratio = np.where(judged & (mean > floor) & (bound > 0) & np.isfinite(mean), mean / bound, np.nan)
        least = sign * mean - 1e-9 * abs(mean) - floor  # that rounding allows
        low, high = least - 1.96 * error, least + (settings.z_support if run.sampled else 1.96) * error
        level = settings.refuting_level(3 * judged.sum())  # with no last n: two rounds, and as a rate
        if run.quantile:
            share_under = run.quantile if sign > 0 else 1 - run.quantile
            low, high = quantile_limits(sign * run["metric"], share_under, level, settings.supporting_level)
            low, high = low - 1e-9 * abs(low) - floor, high - floor
        elif run.sampled:
            low = (safe_lower_limit if sign > 0 else skewed_lower_limit)(least, error, run.paths, level)
            low = np.where((run.n == 1) & (error == 0), least, low)  # no noise has entered yet
        if sign < 0 and run.sampled and few_carry(run, run["metric"][judged & (low > -bound)]):
            return FEW_PATHS  # the sample may lack the paths that carry the mean
        bound = sign * bound
        unsure = judged & (high > bound + (ALLOWANCE - 1) * abs(bound))
        worst = np.argmax(np.nan_to_num(ratio**sign))
        closeness = float(np.nan_to_num(ratio[worst] ** sign).clip(None, 1e300))
        peak = f"{np.nan_to_num(ratio[worst]):.3g} of the bound, at {trial.at(run.n[worst])}"
        if (i := first_true(judged & (low > bound))) is not None:
            side = "above" if sign > 0 else "under"
            reason = (
                f"at {trial.at(run.n[i])}, {name} is {mean[i]:.6g}, {side} the bound {sign * bound[i]:.6g}"
            )
            return Finding(Verdict.REFUTED, reason, closeness=closeness)
        if run.overflowed and not (run.quantile and np.isfinite(high).all()):
            return overflow(self.trial, run, Verdict.INCONCLUSIVE)
        if run.sampled:
            # Where a few paths carry the mean its error is no guide, so it must be far under the bound.
            if sign > 0 and few_carry(run, run["metric"][judged & (high > bound / 100)]):
                return FEW_PATHS
            # An excess within the allowance is worth more paths, as long as there are any.
            suspect = judged & (least - z_for(0.05 / judged.sum()) * error > bound)
            if unsure.any() or (suspect.any() and next_size(self.trial, run, More.PATHS, share)):
                return undecided(f"{name} reaches {peak}, too near it for this many paths", More.PATHS)
        elif unsure.any():
            return undecided(f"{name} reaches {peak}, and oscillates too fast for the exact engine; take cpu")
        return Finding(
            Verdict.SUPPORTED,
            f"{name} {'reaches at most' if sign > 0 else 'keeps to at least'} {peak}",
            closeness=closeness,
        )
