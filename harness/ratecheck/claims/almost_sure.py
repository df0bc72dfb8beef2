"""Almost sure convergence: m -> 0 a.s.

Means and quantiles converge even when every path keeps jumping, so this counts excursions: the octaves in
which a path exceeds a level.
"""

from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.rate import VACUOUS
from ratecheck.claims.running import has_mean, reconciled, terms_of
from ratecheck.diagnostics.large_jumps import Kicks, kicks
from ratecheck.diagnostics.overflow import overflow
from ratecheck.diagnostics.settling import Settling, settle
from ratecheck.engines.lowering import Tally
from ratecheck.ensemble.looks import Finding, More, look, undecided
from ratecheck.ensemble.runs import Run, Work
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.ensemble.windows import exponent
from ratecheck.expr.graph import apply
from ratecheck.expr.ops import Array, Op
from ratecheck.results.result import Curve, Result, Verdict, count
from ratecheck.stats.excursions import Excursions, ladder
from ratecheck.stats.limits import share_limits, z_for
from ratecheck.stats.tails import spreads
from ratecheck.stats.trend import Trend

CLOCK = np.log(8) * np.arange(3)


def by_octave(run: Run, name: str, combine: np.ufunc) -> Array:
    """A tally over each of the last nine octaves: (window, octave, path)."""
    starts = np.searchsorted(run.n, run.steps >> np.arange(9, 0, -1), side="right")
    return combine.reduceat(run[name], starts).reshape(3, 3, -1)


@dataclass(frozen=True)
class AlmostSure(AboutRuns):
    kind, pathwise = "almost_sure", True

    def judge(self, trial: Trial) -> Work[Result]:
        size = abs(trial.metric)
        peak, total = Tally(0, lambda top: apply(Op.MAX, size, top)), Tally(0, lambda total: total + size)
        run = trial.run({"max": peak, "sum": total})
        settling = yield from settle(trial, run)
        finding = yield from look(trial, run, settling.first_look(trial), lambda: _find(trial, run, settling))
        seen = None if settling.collapsed else exponent(run, trial.settings)
        since = max(1, run.steps // 512)
        shares = _share_curves(trial, run)
        result = run.result(
            finding.verdict, finding.reason, since, exponent=seen, closeness=finding.closeness, others=shares
        )
        if result.verdict is Verdict.SUPPORTED and has_mean(trial):
            return reconciled(result, (yield from self.judge(terms_of(trial))), decisive=False)
        return result


def _share_curves(trial: Trial, run: Run) -> dict[str, Curve]:
    """For three levels, the share of paths that exceed it in each octave."""
    ends = 2 ** np.arange(1, run.steps.bit_length())
    if not run.sampled or run.overflowed or len(ends) < 3:
        return {}
    peaks = np.maximum.reduceat(run["max"], np.searchsorted(run.n, ends // 2, side="right"))
    curves = {}
    for level in ladder(peaks[-3:, :512])[::2]:
        over = (peaks > level).sum(1)
        name = f"{trial.name} > {level:.2g}"
        curves[name] = Curve.of(ends, over / run.paths, *share_limits(over, run.paths, 0.025))
    return curves


def _find(trial: Trial, run: Run, settling: Settling) -> Finding:
    if run.overflowed:
        return overflow(trial, run, Verdict.REFUTED)
    if settling.obstacle:
        return undecided(settling.obstacle)
    if run["max"].max() <= settling.floor:
        return VACUOUS
    law = kicks(trial.system, {name: value[0] for name, value in settling.state.items()})
    if settling.collapsed and run["max"][-1].max() <= settling.floor and law is not Kicks.PERSIST:
        return Finding(
            Verdict.SUPPORTED, f"{trial.name} is 0, up to rounding, on every path by n = {count(run.steps)}"
        )
    if run.steps < SHORTEST:
        return undecided("some paths are still moving", More.STEPS)
    peaks = np.maximum(by_octave(run, "max", np.maximum), settling.floor)
    # A limit above 0 shows first in the octaves' means, and jumps that go on only in their peaks.
    means = np.maximum(
        by_octave(run, "sum", np.add) / (run.steps >> np.arange(9, 0, -1)).reshape(3, 3, 1), settling.floor
    )
    levels, of_means = (
        [Excursions(series, level, CLOCK, trial.settings.margin) for level in ladder(series[2, :, :512])]
        for series in (peaks, means)
    )
    z = z_for(trial.settings.refuting_level(len(levels + of_means)))
    for level in levels + of_means:
        if level.level > settling.floor and level.persist(z):
            if law is Kicks.LINGER:
                return undecided(
                    "excursions are not seen to thin out, but the noise law says that they do, very slowly"
                )
            return Finding(Verdict.REFUTED, f"excursions do not thin out: {_shares(trial, level)}")
    if law is Kicks.PERSIST:
        return undecided(
            "the noise law gives jumps that never fade, but too small or rare to see here", More.PATHS
        )
    if settling.destination and settling.destination.floor:
        return undecided(settling.destination.floor, More.STEPS)
    return _support(trial, run, peaks, means.mean(1), levels)


def _shares(trial: Trial, level: Excursions) -> str:
    shares = ", ".join(f"{share:.1%}" for share in level.shares)
    return f"the share of octaves in which a path's {trial.name} exceeds {level.level:.3g} goes {shares}"


def _root_trend(roots: Array, margin: float) -> Trend:
    """Of the fourth power of the mean of fourth roots, which heavy tails cannot upset."""
    level = roots.mean(1)
    return Trend.of(4 * np.log(level), 4 * roots / level[:, None], CLOCK, margin)


def _support(trial: Trial, run: Run, peaks: Array, means: Array, levels: list[Excursions]) -> Finding:
    z, margin = trial.settings.z_support, trial.settings.margin
    # Excursions thin out also on the way to a positive limit, so a typical path's mean must keep falling.
    mean, peak = (_root_trend(roots, margin) for roots in (means**0.25, (peaks**0.25).mean(1)))
    falls = [(mean.slope, -margin), (mean.limit, -margin / 2), (peak.slope, -margin)]
    if any(estimate.high(z) > most for estimate, most in falls):
        hopeless = any(estimate.low(2) > most for estimate, most in falls)
        reason = "the paths fall too slowly to tell their limit from a small constant"
        return undecided(reason, More.STEPS if hopeless or mean.bends(margin) else More.PATHS)
    if run.sampled and spreads(*means[1:]) and np.min(np.corrcoef(means[1:] ** 0.25)) > 0.3:
        return undecided("some paths fall more slowly than the rest", More.STEPS)
    upper = [level for level in levels if run.sampled and level.shares[2] < 0.75]
    if not all(level.thin_out(z) or level.shrink(z) for level in upper):
        return undecided("the excursions are too few to show a trend", More.PATHS)
    if not upper:
        return Finding(Verdict.SUPPORTED, f"the peaks of {trial.name} fall as n^{peak.slope.value:.2f}")
    closeness = float(max(level.shares[2] / level.shares[1] for level in upper))
    return Finding(
        Verdict.SUPPORTED,
        f"excursions fade at every level: {_shares(trial, upper[0])}",
        closeness=closeness,
    )
