"""Almost sure rates: m = o(r) a.s., and m = O(r) a.s.

o(r) means that m/r tends to 0, which also supports O(r). O(r) is refuted if even m/(r·n^margin) does not. A
geometric r is set against the median and the 99% quantile.
"""

import dataclasses
from dataclasses import dataclass

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.pathwise.almost_sure import AlmostSure
from ratecheck.claims.rate import Rate, read_rate
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.trial import Trial
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.results.result import Result, Verdict

TIGHT = (
    "that is about the size of a typical path, so it turns on the log factors of the largest excursions, "
    "which a run cannot tell"
)


@dataclass(frozen=True)
class AlmostSureRate(AboutRuns):
    little: bool  # o, and not O
    rate: str
    kind, pathwise = "almost_sure", True

    @property
    def limited_by(self) -> tuple[str, int]:
        return self.rate, 1

    def judge(self, trial: Trial) -> Work[Result]:
        trial.settings = trial.settings.shared_by(2)  # either of two tests can refute
        size, geometric = f"abs({self.metric})", Asymptote.of(read_rate(trial, self.rate)).geometric
        if not (trial.noisy or self.little):
            return (yield from Rate(size, "O", self.rate).judge(trial.about(size)))
        if geometric:
            return (yield from self._geometric(trial, size))
        found = yield from _vanishes(trial, f"({self.metric})/({self.rate})")
        if self.little or found.verdict is Verdict.SUPPORTED:
            return found
        # What is O(r) is o(r*n^margin).
        wider = yield from _vanishes(trial, f"({self.metric})/(({self.rate})*n^{trial.settings.margin:g})")
        if wider.verdict is Verdict.REFUTED:
            return wider
        reason = f"{self.metric} may be O({self.rate}), but {TIGHT}"
        return dataclasses.replace(
            found,
            verdict=Verdict.INCONCLUSIVE,
            reason=reason if wider.verdict is Verdict.SUPPORTED else wider.reason,
        )

    def for_baseline(self, result: Result, trial: Trial) -> Work[Result]:
        """One with a label of its own is of another metric, and has had its further paths."""
        return result if result.label else (yield from super().for_baseline(result, trial))

    def _geometric(self, trial: Trial, size: str) -> Work[Result]:
        """All paths end with one factor for a step, which a typical path shows, and the mean need not."""
        quantile = 0.5 if trial.noisy else None
        typical = trial.about(size, quantile)
        upper = yield from Rate(size, "O", self.rate, quantile=quantile).judge(typical, share=1 / 2)
        if upper.verdict is not Verdict.SUPPORTED:
            return dataclasses.replace(upper, label=typical.label)
        slow = trial.about(size, quantile and 0.99)
        lower = yield from Rate(size, "Omega", self.rate, quantile=slow.quantile).judge(slow)
        verdict, reason = Verdict.INCONCLUSIVE, lower.reason
        if lower.verdict is Verdict.REFUTED:
            verdict = Verdict.SUPPORTED
        elif lower.verdict is Verdict.SUPPORTED:
            verdict, reason = (
                (verdict, f"{upper.reason}, but {TIGHT}") if trial.noisy else (Verdict.REFUTED, reason)
            )
        return dataclasses.replace(lower, verdict=verdict, reason=reason, label=slow.label)


def _vanishes(trial: Trial, ratio: str) -> Work[Result]:
    own, claim = trial.about(ratio), AlmostSure(ratio)
    result = yield from claim.for_baseline((yield from claim.judge(own)), own)
    return dataclasses.replace(result, label=own.label)
