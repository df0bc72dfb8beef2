"""Hitting times: P(tau(m < a) >= n) = O(r).

The rule for rates is applied to the numbers of survivors. Where they run out, a Clopper–Pearson limit on the
last few hundred is set against the rate. Under light-tailed noise, a metric whose mean falls as a power of n
hits any positive level faster than any power.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.pathwise.almost_sure import AlmostSure
from ratecheck.claims.rate import read_rate
from ratecheck.diagnostics.checklist import Checklist
from ratecheck.diagnostics.fates import no_rare_fate, search_fates
from ratecheck.engines.lowering import Tally
from ratecheck.ensemble.looks import Finding, More, undecided, until_decided
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.settings import LOOKS
from ratecheck.ensemble.settling import Settling, remedy, settle, waits
from ratecheck.ensemble.survivors import Survivors, count_survivors
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.graph import N, apply, param, where
from ratecheck.expr.ops import Op
from ratecheck.model.inputs.keys import read_number
from ratecheck.results.result import Curve, Exponent, Result, Verdict, count
from ratecheck.stats.limits import Estimate, share_limits, z_for
from ratecheck.stats.survival import LEAST_SURVIVORS, conditional_limit, survival_trend

# The paths that support needs, where the budget allows: a slower tail can hide under one over this.
DEPTH = {False: 1 << 15, True: 1 << 21}  # by whether the noise is heavy-tailed
MOST_PATHS = 1 << 24
MANY = 30_000  # survivors, whose slope shows an error of twice the margin


@dataclass(frozen=True)
class Hitting(AboutRuns):
    level: str
    rate: str
    kind, pathwise = "hitting", True

    def judge(self, trial: Trial) -> Work[Result]:
        level, noise = read_number("level", self.level, trial.system.let), trial.system.noise
        judge, mean = _Judge(self, trial), None
        # Under light noise, all of a metric's moments fall with its mean, and so the tail is thin.
        if level > 0 and not judge.form.geometric:
            mean = yield from AlmostSure(self.metric).by_the_mean(trial, share=1 / 8)
        result = yield from judge.judge()
        if result.verdict is Verdict.SUPPORTED or result.overflowed or result.curve.mean[1] == 0:
            return result
        if not mean or mean.verdict is not Verdict.SUPPORTED:
            return result
        if noise.light:
            reason = f"{mean.reason}; so in the end, the share that has not hit falls faster than any power"
            return dataclasses.replace(
                result, verdict=Verdict.SUPPORTED, reason=reason, conditions=mean.conditions, far=mean.far
            )
        if result.curve.mean[-1] > 0.5:
            reason = "most paths have not hit yet, but they are heading under the level"
            return dataclasses.replace(result, verdict=Verdict.INCONCLUSIVE, reason=reason)
        return result

    def for_baseline(self, result: Result, trial: Trial) -> Work[Result]:
        yield from ()
        return result


class _Judge:
    found: Survivors

    def __init__(self, claim: Hitting, trial: Trial) -> None:
        self.claim, self.trial, self.settings = claim, trial, trial.settings
        self.rate = read_rate(trial, claim.rate)
        self.form = Asymptote.of(self.rate)
        hit = where(
            trial.metric < param("level", read_number("level", claim.level, trial.system.let)), N, np.inf
        )
        self.watch = {"tau": Tally(np.inf, lambda first: apply(Op.MIN, hit, first))}
        self.settling: Settling | None = None
        self.slope: Estimate | None = None

    def judge(self) -> Work[Result]:
        self._program, self._paths, self._looks = self.trial.program(self.watch), self.trial.first_paths, 0
        self._part, self.fate = 1 / 2, (yield from search_fates(self.trial))
        return self._result((yield from until_decided(self._look, lambda _: not self._final)))

    def _look(self) -> Work[Finding]:
        trial, self._looks = self.trial, self._looks + 1
        self.found = found = yield from count_survivors(trial, self._program, self._paths, self._part)
        self.log_rate, self.span, self.slope = self.rate.log(found.n), (0, len(found.n) - 1), None
        self.clock = -self.log_rate if self.form.geometric else np.log(found.n)
        # The looks before the last get little more than they need, which leaves most of the budget for that.
        affordable = 0.8 * (trial.budget - trial.spent) / found.least_cost
        growth, self._part = (8, max(1 / 64, 12 / affordable)) if affordable > 32 else (affordable, 0.95)
        self._paths = min(int(growth * found.paths), MOST_PATHS)
        self._final = not trial.noisy or self._paths < 2 * found.paths or self._looks == LOOKS
        return (yield from self._find(deep=self._final or found.paths >= DEPTH[trial.system.noise.heavy]))

    def _find(self, deep: bool) -> Work[Finding]:
        n, alive = self.found.n, self.found.alive
        if alive[1] == 0:
            return undecided("the check is vacuous: the start is already under the level")
        if self.found.overflowed:
            return undecided(f"{count(self.found.overflowed)} paths overflowed; take smaller steps")
        if not self.trial.noisy and alive[-1] == 0:
            hit = count(n[alive == 0][0])
            return Finding(Verdict.SUPPORTED, f"there is no noise, and the run has hit by n = {hit}")
        finding = (deep and self._by_the_end()) or (yield from self._by_trend(deep))
        if finding.verdict is Verdict.SUPPORTED and self.fate.parts:
            return undecided(f"{finding.reason}; but {self.fate.says}, and they may never hit")
        return finding

    def _by_the_end(self) -> Finding | None:
        """Of the last few hundred paths, do fewer survive than the rate allows?"""
        n, alive = self.found.n, self.found.alive
        few = alive <= min(16 * LEAST_SURVIVORS, self.found.paths / 2)
        start = max(1, int(np.argmax(few)) - 1)
        if not few.any() or alive[start] < LEAST_SURVIVORS:
            return None
        allowed = np.minimum(self.log_rate - self.log_rate[start], 0)
        expected = alive[start] * np.exp(allowed)
        end = max([start + 1, *np.flatnonzero((n <= 8 * n[start]) & (expected >= LEAST_SURVIVORS))])
        most = conditional_limit(alive[start], alive[end], self.settings.supporting_level)
        if not np.log(most) < allowed[end] + self.settings.margin * (self.clock[end] - self.clock[start]):
            return None
        self.span, length = (start, end), np.log(n[end] / n[start])
        if alive[end] >= LEAST_SURVIVORS / 2:
            self.slope = Estimate(np.log(alive[end] / alive[start]) / length, alive[end] ** -0.5 / length)
        return Finding(
            Verdict.SUPPORTED,
            f"of the {count(alive[start])} paths that had not hit by n = {count(n[start])}, "
            f"{count(alive[end])} were left at n = {count(n[end])}; the rate allows {count(expected[end])}",
        )

    def _by_trend(self, deep: bool) -> Work[Finding]:
        """As far out as the survivors allow; or else where there are many, if the slope is the same there."""
        n, alive = self.found.n, self.found.alive
        last = n[alive >= (max(LEAST_SURVIVORS, np.sqrt(self.found.paths)) if self.trial.noisy else 1)][-1]
        finding, far_out = (yield from self._up_to(last, deep)), self.slope
        earlier = max(n[alive >= MANY], default=0)
        if finding.verdict is not Verdict.INCONCLUSIVE or not far_out or not SHORTEST // 4 <= earlier < last:
            return finding
        nearer = yield from self._up_to(earlier, deep)
        assert self.slope
        return nearer if abs(self.slope.value - far_out.value) < 3 * far_out.error else finding

    def _up_to(self, last: int, deep: bool) -> Work[Finding]:
        n, alive, paths, margin = self.found.n, self.found.alive, self.found.paths, self.settings.margin
        factor = min(8, np.sqrt(last / 4))
        at = np.searchsorted(n, last / max(factor, 1) ** np.arange(2, -1, -1))
        if factor < 2 or not np.all(np.diff(self.clock[at]) > 0):
            return undecided("too few paths survive to show the tail", More.PATHS)
        self.span = at[0], at[2]
        self.slope = survival_trend(alive[at], paths, np.zeros(3), np.log(n[at]), margin).slope
        trend = survival_trend(alive[at], paths, self.log_rate[at], self.clock[at], margin)
        measured = f"the share of paths that have not hit goes as n^{self.slope.value:.2f}"
        if trend.rises(margin, z_for(self.settings.refuting_level(2))):
            if doubt := (yield from self._may_steepen(last)):
                return undecided(f"{measured} so far, but {doubt.reason}", doubt.more)
            return Finding(Verdict.REFUTED, f"{measured}, and so falls more slowly than {self.claim.rate}")
        if deep and alive[at[1]] <= paths / 2 and trend.ends_bounded(margin, self.settings.z_support):
            return Finding(Verdict.SUPPORTED, f"{measured}, which agrees with O({self.claim.rate})")
        return undecided(f"{measured}, too near the rate for this many paths", More.PATHS)

    def _may_steepen(self, last: int) -> Work[Finding | None]:
        """Why a tail that is slow up to this n may yet turn into a fast one."""
        if self.trial.noisy and not self.form.geometric and not self.trial.system.steps_vanish:
            return undecided(
                "under steps that do not shrink, a tail can turn geometric at any time", More.PATHS
            )
        self.settling = self.settling or (
            yield from settle(self.trial, self.trial.run(self.watch), self.rate)
        )
        if self.settling.obstacle:
            return undecided(self.settling.obstacle)
        name, steps = max(waits(self.trial, self.rate).items(), key=lambda item: item[1])
        if steps > self.settling.steps and not self.settling.collapsed:
            return undecided(f"{name} takes its final form only later; {remedy(self.trial, steps)}")
        if self.found.alive[-1] > self.found.paths / 2 and self.settling.slowest is not None:
            return undecided("most paths have not hit, and they still close in on their limit")
        early = not self.settling.collapsed and last < self.settling.steps / 32
        return undecided("the run has not settled there", More.PATHS) if early else None

    def _result(self, finding: Finding) -> Result:
        found, (start, end), slope, z = self.found, self.span, self.slope, self.settings.z_support
        share, limits = found.alive / found.paths, share_limits(found.alive, found.paths, 0.025)
        predicted = share[start] * np.exp(self.log_rate - self.log_rate[start])
        return Result(
            verdict=finding.verdict,
            reason=finding.reason,
            exponent=Exponent(slope.value, slope.low(z), slope.high(z)) if slope else None,
            predicted_exponent=None if self.form.geometric else self.form.power,
            n_range=(int(found.n[start]), int(found.n[end])),
            label="share of paths that have not hit",
            levels={"": found.levels()},
            curve=Curve.of(found.n, share, *limits, np.where(predicted <= 1, predicted, np.nan)),
            engine=self.trial.engine.name,
            paths=found.paths,
            steps=int(found.n[-1]),
            overflowed=found.overflowed,
            conditions=Checklist({no_rare_fate: self.fate}).report(),
        )
