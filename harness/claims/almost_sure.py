"""Almost sure convergence: m -> 0 a.s.

Means and quantiles converge even when every path keeps jumping, so this counts excursions: the octaves in
which a path exceeds a level.
"""

from dataclasses import dataclass

import numpy as np

from harness.claims.kicks import Kicks, kicks
from harness.claims.overflow import overflow_result
from harness.claims.rate import VACUOUS
from harness.claims.result import Result, Verdict, count
from harness.claims.runs import Run, Work
from harness.claims.settings import LOOKS, Settings
from harness.claims.settling import Settling, settle
from harness.claims.trial import Trial
from harness.claims.windows import exponent
from harness.engines.lowering import Tally
from harness.model.graph import apply
from harness.model.operations import Array
from harness.stats.excursions import Excursions, ladder
from harness.stats.limits import z_for
from harness.stats.tails import spreads
from harness.stats.trend import Trend

CLOCK = np.log(8) * np.arange(3)


def by_octave(run: Run, name: str, combine: np.ufunc) -> Array:
    """A tally over each of the last nine octaves: (window, octave, path)."""
    starts = np.searchsorted(run.n, run.steps >> np.arange(9, 0, -1), side="right")
    return combine.reduceat(run[name], starts).reshape(3, 3, -1)


@dataclass(frozen=True)
class AlmostSure:
    metric: str
    expectation = False

    def judge(self, trial: Trial) -> Work[Result]:
        size = abs(trial.metric)
        run = trial.run(
            {
                "max": Tally(0, lambda top: apply("max", size, top)),
                "sum": Tally(0, lambda total: total + size),
            }
        )
        settling = yield from settle(trial, run)
        look: tuple[int, int] | None = (
            trial.first_paths,
            min(settling.steps, 1 << 17 if settling.obstacle else settling.steps),
        )
        for _ in range(LOOKS):
            assert look
            yield from run.grow(*look)
            if run.overflowed:
                return overflow_result(trial, run, refutes=True)
            verdict, reason, longer, closeness = self._decide(trial, run, settling)
            look = None if settling.obstacle or longer is None else trial.next_look(run, longer)
            if verdict is not Verdict.INCONCLUSIVE or not look:
                break
        seen = None if settling.collapsed else exponent(run, trial.settings)
        return run.result(verdict, reason, max(1, run.steps // 512), exponent=seen, closeness=closeness)

    def _decide(
        self, trial: Trial, run: Run, settling: Settling
    ) -> tuple[Verdict, str, bool | None, float | None]:
        """The verdict, its reason, whether a longer run helps (None: nothing does), and the closeness."""
        if settling.obstacle:
            return Verdict.INCONCLUSIVE, settling.obstacle, None, None
        if run["max"].max() <= settling.floor:
            return Verdict.INCONCLUSIVE, VACUOUS, None, None
        law = kicks(trial.system, {name: value[0] for name, value in settling.state.items()})
        if settling.collapsed and run["max"][-1].max() <= settling.floor and law is not Kicks.PERSIST:
            return (
                Verdict.SUPPORTED,
                f"{trial.name} is 0, up to rounding, on every path by n = {count(run.steps)}",
                None,
                None,
            )
        if run.steps < 4096:
            return Verdict.INCONCLUSIVE, "some paths are still moving; raise --budget", True, None
        settings, margin = trial.settings, trial.settings.margin
        peaks = np.maximum(by_octave(run, "max", np.maximum), settling.floor)
        levels = [Excursions(peaks, level, CLOCK, margin) for level in ladder(peaks[2, :, :512])]
        z = z_for(settings.refuting_level(len(levels)))
        for level in levels:
            if level.level > settling.floor and level.persist(z):
                if law is Kicks.LINGER:
                    reason = "excursions are not yet seen to thin out, though the noise law says that they do, very slowly"
                    return Verdict.INCONCLUSIVE, reason, None, None
                return Verdict.REFUTED, f"excursions do not thin out: {_shares(trial, level)}", None, None
        if law is Kicks.PERSIST:
            reason = "the noise law gives jumps that never fade, though they are too small or rare to see here; raise --budget"
            return Verdict.INCONCLUSIVE, reason, False, None
        return _support(trial, run, settings, peaks, levels)


def _shares(trial: Trial, level: Excursions) -> str:
    shares = ", ".join(f"{share:.1%}" for share in level.shares)
    return f"the share of octaves in which a path's {trial.name} exceeds {level.level:.3g} goes {shares}"


def _support(
    trial: Trial, run: Run, settings: Settings, peaks: Array, levels: list[Excursions]
) -> tuple[Verdict, str, bool | None, float | None]:
    logs, z, margin = np.log(peaks).mean(1), settings.z_support, settings.margin
    typical = Trend.of(logs.mean(1), logs, CLOCK, margin)
    if typical.slope.high(z) > -margin or typical.limit.high(z) > -margin / 2:
        reason = "the paths' peaks fall too slowly to tell their limit from a small constant; raise --budget"
        return (
            Verdict.INCONCLUSIVE,
            reason,
            typical.slope.low(2) > -margin or typical.limit.low(2) > -margin / 2,
            None,
        )
    sums = by_octave(run, "sum", np.add).sum(1)
    if run.sampled and sums.min() > 0 and spreads(*sums[1:]):
        return Verdict.INCONCLUSIVE, "some paths fall more slowly than the rest; raise --budget", True, None
    upper = [level for level in levels if level.shares[2] < 0.75]
    if run.sampled and not all(level.thin_out(z) for level in upper):
        return Verdict.INCONCLUSIVE, "the excursions are too few to show a trend; raise --budget", False, None
    if not run.sampled or not upper:
        return Verdict.SUPPORTED, f"the peaks of {trial.name} fall as n^{typical.slope.value:.2f}", None, None
    closeness = max(level.shares[2] / level.shares[1] for level in upper)
    return (
        Verdict.SUPPORTED,
        f"excursions thin out at every level: {_shares(trial, upper[0])}",
        None,
        float(closeness),
    )
