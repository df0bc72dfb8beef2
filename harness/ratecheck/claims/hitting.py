"""Hitting times: P(tau(m < a) >= n) = O(r)."""

from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.rate import read_rate
from ratecheck.diagnostics.settling import Settling, settle
from ratecheck.engines.lowering import Tally
from ratecheck.ensemble.looks import Finding, More, undecided, until_decided
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.settings import LOOKS
from ratecheck.ensemble.survivors import Survivors, count_survivors
from ratecheck.ensemble.trial import Trial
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


@dataclass(frozen=True)
class Hitting(AboutRuns):
    level: str
    rate: str
    kind, pathwise = "hitting", True

    def judge(self, trial: Trial) -> Work[Result]:
        return (yield from _Judge(self, trial).judge())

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
        return self._result((yield from until_decided(self._look, lambda _: not self._final)))

    def _look(self) -> Work[Finding]:
        trial, self._looks = self.trial, self._looks + 1
        self.found = found = yield from count_survivors(trial, self._program, self._paths)
        self.log_rate, self.span, self.slope = self.rate.log(found.n), (0, len(found.n) - 1), None
        self.clock = -self.log_rate if self.form.geometric else np.log(found.n)
        growth = min(8, (trial.budget - trial.spent) / (3 * found.least_cost))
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
        return (deep and self._by_the_end()) or (yield from self._by_trend(deep))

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
        n, alive, paths, margin = self.found.n, self.found.alive, self.found.paths, self.settings.margin
        last = n[alive >= (max(LEAST_SURVIVORS, np.sqrt(paths)) if self.trial.noisy else 1)][-1]
        factor = min(8, np.sqrt(last / 4))
        at = np.searchsorted(n, last / max(factor, 1) ** np.arange(2, -1, -1))
        if factor < 2 or not np.all(np.diff(self.clock[at]) > 0):
            return undecided("too few paths survive to show the tail", More.PATHS)
        self.span = at[0], at[2]
        self.slope = survival_trend(alive[at], paths, np.zeros(3), np.log(n[at]), margin).slope
        trend = survival_trend(alive[at], paths, self.log_rate[at], self.clock[at], margin)
        measured = f"the share of paths that have not hit goes as n^{self.slope.value:.2f}"
        if trend.rises(margin, z_for(self.settings.refuting_level())):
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
        )
