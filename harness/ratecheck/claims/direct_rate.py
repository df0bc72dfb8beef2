"""A rate, judged on the real run as far as it goes.

Without sampling error, a ratio whose increments do not shrink is a log factor, and refutes. The exact engine
follows the mean and the variance apart, and under noise that depends on x also paths that start at the
minimiser, since one part can hide another.

An average would hide the brief peaks after restarts. So the schedule is read at every n up to 2^22 (2^17 for
a Python function), and the n around its rises become checkpoints, also for bounds. Where it keeps rising by
half, O is judged on each octave's highest checkpoint, and Omega on its lowest.
"""

import dataclasses

import numpy as np

from ratecheck.claims.rate_test import FASTER, SLOWER, RateTest
from ratecheck.diagnostics import fates
from ratecheck.diagnostics.checklist import Checklist
from ratecheck.diagnostics.collapse import VACUOUS, Collapse, fine_run
from ratecheck.diagnostics.conditions import Evidence, Part, Reading
from ratecheck.diagnostics.forgetting import slowest_slope
from ratecheck.diagnostics.overflow import overflow
from ratecheck.diagnostics.sampling import FEW_PATHS
from ratecheck.ensemble.looks import Finding, More, look, undecided
from ratecheck.ensemble.runs import Recursion, Run, Simulation, Work, grid
from ratecheck.ensemble.settling import Settling, settle
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import SPARSE, Windows, exponent, filled, interval, last_edges
from ratecheck.errors import InputError
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.model.inputs.span import Span
from ratecheck.results.result import Result, Verdict
from ratecheck.stats.factors import geometric_excess, log_power
from ratecheck.stats.tails import with_fitted_tails

ROUGH = 1e-3
ABRUPT = 10  # a slope this much steeper than the claimed one, into a resting point that attracts, is no power


class DirectRate:
    run: Run
    settling: Settling
    known: dict[str, Reading]

    def __init__(self, trial: Trial, test: RateTest) -> None:
        self.trial, self.test, self.rate, self.form = trial, test, test.rate, test.form
        self.windows: Windows | None = None
        self.checklist = Checklist({})
        self.is_unsettled = False  # it is inconclusive, and a run that reaches further might not be
        self._slowest: Part | None = None  # a part that the curve does not show yet

    def judge(self, run: Run | None, share: float) -> Work[Finding]:
        trial = self.trial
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
        self.known = {fates.NAME: (yield from fates.search_fates(trial))}
        paths, steps = settling.first_look(trial)
        size = paths, min(steps, int(self.run.checkpoints[-1]))
        finding = yield from look(trial, self.run, size, self._find, share, fixed_length=settling.collapsed)
        self.is_unsettled = finding.verdict is Verdict.INCONCLUSIVE and finding is not VACUOUS
        return finding

    def _oscillates(self) -> bool:
        run = self.run
        return (
            not run.overflowed and filled(run, last_edges(run)) and Windows.last(run).roughness.max() > ROUGH
        )

    def _new_run(self) -> Run:
        trial = self.trial
        horizon = min(trial.horizon, 4 * self.rate.reach if trial.linear else np.inf)
        if (marks := trial.landmarks).restarting:
            return trial.run(
                {}, np.union1d(grid(marks.until, 4), marks.n[marks.n <= marks.until]), traced=True
            )
        return trial.long_run(int(horizon), dense=self.form.geometric)

    def _find(self) -> Finding:
        run, settling, trial, self.windows = self.run, self.settling, self.trial, None
        if run.overflowed:
            return overflow(
                trial, run, self.test.if_infinite if self.form.power < np.inf else Verdict.INCONCLUSIVE
            )
        if run.values[-1].mean() < -max(settling.floor, 1e-9):
            raise InputError(f"a rate needs a metric that is not negative, and {trial.name} is")
        if settling.collapsed:
            return self._find_in_collapse(Collapse(run, settling.floor))
        if trial.landmarks.restarting:
            run.span = self._extremes()
        edges = run.steps // 4 * np.arange(1, 5) if self.form.geometric else last_edges(run)
        if run.steps < 512 or not filled(run, edges) or not filled(run, last_edges(run)):
            return undecided(settling.obstacle) if settling.obstacle else SPARSE
        self.windows = windows = Windows.between(run, edges, self.rate)
        if isinstance(run, Simulation) and run.values[-1].mean() < run.floor():
            return undecided(
                f"the metric is at its rounding floor by {trial.at(run.steps)}; put the minimiser at 0"
            )
        evidence = Evidence(trial, run, settling, self.rate, self.known)
        self.checklist = Checklist.of(evidence)
        if (
            trial.system.noise.tail
            and not run.quantile
            and (fitted := with_fitted_tails(windows.ratios)) is not None
        ):
            windows = dataclasses.replace(windows, ratios=fitted)
        finding = self.test.of_excess([self._excess("", windows), *self._hidden_parts()], self.checklist, run)
        if (
            finding.verdict is Verdict.INCONCLUSIVE
            and windows.roughness.max() > ROUGH
            and not self.checklist.doubt()
        ):
            return undecided(
                "the curve oscillates between checkpoints; the cpu engine averages every step", finding.more
            )
        if finding.verdict is not Verdict.SUPPORTED:
            return finding
        doubts = {SLOWER: may_flatten, FASTER: may_steepen}
        return next(filter(None, (doubts[way](evidence, self.form) for way in self.test.ways)), finding)

    def _excess(self, cause: str, windows: Windows) -> Part:
        """The curve over the rate. Without sampling error, a log factor between them can be told."""
        trend = windows.trend(self.test.margin, self.form.geometric)
        if self.run.sampled or self.form.geometric or windows.roughness.max() > ROUGH:
            return Part(cause, trend)
        logged = any(form.logs for form in (self.form, *map(Asymptote.of, self.trial.columns)))
        logs = log_power(np.log(windows.ratios[:, 0]) + windows.shifts, windows.log_n, fractions=logged)
        return Part(cause, trend.less(trend.slope.value), (logs, logs)) if logs else Part(cause, trend)

    def _hidden_parts(self) -> list[Part]:
        """Those that the conditions have found, over the rate."""
        if self.form.geometric:
            return [Part.of(part.cause, np.inf) for part in self.checklist.parts if not part.of_output]
        parts = [
            self._excess(part.cause, Windows.last(self.run, self.rate, part.of_output))
            if part.of_output
            else Part(part.cause, part.trend.less(self.form.power), (-self.form.logs, -self.form.logs))
            for part in self.checklist.parts
        ]
        own = Windows.last(self.run).trend(self.test.margin).slope.value
        slower = [
            part for part in self.checklist.parts if part.trend.slope.value > own + self.test.margin / 2
        ]
        self._slowest = max(slower, key=lambda part: part.trend.slope.value, default=None)
        return parts

    def _extremes(self) -> Span:
        """The checkpoint in each octave that is worst for the claim. An average would hide brief peaks."""
        n, sign = self.run.n, 1 if SLOWER in self.test.ways else -1
        excess = np.nan_to_num(sign * (np.log(self.run.values.mean(1)) - self.rate.log(n)), nan=-np.inf)
        octaves = np.ceil(np.log2(n) - 1e-9)
        return Span(
            at=tuple(int(n[octaves == k][np.argmax(excess[octaves == k])]) for k in np.unique(octaves))
        )

    def _find_in_collapse(self, collapse: Collapse) -> Finding:
        run, test = self.run, self.test
        if not collapse.end:
            return VACUOUS
        if self.settling.obstacle:
            return undecided(self.settling.obstacle)
        self.checklist = Checklist.at_rest(self.known)
        if parts := self.checklist.parts:
            self._slowest = parts[0]
            return test.of_parts(parts, self.checklist, run)
        if n := collapse.vanishes_at():
            verdict = Verdict.REFUTED if FASTER in test.ways else Verdict.SUPPORTED
            return Finding(verdict, f"{self.trial.label} is 0 from {self.trial.at(n)} on")
        if (edges := collapse.edges()) is None or not filled(run, edges):
            if not self.form.geometric and collapse.last_slope() < self.form.power - ABRUPT:
                verdict = Verdict.REFUTED if FASTER in test.ways else Verdict.SUPPORTED
                return Finding(
                    verdict, f"{self.trial.label} plunges to its rounding floor, faster than any power"
                )
            too_soon = undecided("the metric reaches its rounding floor too soon; put the minimiser at 0")
            return undecided(FEW_PATHS.reason) if collapse.wild else too_soon
        self.windows = Windows.between(run, edges, self.rate)
        own = Part("", self.windows.trend(test.margin, self.form.geometric))
        finding = test.of_excess([own], self.checklist, run, plunges=True)
        exact = isinstance(run, Recursion) or not run.sampled
        return (exact and self.form.geometric and self._finer(edges, own)) or finding

    def _finer(self, edges: np.ndarray, own: Part) -> Finding | None:
        """Without sampling error, a small error shows, and so does a power of n before a geometric rate."""
        run, test = self.run, self.test
        inside = run.span.named(run.n) & (run.n >= edges[0]) & (run.n <= edges[3])
        n, log_rate = run.n[inside], self.rate.log(run.n[inside])
        found = geometric_excess(n, np.log(run.values[inside, 0]) - log_rate, log_rate, test.margin / 10)
        if not found or abs(own.trend.slope.value) > 4 * test.margin:
            return None
        sign, by_power = found
        if (way := SLOWER if sign > 0 else FASTER) in test.ways and sign:
            test.refuted_as, test.by = way, ", by a power of n" if by_power else ""
            return Finding(Verdict.REFUTED, "")
        return Finding(Verdict.SUPPORTED, "")

    def measured(self) -> str:
        """What the curve does, for a sentence."""
        run, windows, label, n = self.run, self.windows, self.trial.label, self.trial.system.variable
        if (part := self._slowest) and not self.checklist.doubt(about_falling_slowly=True):
            slope = part.trend.slope.value
            how = "is infinite" if slope == np.inf else f"ends as {n}^{slope:.2f}"
            return f"{label} {how}, because of {part.cause}"
        assert windows
        seen = None if self.settling.collapsed else exponent(run, self.trial.settings)
        if seen and seen.estimate > -10:
            measured = f"{label} goes as {n}^{seen.estimate:.2f}"
        else:
            ends = run.values[
                np.searchsorted(run.n, [windows.since, windows.until]).clip(0, len(run.n) - 1)
            ].mean(1)
            fall = np.diff(np.log(np.maximum(ends, 1e-300)))[0] / (windows.until - windows.since)
            measured = f"{label} changes by a factor of {np.exp(fall):.5g} a step"
        if self.trial.landmarks.restarting and not self.settling.collapsed:
            return f"at its {'peaks' if SLOWER in self.test.ways else 'troughs'}, {measured}"
        return measured

    def result(self, finding: Finding) -> Result:
        run, windows, conditions = self.run, self.windows, self.checklist.report()
        if windows is None:
            return run.result(finding.verdict, finding.reason, 1, conditions=conditions)
        seen = None if self.settling.collapsed else exponent(run, self.trial.settings)
        if self._slowest and np.isfinite(self._slowest.trend.slope.value):
            seen = interval(self._slowest.trend, self.trial.settings)
        predicted = np.exp(self.rate.log(run.n) + np.log(windows.ratios[2].mean()) + windows.shifts[2])
        return run.result(
            finding.verdict,
            finding.reason,
            windows.since,
            predicted,
            n_range=(windows.since, windows.until),
            exponent=seen,
            predicted_exponent=self.test.power,
            conditions=conditions,
        )


def may_flatten(evidence: Evidence, rate: Asymptote) -> Finding | None:
    """A log factor in the rate can cover for too slow a direction, for as long as a run lasts."""
    if not rate.logs or evidence.trial.linear or not evidence.settling or evidence.settling.slowest is None:
        return None
    allowed = slowest_slope(evidence)
    if rate.power >= allowed - evidence.trial.settings.margin or evidence.solution is None:
        return None
    return undecided(f"its slowest direction falls only as n^{allowed:.2g}, and will take over")


def may_steepen(evidence: Evidence, rate: Asymptote) -> Finding | None:
    """Under steps c/n a curve ends as steep as its slowest direction or its noise allows."""
    trial, step = evidence.trial, evidence.trial.system.step_form
    if (
        not evidence.settling
        or evidence.settling.slowest is None
        or not step
        or step.power != -1
        or rate.power == 0
    ):
        return None
    if not trial.noisy or trial.linear or trial.system.noise.heavy or trial.inner:
        return None
    allowed = slowest_slope(evidence, most=1)
    if rate.power <= allowed + trial.settings.margin:
        return None
    return undecided(f"the curve may yet steepen to n^{allowed:.2g}", More.STEPS)
