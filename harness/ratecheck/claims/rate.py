"""Rates: E[m] = O(r), Omega(r) or Theta(r)."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.control_variate import Controlled
from ratecheck.claims.running import has_mean, is_plain, reconciled, terms_of
from ratecheck.diagnostics.collapse import Collapse, fine_run
from ratecheck.diagnostics.doubts import FEW_PATHS, SPARSE, few_carry, may_flatten, may_steepen
from ratecheck.diagnostics.infinite_mean import infinite_mean
from ratecheck.diagnostics.overflow import overflow
from ratecheck.diagnostics.settling import Settling, settle
from ratecheck.ensemble.looks import Finding, More, look, undecided
from ratecheck.ensemble.runs import Run, Simulation, Work, grid
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import Windows, exponent, filled, last_edges
from ratecheck.errors import InputError
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.formula import reading
from ratecheck.expr.sequences import Sequence
from ratecheck.model.inputs.span import Span
from ratecheck.results.result import Result, Verdict
from ratecheck.stats.limits import z_for
from ratecheck.stats.tails import with_fitted_tails
from ratecheck.stats.trend import Trend

VACUOUS = undecided("the check is vacuous: the metric is 0 from the start; start away from the minimiser")
LOG_FACTOR = (
    "the curve and the rate part slowly, as by a log factor, which is at the edge of what a run can tell"
)
ROUGH = 1e-3
SLOWER, FASTER = "more slowly", "faster"


@dataclass(frozen=True)
class Rate(AboutRuns):
    order: str  # "O", "Omega" or "Theta"
    rate: str
    kind = "rate"

    def judge(self, trial: Trial, run: Run | None = None, share: float = 1) -> Work[Result]:
        """On this fresh run, if one is given, and within this share of the budget."""
        if (
            self.order == "Theta" and trial.landmarks.restarting
        ):  # the peaks and the troughs have rates of their own
            upper = yield from dataclasses.replace(self, order="O").judge(trial, share=share / 2)
            if upper.verdict is Verdict.REFUTED:
                return upper
            lower = yield from dataclasses.replace(self, order="Omega").judge(trial, share=share)
            return dataclasses.replace(upper if lower.verdict is Verdict.SUPPORTED else lower, order="Theta")
        judge = _Judge(self, trial)
        if not trial.system.running:
            return (yield from judge.judge(run, share))
        own = yield from judge.judge(run, share / (8 if has_mean(trial) else 2))
        if not has_mean(trial):  # best(m) is never above m
            if not (is_plain(trial) and self.order == "O" and own.verdict is Verdict.INCONCLUSIVE):
                return own
            found = yield from self.judge(terms_of(trial), share=share)
            return reconciled(own, found, found.verdict is Verdict.SUPPORTED)
        if judge.form.power > -1:
            return reconciled(own, (yield from self.judge(terms_of(trial), share=share)), is_plain(trial))
        if own.verdict is not Verdict.SUPPORTED or self.order == "Omega":
            return own
        # No mean falls faster than 1/n, and for that its terms must.
        found = yield from dataclasses.replace(self, order="O").judge(terms_of(trial), share=share)
        return reconciled(own, found, is_plain(trial))


def read_rate(trial: Trial, text: str) -> Sequence:
    with reading("rate", text):
        rate = trial.system.sequence(text)
        n = 2.0 ** np.arange(3, 17)
        for i in np.flatnonzero(~np.isfinite(rate.log(n)))[-1:]:
            raise InputError(f"a rate must be positive from n = 8 on, and this one is not at n = {n[i]:.0f}")
    return rate


class _Judge:
    run: Run
    settling: Settling

    def __init__(self, claim: Rate, trial: Trial) -> None:
        self.claim, self.trial, self.margin = claim, trial, trial.settings.margin
        if isinstance(trial.system.span.at, tuple):
            raise InputError('a rate speaks of endless n, so at must be a formula in k, such as "2^k"')
        self.variable = trial.system.variable
        self.rate = read_rate(trial, claim.rate)
        self.form = Asymptote.of(self.rate)
        # The ways in which the curve could fall that would refute the claim.
        self.ways = {"O": [SLOWER], "Omega": [FASTER], "Theta": [SLOWER, FASTER]}[claim.order]
        self.windows: Windows | None = None
        self.refuted_as = SLOWER
        self.if_infinite = Verdict.REFUTED if SLOWER in self.ways else Verdict.SUPPORTED

    def judge(self, run: Run | None, share: float) -> Work[Result]:
        trial = self.trial
        if infinite := (yield from infinite_mean(trial, self.if_infinite)):
            return infinite
        self.run = run or self._new_run()
        self.settling = settling = yield from settle(trial, self.run, self.rate)
        if settling.collapsed:
            self.run = yield from fine_run(trial, settling)
        elif (
            trial.linear
            and trial.settings.engine == "auto"
            and not trial.landmarks.restarting
            and self._oscillates()
        ):
            trial.linear = None  # a simulation averages over every step
            return (yield from self.judge(None, share))
        elif isinstance(self.run, Simulation) and settling.destination and not self.form.geometric:
            self.run = Controlled.if_possible(trial, self.run, settling.destination)
        paths, steps = settling.first_look(trial)
        size = paths, min(steps, int(self.run.checkpoints[-1]))
        finding = yield from look(trial, self.run, size, self._find, share, fixed_length=settling.collapsed)
        return self._result(self._cross_checked(finding))

    def _oscillates(self) -> bool:
        return (
            not self.run.overflowed
            and filled(self.run, last_edges(self.run))
            and Windows.last(self.run).roughness.max() > ROUGH
        )

    def _new_run(self) -> Run:
        trial = self.trial
        horizon = min(trial.horizon, 4 * self.rate.reach if trial.linear else np.inf)
        if (marks := trial.landmarks).restarting:
            return trial.run({}, np.union1d(grid(marks.until, 4), marks.n[marks.n <= marks.until]))
        return trial.long_run(int(horizon), dense=self.form.geometric)

    def _find(self) -> Finding:
        run, settling, self.windows = self.run, self.settling, None
        if run.overflowed:
            return overflow(
                self.trial, run, self.if_infinite if self.form.power < np.inf else Verdict.INCONCLUSIVE
            )
        if run.values[-1].mean() < -max(settling.floor, 1e-9):
            raise InputError(f"a rate needs a metric that is not negative, and {self.trial.name} is")
        if settling.collapsed:
            return self._find_in_fall(Collapse(run, settling.floor))
        if self.trial.landmarks.restarting:
            run.span = self._extremes()
        edges = run.steps // 4 * np.arange(1, 5) if self.form.geometric else last_edges(run)
        if run.steps < 512 or not filled(run, edges):
            return undecided(settling.obstacle) if settling.obstacle else SPARSE
        self.windows = windows = Windows.between(run, edges, self.rate)
        if settling.obstacle:
            return undecided(settling.obstacle)
        if isinstance(run, Simulation) and run.values[-1].mean() < run.floor():
            return undecided(
                f"the metric is at its rounding floor by {self.trial.at(run.steps)}; put the minimiser at 0"
            )
        heavy = self.trial.system.noise.tail and not run.quantile
        if heavy and (fitted := with_fitted_tails(windows.ratios)) is not None:
            windows = dataclasses.replace(windows, ratios=fitted)
        elif few_carry(run, windows.ratios):
            return FEW_PATHS
        flattens = may_flatten(self.trial, run, windows, settling, self.form)
        return self._find_in(
            run.steadied(windows, self.rate) if isinstance(run, Controlled) else windows, flattens
        )

    def _extremes(self) -> Span:
        """The checkpoint in each octave that is worst for the claim. An average would hide brief peaks."""
        n, sign = self.run.n, 1 if SLOWER in self.ways else -1
        excess = np.nan_to_num(sign * (np.log(self.run.values.mean(1)) - self.rate.log(n)), nan=-np.inf)
        octaves = np.ceil(np.log2(n) - 1e-9)
        return Span(
            at=tuple(int(n[octaves == k][np.argmax(excess[octaves == k])]) for k in np.unique(octaves))
        )

    def _find_in_fall(self, fall: Collapse) -> Finding:
        if not fall.end:
            return VACUOUS
        if self.settling.obstacle:
            return undecided(self.settling.obstacle)
        if n := fall.vanishes_at():
            verdict = Verdict.REFUTED if FASTER in self.ways else Verdict.SUPPORTED
            return Finding(verdict, f"{self.trial.label} is 0 from {self.trial.at(n)} on")
        if (edges := fall.edges()) is None or not filled(self.run, edges):
            too_soon = undecided("the metric reaches its rounding floor too soon; put the minimiser at 0")
            return undecided(FEW_PATHS.reason) if fall.wild else too_soon
        self.windows = Windows.between(self.run, edges, self.rate)
        return self._find_in(self.windows, None)

    def _trends(self, windows: Windows) -> dict[str, Trend]:
        """For each way of refuting the claim, the trend that then rises."""
        trend = windows.trend(self.margin, self.form.geometric)
        return {way: trend if way == SLOWER else -trend for way in self.ways}

    def _find_in(self, windows: Windows, flattens: Finding | None) -> Finding:
        """A decided finding has no reason yet: `_result` makes its sentence."""
        margin, settings, trends = self.margin, self.trial.settings, self._trends(windows)
        z, support = z_for(settings.refuting_level(len(trends))), settings.z_support
        for way, trend in trends.items():
            if trend.rises(margin, z) and not (flattens and way == FASTER):
                self.refuted_as = way
                return Finding(Verdict.REFUTED, "")
        if doubt := flattens or (FASTER in trends and may_steepen(self.trial, self.settling, self.form)):
            slower = trends.get(SLOWER)  # more paths may still refute it, which needs no longer run
            near = slower and self.run.sampled and min(slower.slope.value, slower.limit.value) > 2 * margin
            return undecided(doubt.reason, More.PATHS if near else doubt.more)
        creeping = not self.form.geometric and any(trend.creeps(margin, support) for trend in trends.values())
        if all(trend.stays_bounded(margin, support, self.settling.collapsed) for trend in trends.values()):
            return undecided(LOG_FACTOR, More.STEPS) if creeping else Finding(Verdict.SUPPORTED, "")
        # A bend is left behind by more steps. More paths are tried first, once, if they are likely to do.
        patience = 8 if self.run.paths <= self.trial.first_paths else 0
        changing = any(t.bends(margin) and t.shortfall(margin, z) > patience for t in trends.values())
        more = More.STEPS if changing or not self.run.sampled else More.PATHS
        if creeping and max(trend.slope.value for trend in trends.values()) * np.log(self.run.steps) < 2:
            return undecided(LOG_FACTOR, more)
        if windows.roughness.max() > ROUGH:
            return undecided(
                "the curve oscillates between checkpoints; the cpu engine averages every step", more
            )
        if more is More.STEPS:
            return undecided(f"the curve's slope is still changing at {self.trial.at(windows.until)}", more)
        return undecided("the slope is too near the margin for this many paths", more)

    def _cross_checked(self, finding: Finding) -> Finding:
        """Withhold a verdict if the problem, linearised at its minimum, ends the other way."""
        destination, margin = self.settling.destination, self.margin
        if finding.verdict is Verdict.INCONCLUSIVE or not self.windows or self.form.geometric:
            return finding
        if not (destination and destination.quadratic and (line := destination.linearised(self.rate.reach))):
            return finding
        trends = self._trends(Windows.last(line, self.rate))
        if finding.verdict is Verdict.SUPPORTED:
            objects = any(trend.rises(margin, 4) or trend.creeps(margin, 4) for trend in trends.values())
        else:
            objects = trends[self.refuted_as].ends_bounded(margin / 2, 4)
        if not objects:
            return finding
        seen = exponent(line, self.trial.settings)
        ends = (
            f"as {self.variable}^{seen.estimate:.2f}"
            if seen and seen.estimate > -10
            else "faster than any power"
        )
        return undecided(
            f"this run alone says {finding.verdict}, but linearised at its minimum "
            f"the problem goes {ends} by {self.trial.at(line.steps)}"
        )

    def _result(self, finding: Finding) -> Result:
        run, windows, reason = self.run, self.windows, finding.reason
        if windows is None:
            return run.result(finding.verdict, reason, 1)
        seen = None if self.settling.collapsed else exponent(run, self.trial.settings)
        if seen and seen.estimate > -10:
            measured = f"{self.trial.label} goes as {self.variable}^{seen.estimate:.2f}"
        else:
            ends = run.values[
                np.searchsorted(run.n, [windows.since, windows.until]).clip(0, len(run.n) - 1)
            ].mean(1)
            fall = np.diff(np.log(np.maximum(ends, 1e-300)))[0] / (windows.until - windows.since)
            measured = f"{self.trial.label} changes by a factor of {np.exp(fall):.5g} a step"
        if self.trial.landmarks.restarting and not self.settling.collapsed:
            measured = f"at its {'peaks' if SLOWER in self.ways else 'troughs'}, {measured}"
        if finding.verdict is Verdict.SUPPORTED:
            reason = f"{measured}, which agrees with {self.claim.order}({self.claim.rate})"
        elif finding.verdict is Verdict.REFUTED:
            reason = f"{measured}, and so falls {self.refuted_as} than {self.claim.rate}"
        predicted = np.exp(self.rate.log(run.n) + np.log(windows.ratios[2].mean()) + windows.shifts[2])
        return run.result(
            finding.verdict,
            reason,
            windows.since,
            predicted,
            n_range=(windows.since, windows.until),
            exponent=seen,
            order=self.claim.order,
            predicted_exponent=None if self.form.geometric else self.form.power,
        )
