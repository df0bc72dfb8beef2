"""Almost sure convergence: m -> 0 a.s.

Under light-tailed noise, a mean that falls as a power of n takes almost every path with it, by the
Borel–Cantelli lemma, so a far run decides. Otherwise means and quantiles can converge while every path keeps
jumping, so this counts excursions: the octaves in which a path exceeds a level.

The claim is refuted when, at some level, neither the frequency nor the size of the excursions falls. It is
supported when they thin out or shrink at every upper level, and a typical path's mean keeps falling.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.running import has_mean, is_plain, reconciled, terms_of
from ratecheck.diagnostics.checklist import Checklist, real_run_checklist
from ratecheck.diagnostics.collapse import VACUOUS
from ratecheck.diagnostics.conditions import Part
from ratecheck.diagnostics.ending import ending
from ratecheck.diagnostics.fates import search_fates
from ratecheck.diagnostics.large_jumps import Jumps, large_jumps
from ratecheck.diagnostics.overflow import overflow
from ratecheck.engines.lowering import Tally
from ratecheck.ensemble.looks import Finding, More, look, undecided
from ratecheck.ensemble.runs import Run, Work
from ratecheck.ensemble.settling import Settling, settle
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.ensemble.windows import exponent
from ratecheck.expr.graph import STEP, apply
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

    @property
    def limited_by(self) -> tuple[str, int]:
        return "n^-0.2", 1

    def judge(self, trial: Trial) -> Work[Result]:
        result = (yield from self.by_the_mean(trial)) or (yield from self._by_excursions(trial))
        if result.verdict is Verdict.SUPPORTED and has_mean(trial):
            return reconciled(result, (yield from self.judge(terms_of(trial))), decisive=False)
        if result.verdict is Verdict.INCONCLUSIVE and is_plain(trial):  # both go to 0 if their terms do
            found = yield from self.judge(terms_of(trial))
            return reconciled(result, found, decisive=found.verdict is Verdict.SUPPORTED)
        return result

    def by_the_mean(self, trial: Trial, share: float = 1 / 2) -> Work[Result | None]:
        system, noise = trial.system, trial.system.noise
        light = noise.light
        fades = light or large_jumps(system, dict(system.first), trial.metric) is Jumps.FADE
        if not fades and (noise.heavy or not noise.tail):
            return None
        if system.running:
            return None
        sized = Trial(system, f"abs({trial.name})", trial.settings, expectation=False)
        sized.ledger = trial.ledger
        found = yield from ending(sized, functools.partial(_find_in_parts, trial), share)
        if not found or (found.finding.verdict is Verdict.INCONCLUSIVE and not (light and trial.noisy)):
            return None
        if found.finding.verdict is Verdict.SUPPORTED and not fades:
            return None
        told = found.told(f"the mean of {trial.name}")
        endings = {
            Verdict.SUPPORTED: ", and large deviations from it are too rare to go on",
            Verdict.REFUTED: ", so it does not tend to 0",
            Verdict.INCONCLUSIVE: f", but {found.finding.reason}",
        }
        return found.result(told + endings[found.finding.verdict])

    def _by_excursions(self, trial: Trial) -> Work[Result]:
        size = abs(trial.metric)
        peak, total = Tally(0, lambda top: apply(Op.MAX, size, top)), Tally(0, lambda total: total + size)
        run = trial.run({"max": peak, "sum": total}, traced=True)
        settling = yield from settle(trial, run)
        fate, checklist = (yield from search_fates(trial)), Checklist({})

        def find() -> Finding:
            nonlocal checklist
            if run.overflowed:
                return overflow(trial, run, Verdict.REFUTED)
            checklist = real_run_checklist(trial, run, settling, fate)
            return _find(trial, run, settling, checklist)

        finding = yield from look(trial, run, settling.first_look(trial), find)
        seen = None if settling.collapsed else exponent(run, trial.settings)
        since = max(1, run.steps // 512)
        shares = _share_curves(trial, run)
        details: dict[str, Any] = {"exponent": seen, "closeness": finding.closeness, "others": shares}
        return run.result(finding.verdict, finding.reason, since, conditions=checklist.report(), **details)


def _find_in_parts(trial: Trial, parts: list[Part], checklist: Checklist, run: Run) -> Finding:
    settings, least = trial.settings, trial.settings.margin / 2
    z, step = z_for(settings.refuting_level()), trial.system.step_form
    barely = bool(step and step.vanishes and step.power > -2 * settings.margin)

    def stays(part: Part) -> bool:
        level = part.logs[0] >= 0 and not barely and part.trend.slope.value > -least / 3
        return part.trend.rises(least, z) or (level and part.trend.rises(-least, z))

    if not checklist.doubt(about_falling_slowly=True) and any(map(stays, parts)):
        return Finding(Verdict.REFUTED, "")
    if doubt := checklist.doubt():
        return doubt
    open_ = [part for part in parts if not (-part.trend).rises(least, settings.z_support)]
    if not open_:
        return Finding(Verdict.SUPPORTED, "")
    more = More.STEPS if open_[0].trend.bends(settings.margin) or not run.sampled else More.PATHS
    hopeless = open_[0].cause or barely or open_[0].logs[0] < 0
    return undecided(
        "it falls too slowly to tell its limit from a small constant", None if hopeless else more
    )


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


def _find(trial: Trial, run: Run, settling: Settling, checklist: Checklist) -> Finding:
    if settling.obstacle:
        return undecided(settling.obstacle)
    for part in checklist.parts:
        if part.trend.slope.low(3) >= 0:
            return Finding(Verdict.REFUTED, f"{trial.name} does not tend to 0, because of {part.cause}")
    if run["max"].max() <= settling.floor:
        return VACUOUS
    law = large_jumps(trial.system, {name: value[0] for name, value in settling.state.items()}, trial.metric)
    if settling.collapsed and run["max"][-1].max() <= settling.floor and law is not Jumps.PERSIST:
        return Finding(
            Verdict.SUPPORTED, f"{trial.name} is 0, up to rounding, on every path by n = {count(run.steps)}"
        )
    if run.steps < SHORTEST:
        return undecided("some paths are still moving", More.STEPS)
    if doubt := checklist.doubt(about_falling_slowly=True):
        return doubt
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
            if law is Jumps.LINGER:
                return undecided(
                    "excursions are not seen to thin out, but the noise law says that they do, very slowly"
                )
            falls = (
                _root_trend(means.mean(1) ** 0.25, trial.settings.margin).slope.high(3)
                < -trial.settings.margin
            )
            if law is Jumps.FADE and falls and trial.metric.varies & STEP:
                return undecided("excursions are not seen to thin out, but a typical path's mean falls")
            return Finding(Verdict.REFUTED, f"excursions do not thin out: {_shares(trial, level)}")
    if law is Jumps.PERSIST:
        return undecided(
            "the noise law gives jumps that never fade, but too small or rare to see here", More.PATHS
        )
    return checklist.doubt() or _support(trial, run, peaks, means.mean(1), levels)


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
