"""Bounds with their constants: E[m] <= b for every n."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from harness.claims.infinite import infinite_mean
from harness.claims.overflow import overflow_result
from harness.claims.rate import FEW_PATHS, VACUOUS, Rate
from harness.claims.result import Result, Verdict, count
from harness.claims.runs import Recursion, Run, Simulation, Work, grid
from harness.claims.settings import LOOKS
from harness.claims.trial import SHORTEST, Trial
from harness.claims.windows import exponent
from harness.model.errors import InputError
from harness.model.formula import reading
from harness.model.rounding import rounding_floor
from harness.stats.limits import safe_lower_limit, z_for
from harness.stats.tails import carried_by_few

ALLOWANCE = 1.05  # sampling can never show that an exact bound holds, only that it is not 5% off


@dataclass(frozen=True)
class Bound:
    metric: str
    bound: str
    expectation = True

    def judge(self, trial: Trial) -> Work[Result]:
        """Compare n by n. A bound with no last n also claims a rate, which is judged as any other."""
        first, last = trial.system.n_range
        if (last or 4 * first) > trial.horizon:
            raise InputError(
                f"this engine and budget reach n = {count(trial.horizon)}; lower from or to, or raise --budget"
            )
        if infinite := (yield from infinite_mean(trial, contradicts=last != 1)):
            return infinite
        points = _Pointwise(self, trial, first, last)
        if last:
            return (yield from points.judge(last, 1))
        early = yield from points.judge(
            trial.horizon if trial.linear else max(SHORTEST, 1 << (2 * first).bit_length()), 1 / 4
        )
        if early.verdict is Verdict.REFUTED or early.overflowed or early.reason == VACUOUS:
            return early
        if not np.all(points.bound.log(2.0 ** np.arange(6, 17)) > -np.inf):
            raise InputError(f"the bound {self.bound} is not positive for every n; give the last n as 'to'")
        long = points.run if trial.linear else trial.run({}, points.run.checkpoints)
        rate = yield from Rate(self.metric, "O", self.bound).judge(trial, long, 3 / 4)
        if long.paths >= points.run.paths and long.steps >= points.run.steps:
            points.run = long
        found = yield from points.judge(max(rate.steps, early.steps), 1)
        if found.verdict is Verdict.REFUTED or rate.verdict is Verdict.SUPPORTED:
            return found
        if rate.verdict is Verdict.INCONCLUSIVE and found.verdict is Verdict.INCONCLUSIVE:
            return found
        reason = f"the bound is not seen to fail up to n = {count(found.steps)}, but {rate.reason}"
        return dataclasses.replace(found, verdict=rate.verdict, reason=reason)


class _Pointwise:
    def __init__(self, claim: Bound, trial: Trial, first: int, last: int | None) -> None:
        self.trial, self.first, self.looks = trial, first, 0
        with reading("bound", claim.bound):
            self.bound = trial.system.sequence(claim.bound)
        every = SHORTEST if trial.linear else 128 if trial.noisy else 1 << 16
        stop = last or int(min(trial.horizon, 4 * self.bound.reach if trial.linear else np.inf))
        n = grid(stop, 16, every)
        self.run = trial.run({}, np.union1d(n, [first]))

    def judge(self, steps: int, share: float) -> Work[Result]:
        run, trial = self.run, self.trial
        steps = min(steps, int(run.checkpoints[-1]))
        if run.sampled and run.paths * steps > trial.budget / 2:
            run = self.run = trial.run({}, run.checkpoints)  # too many paths to take further: start afresh
        look: tuple[int, int] | None = (max(run.paths, trial.first_paths), steps)
        while look:
            yield from run.grow(*look)
            self.looks += 1
            more = self.looks < 2 * LOOKS - 1 - (share < 1)
            look = trial.next_look(run, False, share, fixed_length=True) if more else None
            result = self._compare(run, final=not look)
            if result.verdict is not Verdict.INCONCLUSIVE or run.overflowed or result.reason == VACUOUS:
                break
        return result

    def _floor(self, run: Run) -> np.ndarray | float:
        if isinstance(run, Recursion):
            return run.expectation.rounding
        assert isinstance(run, Simulation)
        state = {name: run.state[run.program.slots[name]].T for name in self.trial.system.state}
        return rounding_floor(self.trial.system, self.trial.metric, state, run.steps)

    def _compare(self, run: Run, final: bool) -> Result:
        settings, name = self.trial.settings, f"E[{self.trial.name}]"
        bound, (mean, error), floor = self.bound(run.n), run.mean_and_error(), self._floor(run)
        judged = run.n >= self.first
        for n in run.n[judged & np.isnan(bound)][:1]:
            raise InputError(f"the bound is undefined at n = {n}; say where it starts with 'from'")
        if np.all(abs(mean) <= floor) and np.all(bound[judged] >= 0):
            return run.result(Verdict.INCONCLUSIVE, VACUOUS, self.first)
        with np.errstate(all="ignore"):
            rounding = 1e-9 * abs(mean) + floor
            low, high, suspect = mean - 1.96 * error - rounding, mean, mean
            if run.sampled:
                level = settings.refuting_level(2 * judged.sum())
                certain = run.n == 1  # no noise has entered yet
                low = np.where(certain, mean, safe_lower_limit(mean, error, run.paths, level)) - rounding
                high = mean + settings.z_support * error - rounding
                suspect = mean - z_for(0.05 / judged.sum()) * error - rounding
            ratio = np.where(judged & (mean > floor) & (bound > 0) & np.isfinite(mean), mean / bound, 0)
        worst, broken = np.argmax(ratio), np.flatnonzero(judged & (low > bound))
        details = {"closeness": float(min(ratio[worst], 1e300)), "exponent": exponent(run, settings)}
        predicted = np.where(judged, bound, np.nan)
        if len(broken):
            i = broken[0]
            reason = f"at n = {count(run.n[i])}, {name} is {mean[i]:.6g}, above the bound {bound[i]:.6g}"
            return run.result(Verdict.REFUTED, reason, self.first, predicted, **details)
        if run.overflowed:
            return overflow_result(self.trial, run, refutes=False)
        peak = f"{ratio[worst]:.3g} of the bound, at n = {count(run.n[worst])}"
        verdict, reason = Verdict.SUPPORTED, f"{name} reaches at most {peak}"
        if run.sampled:
            # Where a few paths carry the mean, its error is no guide, so it must be far under the bound.
            near = np.flatnonzero(judged & (high > bound / 100))
            if any(carried_by_few(run["metric"][i]) for i in near):
                verdict, reason = Verdict.INCONCLUSIVE, FEW_PATHS
            elif np.any(
                judged & ((high > bound + (ALLOWANCE - 1) * abs(bound)) | ((suspect > bound) & (not final)))
            ):
                verdict, reason = (
                    Verdict.INCONCLUSIVE,
                    f"{name} reaches {peak}, too near it for this many paths; raise --budget",
                )
        elif np.any(judged & (mean + 1.96 * error - rounding > bound + (ALLOWANCE - 1) * abs(bound))):
            verdict, reason = (
                Verdict.INCONCLUSIVE,
                f"{name} reaches {peak}, and oscillates too fast for the exact engine; take the cpu engine",
            )
        return run.result(verdict, reason, self.first, predicted, **details)
