"""Hitting times: P(tau(m < a) >= n) = O(r). A path stops once it has hit, which saves most of the work."""

from dataclasses import dataclass

import numpy as np

from harness.claims.rate import read_rate
from harness.claims.result import Curve, Exponent, Result, Verdict, count
from harness.claims.runs import Work, grid
from harness.claims.settings import LOOKS
from harness.claims.settling import Settling, settle
from harness.claims.trial import Trial
from harness.engines.jobs import Job
from harness.engines.lowering import Tally
from harness.model.asymptote import Asymptote
from harness.model.graph import N, apply, param, where
from harness.model.operations import Array
from harness.stats.limits import share_limits, z_for
from harness.stats.survival import LEAST_SURVIVORS, conditional_limit, survival_trend

# The paths that support needs, where the budget allows: a tail hides below one over this.
DEPTH = {False: 1 << 15, True: 1 << 21}  # by whether the noise is heavy-tailed


@dataclass(frozen=True)
class Hitting:
    metric: str
    level: str
    rate: str
    expectation = False

    def judge(self, trial: Trial) -> Work[Result]:
        return (yield from _Judge(self, trial).judge())


@dataclass(frozen=True)
class _Survival:
    n: Array
    alive: Array  # the paths with tau >= n
    paths: int
    overflowed: int
    cost: int


class _Judge:
    def __init__(self, claim: Hitting, trial: Trial) -> None:
        self.claim, self.trial, self.settings = claim, trial, trial.settings
        self.rate = read_rate(trial, claim.rate)
        self.form = Asymptote.of(self.rate)
        self.level = trial.system.number("level", claim.level)
        hit = where(trial.metric < param("level", self.level), N, np.inf)
        self.watch = {"tau": Tally(np.inf, lambda first: apply("min", hit, first))}
        self.program = trial.program(self.watch)
        self.settling: Settling | None = None

    def judge(self) -> Work[Result]:
        trial, paths = self.trial, self.trial.first_paths
        for look in range(LOOKS):
            found = yield from self._survival(paths)
            affordable = (trial.budget - trial.spent) / max(found.cost, 1)
            paths = min(int(min(8, affordable) * paths), 1 << 24)
            final = not trial.noisy or paths < 2 * found.paths or look == LOOKS - 1
            verdict, reason, span, slope = yield from self._decide(found, final)
            if verdict is not Verdict.INCONCLUSIVE or final or found.alive[1] == 0 or found.overflowed:
                break
        return self._result(found, verdict, reason, span, slope)

    def _survival(self, paths: int) -> Work[_Survival]:
        """Go on until well after the paths have become few, or until half of the remaining budget is spent."""
        trial, program = self.trial, self.program
        allowed, batch = (
            (trial.budget - trial.spent) / 2,
            max(64, trial.engine.memory // (64 * len(program.first))),
        )
        n, cost, overflowed = grid(trial.horizon, 8, 64), 0, 0
        hits, stop = np.zeros(len(n), np.int64), trial.horizon
        for first in range(0, paths, batch):
            ids = np.arange(first, min(first + batch, paths))
            job, share = Job.fresh(program, self.settings.seed, ids, 8, np.array([8])), len(ids) / paths
            while True:
                done = yield trial.engine, job
                cost += len(job.ids) * (job.stop - job.start)
                metric, tau = done.records[0]
                left = tau == np.inf
                hits += np.bincount(np.searchsorted(n, tau[~left], side="right"), minlength=len(n))
                if not first and cost + left.sum() * job.stop > allowed * share:
                    stop = job.stop
                if not first and trial.noisy and left.sum() < 4 * LEAST_SURVIVORS * share:
                    stop = min(stop, 16 * job.stop)
                if job.stop >= stop or not left.any():
                    break
                job = Job(
                    program,
                    job.seed,
                    job.ids[left],
                    done.state[:, left],
                    job.stop,
                    2 * job.stop,
                    np.array([2 * job.stop]),
                )
            overflowed += int(np.sum(~np.isfinite(metric[left])))
            stop = stop if first or left.any() else min(stop, 8 * job.stop)
        return _Survival(n[n <= stop], paths - np.cumsum(hits)[n <= stop], paths, overflowed, cost)

    def _decide(
        self, found: _Survival, final: bool
    ) -> Work[tuple[Verdict, str, tuple[int, int], Exponent | None]]:
        n, alive, settings = found.n, found.alive, self.settings
        everything = (1, int(n[-1]))
        if alive[1] == 0:
            return (
                Verdict.INCONCLUSIVE,
                "the check is vacuous: the start is already under the level",
                everything,
                None,
            )
        if found.overflowed:
            return (
                Verdict.INCONCLUSIVE,
                f"{count(found.overflowed)} paths overflowed before they hit; take smaller steps",
                everything,
                None,
            )
        if not self.trial.noisy and alive[-1] == 0:
            return (
                Verdict.SUPPORTED,
                f"there is no noise, and the run has hit by n = {count(n[alive == 0][0])}",
                everything,
                None,
            )
        deep = final or found.paths >= DEPTH[self.trial.system.noise.heavy]
        log_rate = self.rate.log(n)
        clock = -log_rate if self.form.geometric else np.log(n)
        # The end of the tail: of the last few hundred paths, do fewer survive than the rate allows?
        start = (
            max(1, int(np.argmax(alive <= 16 * LEAST_SURVIVORS)) - 1)
            if alive[-1] <= 16 * LEAST_SURVIVORS
            else 0
        )
        if start and deep and alive[start] >= LEAST_SURVIVORS:
            expected = alive[start] * np.exp(np.minimum(log_rate - log_rate[start], 0))
            end = max([start + 1, *np.flatnonzero((n <= 8 * n[start]) & (expected >= LEAST_SURVIVORS))])
            allowed = min(log_rate[end] - log_rate[start], 0) + settings.margin * (clock[end] - clock[start])
            if np.log(conditional_limit(alive[start], alive[end], settings.supporting_level)) < allowed:
                reason = (f"of the {count(alive[start])} paths that had not hit by n = {count(n[start])}, {count(alive[end])} "
                          f"were left at n = {count(n[end])}, and the rate allows {count(expected[end])}")  # fmt: skip
                fall = np.log(max(alive[end], 0.5) / alive[start])
                width = settings.z_support * np.sqrt(1 / max(alive[end], 0.5))
                slope = (
                    Exponent(
                        *(float(v / np.log(n[end] / n[start])) for v in (fall, fall - width, fall + width))
                    )
                    if alive[end] >= 20
                    else None
                )
                return Verdict.SUPPORTED, reason, (int(n[start]), int(n[end])), slope
        return (yield from self._by_trend(found, log_rate, clock, deep))

    def _by_trend(
        self, found: _Survival, log_rate: Array, clock: Array, deep: bool
    ) -> Work[tuple[Verdict, str, tuple[int, int], Exponent | None]]:
        n, alive, settings = found.n, found.alive, self.settings
        last = n[alive >= (max(LEAST_SURVIVORS, found.paths**0.5) if self.trial.noisy else 1)][-1]
        factor = min(8, np.sqrt(last / 4))
        at = np.searchsorted(n, last / factor ** np.arange(2, -1, -1))
        if factor < 2 or not np.all(np.diff(clock[at]) > 0):
            return (
                Verdict.INCONCLUSIVE,
                "too few paths survive to show the tail; raise --budget",
                (1, int(n[-1])),
                None,
            )
        span = (int(n[at[0]]), int(last))
        own = survival_trend(alive[at], found.paths, np.zeros(3), np.log(n[at]), settings.margin).slope
        slope = Exponent(own.value, own.low(settings.z_support), own.high(settings.z_support))
        trend = survival_trend(alive[at], found.paths, log_rate[at], clock[at], settings.margin)
        measured = f"the share of paths that have not hit goes as n^{own.value:.2f}"
        if trend.rises(settings.margin, z_for(settings.refuting_level())):
            if obstacle := (yield from self._obstacle(n[at[1]])):
                return Verdict.INCONCLUSIVE, f"{measured} so far, but {obstacle}", span, slope
            return (
                Verdict.REFUTED,
                f"{measured}, and so falls more slowly than {self.claim.rate}",
                span,
                slope,
            )
        if (
            deep
            and alive[at[1]] <= found.paths / 2
            and trend.ends_bounded(settings.margin, settings.z_support)
        ):
            return Verdict.SUPPORTED, f"{measured}, which agrees with O({self.claim.rate})", span, slope
        return (
            Verdict.INCONCLUSIVE,
            f"{measured}, too near the rate for this many paths; raise --budget",
            span,
            slope,
        )

    def _obstacle(self, middle: int) -> Work[str | None]:
        """Why a slow tail may yet turn into a fast one."""
        system = self.trial.system
        if self.settling is None:
            self.settling = yield from settle(self.trial, self.trial.run(self.watch), self.rate)
        if self.trial.noisy and not self.form.geometric and not system.steps_vanish:
            return "under steps that do not shrink, a tail can turn geometric at any time"
        if (
            self.settling.obstacle is None
            and not self.settling.collapsed
            and middle < self.settling.steps / 128
        ):
            return "the run has not settled there; raise --budget"
        return self.settling.obstacle

    def _result(
        self, found: _Survival, verdict: Verdict, reason: str, span: tuple[int, int], slope: Exponent | None
    ) -> Result:
        share, anchor = found.alive / found.paths, np.searchsorted(found.n, span[0])
        log_rate = self.rate.log(found.n)
        with np.errstate(all="ignore"):
            predicted = share[anchor] * np.exp(log_rate - log_rate[anchor])
        return Result(
            verdict=verdict,
            reason=reason,
            exponent=slope,
            predicted_exponent=None if self.form.geometric else self.form.power + 0.0,
            n_range=span,
            curve=Curve.of(
                found.n,
                share,
                *share_limits(found.alive, found.paths, 0.025),
                np.where(predicted <= 1, predicted, np.nan),
            ),
            engine=self.trial.engine.name,
            paths=found.paths,
            steps=int(found.n[-1]),
            overflowed=found.overflowed,
        )
