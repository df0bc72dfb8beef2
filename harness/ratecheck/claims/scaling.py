"""Scaling laws: a rate with `from` and `to` is the log-log slope across that range of n.

A line is fitted to the log of the mean, with errors from the spread between paths, and its slope is held to
the margin.
"""

import numpy as np

from ratecheck.claims.rate_test import FASTER, SLOWER, RateTest
from ratecheck.diagnostics.overflow import overflow
from ratecheck.diagnostics.sampling import FEW_PATHS, few_carry
from ratecheck.ensemble.looks import Finding, More, look, undecided
from ratecheck.ensemble.runs import Work, grid
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.expr.ops import Array
from ratecheck.results.result import Exponent, Result, Verdict, count
from ratecheck.stats.limits import Estimate


def across_range(trial: Trial, test: RateTest, said: str, share: float = 1) -> Work[Result]:
    """`said` is the claimed order, for a sentence."""
    span, exponent, claimed, predicted = trial.system.span, None, None, None
    assert span.last
    if span.last > trial.horizon:
        raise InputError(f"this run can reach n = {count(trial.horizon)}; lower to or at, or raise --budget")
    run = trial.run({}, np.union1d(grid(span.last, 4 if trial.system.horizon else 16), [span.first]))
    if span.includes(run.checkpoints).sum() < 2:
        raise InputError("a slope needs two values of n or more; widen from, to or at")

    def find() -> Finding:
        nonlocal exponent, claimed, predicted
        inside, (mean, error) = span.includes(run.n), run.mean_and_error()
        if run.overflowed:
            return overflow(trial, run, Verdict.INCONCLUSIVE)
        if not np.all((mean > run.floor())[inside]):
            return undecided(f"{trial.label} is not above its rounding floor throughout; lower to")
        if run.sampled and few_carry(run, run.values[inside]):
            return FEW_PATHS
        weights, log_rate = _slope_weights(np.log(run.n[inside]), span.at is None), test.rate.log(run.n)
        slope = Estimate.of(
            float(weights @ np.log(mean[inside])), (weights / mean[inside]) @ run.values[inside]
        )
        slope = slope if run.sampled else Estimate(slope.value, float(abs(weights) @ (error / mean)[inside]))
        claimed, width = float(weights @ log_rate[inside]), test.support * slope.error
        exponent = Exponent(slope.value, slope.value - width, slope.value + width)
        offset = np.mean((np.log(mean) - log_rate)[inside])
        predicted = np.where(inside, np.exp(log_rate + offset), np.nan)
        margin = test.margin * (abs(claimed) if test.form.geometric else 1)
        excess = {way: (1 if way == SLOWER else -1) * (slope.value - claimed) for way in test.ways}
        told = f"from {trial.at(span.first)} to {count(run.steps)}, {trial.label} has the slope"
        told += f" {slope.value:.3f}"
        if max(excess.values()) - test.z * slope.error > margin:
            way = SLOWER if slope.value > claimed else FASTER
            return Finding(
                Verdict.REFUTED, f"{told}, and so falls {way} than {said}, which has {claimed:.3f}"
            )
        if max(excess.values()) + width < margin:
            return Finding(Verdict.SUPPORTED, f"{told}, which agrees with {said}")
        return undecided(f"{told}, too near the margin for this many paths", More.PATHS)

    finding = yield from look(trial, run, (trial.first_paths, span.last), find, share, fixed_length=True)
    return run.result(
        finding.verdict, finding.reason, span.first, predicted, exponent=exponent, predicted_exponent=claimed
    )


def _slope_weights(log_n: Array, continuous: bool) -> Array:
    """Of the least-squares line. Over a whole range, each checkpoint stands for the part around it."""
    edges = np.r_[log_n[0], (log_n[1:] + log_n[:-1]) / 2, log_n[-1]]
    widths = np.diff(edges) if continuous else np.ones(len(log_n))
    centred = log_n - np.average(log_n, weights=widths)
    return widths * centred / (widths @ centred**2)
