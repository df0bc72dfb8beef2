"""Limit laws: a formula of the state tends in distribution to normal(mean, sd).

Eight features of the standardised value are extrapolated as a constant is: its mean, its mean size, and its
share under six levels. They may be off by 0.1, 7% and 0.04. A third of that refutes.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.limits.settled import Settled
from ratecheck.claims.rate import Rate
from ratecheck.ensemble.looks import Finding, More, undecided
from ratecheck.ensemble.runs import Work, alternating, grid
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.expr.ops import Array
from ratecheck.model.inputs.keys import read_number
from ratecheck.model.metrics import metric_of
from ratecheck.results.result import Curve, Result, Verdict
from ratecheck.stats.extrapolation import limit_of
from ratecheck.stats.limits import z_for

STANDARD = NormalDist()
SHOWN = (0.025, 0.16, 0.5, 0.84, 0.975)  # the quantiles in its picture
FAR_OUT = 6  # standard deviations; a limit law says nothing of rarer values


@dataclass(frozen=True)
class Feature:
    """A bounded function of the standardised value, with its mean under the standard normal law."""

    name: str
    of: Callable[[Array], Array]
    normal: float
    allowed: float  # a law is supported if it is off by less, and refuted if by over a third of this


def _share_under(level: float) -> Feature:
    return Feature(
        f"its share under {level:g} standard deviations", lambda z: z < level, STANDARD.cdf(level), 0.04
    )


FEATURES = [
    Feature("its mean distance from the centre, in standard deviations,", abs, np.sqrt(2 / np.pi), 0.055),
    Feature("its mean offset, in standard deviations,", lambda z: z, 0, 0.1),
    *map(_share_under, (-2, -1, -0.4, 0.4, 1, 2)),
]


@dataclass(frozen=True)
class Law(AboutRuns):
    mean: str
    deviation: str
    kind = "law"

    @property
    def watched(self) -> str:
        """The conditions need a metric that is not negative."""
        return f"({self.metric} - ({self.mean}))^2"

    def judge(self, trial: Trial) -> Work[Result]:
        let, trial = trial.system.let, trial.simulated()
        mean, deviation = read_number("mean", self.mean, let), read_number("deviation", self.deviation, let)
        if deviation <= 0 or not trial.noisy or trial.system.horizon:
            raise InputError(
                "a limit law needs a standard deviation above 0, noise, and an endless run, with no T"
            )
        watch = {"value": metric_of(trial.system, self.metric)}
        settled = Settled(trial, run := trial.run(watch, alternating(grid(trial.horizon, 4), 4), traced=True))
        finding = yield from settled.judge(lambda: self._find(settled, mean, deviation), 7 / 8)
        if finding.verdict is Verdict.INCONCLUSIVE:
            typical = trial.about(trial.name, quantile=0.5)
            rate = yield from Rate(typical.name, "Theta", "1", quantile=0.5).judge(typical)
            if rate.verdict is Verdict.REFUTED:
                return dataclasses.replace(
                    rate, reason=f"it has no law at this scale: {rate.reason}", label=typical.label
                )
        curves = {}
        for share in SHOWN:
            error = 1.96 * np.sqrt(share * (1 - share) / run.paths)
            found = np.quantile(run["value"], np.clip([share, share - error, share + error], 0, 1), axis=1)
            claimed = np.full(len(run.n), mean + deviation * STANDARD.inv_cdf(share))
            curves[f"{share:.1%} quantile"] = Curve.of(run.n, found[0], found[1], found[2], claimed)
        return settled.result(finding, np.full(len(run.n), deviation**2), others=curves)

    def _find(self, settled: Settled, mean: float, deviation: float) -> Finding:
        run, settings = settled.run, settled.trial.settings
        if settled.settling.collapsed:
            return Finding(Verdict.REFUTED, f"{self.metric} tends to a constant")
        z = np.clip((run["value"] - mean) / deviation, -FAR_OUT, FAR_OUT)
        seen = f"{self.metric} has the mean {run['value'][-1].mean():.3g} and the standard deviation"
        seen += f" {run['value'][-1].std():.3g} at {settled.trial.at(run.steps)}"
        sure, open_, closeness = z_for(settings.refuting_level(2 * len(FEATURES))), [], 0.0
        for feature in FEATURES:
            means = settled.window_means(feature.of(z)) - feature.normal
            (low, high), near = limit_of(means, sure), limit_of(means, settings.z_support)
            closeness = max(closeness, float(abs(means[2].mean()) / feature.allowed))
            if max(low, -high) > feature.allowed / 3:
                off = f"{feature.name} is {means[2].mean() + feature.normal:.3g}, not {feature.normal:.3g}"
                return Finding(Verdict.REFUTED, f"{seen}; {off}", closeness=closeness)
            if max(-near[0], near[1]) > feature.allowed:
                open_.append(settled.remedy(means))
        if open_:
            more = More.STEPS if More.STEPS in open_ else More.PATHS
            return undecided(
                f"{seen}, and its law is {'still moving' if more is More.STEPS else 'too uncertain'}", more
            )
        return Finding(
            Verdict.SUPPORTED, f"{seen}, and its shape agrees with the normal law", closeness=closeness
        )
