"""Rates: E[m] = O(r), Omega(r) or Theta(r).

Each path's m/r is averaged over the windows (N/512, N/64], (N/64, N/8] and (N/8, N], where N is the last
step. The logs of the three means give a slope s and a bend b (`stats/trend.py`). With the margin δ, O(r) is
refuted when the lower limits of both s and s + b exceed δ. It is supported when the upper limits give s < δ,
s + b < 2δ and b < 2δ (b < δ if s < -δ), unless s is positive and not fading, as with a log factor.

A far run is tried first for simulated claims with noise and no long epochs, and otherwise where the real run
is inconclusive. It has no start to leave behind, so there the bend counts once and has no limit of its own.
While that is cheap, it adds paths until s < δ/2 as well.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.direct_rate import DirectRate
from ratecheck.claims.rate_test import FASTER, SLOWER, RateTest
from ratecheck.claims.running import has_mean, is_plain, reconciled, terms_of
from ratecheck.claims.scaling import across_range
from ratecheck.diagnostics.checklist import Checklist
from ratecheck.diagnostics.conditions import Part
from ratecheck.diagnostics.ending import ending
from ratecheck.diagnostics.infinite_mean import infinite_mean
from ratecheck.engines.exact.moments import is_dear
from ratecheck.ensemble.far import CHEAP_STEP
from ratecheck.ensemble.looks import Finding
from ratecheck.ensemble.runs import Run, Work
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.expr.asymptotics import Asymptote, shows_its_power
from ratecheck.expr.formula import reading
from ratecheck.expr.sequences import Sequence
from ratecheck.model.final_form import schedules_final_from
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.results.result import Result, Verdict

WAYS = {"O": (SLOWER,), "Omega": (FASTER,), "Theta": (SLOWER, FASTER)}  # in which a curve can refute each


@dataclass(frozen=True)
class Rate(AboutRuns):
    order: str  # "O", "Omega" or "Theta"
    rate: str
    kind = "rate"

    @property
    def limited_by(self) -> tuple[str, int]:
        return self.rate, -1 if self.order == "Omega" else 1

    def has_range(self, experiment: Experiment) -> bool:
        listed = not isinstance(experiment.at, str | None)
        return listed or (experiment.to is not None and (experiment.from_, experiment.at) != (None, None))

    def judge(self, trial: Trial, run: Run | None = None, share: float = 1) -> Work[Result]:
        """Within this share of the budget. If a fresh run is given, only that is looked at."""
        if trial.system.span.last:
            test = RateTest(read_rate(trial, self.rate), WAYS[self.order], trial.settings)
            found = yield from across_range(trial, test, f"{self.order}({self.rate})", share)
            return dataclasses.replace(found, order=self.order)
        if self.order == "Theta" and trial.landmarks.restarting:  # peaks and troughs have rates of their own
            upper = yield from dataclasses.replace(self, order="O").judge(trial, share=share / 2)
            if upper.verdict is Verdict.REFUTED:
                return upper
            lower = yield from dataclasses.replace(self, order="Omega").judge(trial, share=share)
            return dataclasses.replace(upper if lower.verdict is Verdict.SUPPORTED else lower, order="Theta")
        if not trial.system.running:
            return (yield from self._of_own_curve(trial, run, share))
        own = yield from self._of_own_curve(trial, run, share / (8 if has_mean(trial) else 2))
        if has_mean(trial):
            return (yield from self._of_mean(trial, own, share))
        if not (is_plain(trial) and self.order == "O" and own.verdict is Verdict.INCONCLUSIVE):
            return own
        found = yield from self.judge(terms_of(trial), share=share)  # best(m) is never above m
        return reconciled(own, found, found.verdict is Verdict.SUPPORTED)

    def _of_mean(self, trial: Trial, own: Result, share: float) -> Work[Result]:
        """A running mean ends as its terms do, but falls no faster than 1/n, and gains a log factor there."""
        form, terms = Asymptote.of(read_rate(trial, self.rate)), terms_of(trial)
        if form.power > -1:
            return reconciled(own, (yield from self.judge(terms, share=share)), is_plain(trial))
        if form.power == -1 and form.logs > 0:
            less = dataclasses.replace(self, rate=f"({self.rate})/log(n + 1)")
            found = yield from less.judge(terms, share=share)
            decisive = found.verdict is Verdict.SUPPORTED and (self.order == "O" or _is_at_threshold(found))
            return reconciled(own, found, is_plain(trial) and (decisive or found.verdict is Verdict.REFUTED))
        if own.verdict is Verdict.REFUTED or self.order == "Omega":
            return own
        found = yield from dataclasses.replace(self, order="O").judge(terms, share=share)
        if found.verdict is Verdict.SUPPORTED and _is_at_threshold(found):
            reason = f"{found.reason}, and the mean of such terms has a further factor log(n)"
            found = dataclasses.replace(found, verdict=Verdict.REFUTED, reason=reason)
        return reconciled(own, found, is_plain(trial) and form.power == -1)

    def _of_own_curve(self, trial: Trial, run: Run | None, share: float) -> Work[Result]:
        """A far run where one is needed and valid, and else the real run as far as it goes."""
        test = RateTest(read_rate(trial, self.rate), WAYS[self.order], trial.settings)
        if infinite := (yield from infinite_mean(trial, test.if_infinite)):
            return infinite
        # Without sampling error the real run goes far by itself, and judges more finely.
        sampled = trial.noisy and (
            not trial.linear
            or (trial.settings.engine == "auto" and is_dear(trial.linear) and trial.step_cost < CHEAP_STEP)
        )
        far_first = sampled and not trial.has_long_epochs  # a far run waits for eight times as many
        may_leave = run is None and _is_known_far_out(trial, test.rate)
        if may_leave and far_first and (found := (yield from self.from_far_run(trial, share))):
            return found
        direct = DirectRate(trial, test)
        result = self._described(direct, (yield from direct.judge(run, share)))
        if may_leave and not far_first and direct.is_unsettled:
            return (yield from self.from_far_run(trial, share)) or result
        return result

    def from_far_run(self, trial: Trial, share: float = 1) -> Work[Result | None]:
        test = RateTest(read_rate(trial, self.rate), WAYS[self.order], trial.settings)

        def decide(parts: list[Part], checklist: Checklist, run: Run) -> Finding:
            return test.of_parts(parts, checklist, run)

        if not (found := (yield from ending(trial, decide, share))) or not test.can_judge(found.slowest):
            return None
        near, log_rate = found.near, test.rate.log(found.near.n)
        predicted = np.exp(log_rate - log_rate[-1]) * near.mean_and_error()[0][-1]
        result = found.result(self._sentence(found.told(trial.label), found.finding, test), predicted)
        return dataclasses.replace(result, order=self.order, predicted_exponent=test.power)

    def _described(self, direct: DirectRate, finding: Finding) -> Result:
        result = direct.result(finding)
        if finding.verdict is not Verdict.INCONCLUSIVE and not finding.reason:
            result = dataclasses.replace(
                result, reason=self._sentence(direct.measured(), finding, direct.test)
            )
        elif finding.verdict is Verdict.INCONCLUSIVE and result.exponent:
            seen = f"{direct.measured()} up to {direct.trial.at(result.steps)}"
            result = dataclasses.replace(result, reason=f"{seen}, but {finding.reason}")
        return dataclasses.replace(result, order=self.order)

    def _sentence(self, measured: str, finding: Finding, test: RateTest) -> str:
        if finding.verdict is Verdict.SUPPORTED:
            return f"{measured}, which agrees with {self.order}({self.rate})"
        if finding.verdict is Verdict.REFUTED:
            return f"{measured}, and so falls {test.refuted_as} than {self.rate}{test.by}"
        return f"in a far run {measured}, but {finding.reason}"


def _is_known_far_out(trial: Trial, rate: Sequence) -> bool:
    """A rate with a running sum is worked out only so far, and must be in its final form by then."""
    margin = trial.settings.margin
    with np.errstate(invalid="ignore"):
        return not rate.stepwise or (
            shows_its_power(rate, margin / 10)
            and 512 * schedules_final_from(trial.system, margin / 8) <= rate.reach
        )


def _is_at_threshold(terms: Result) -> bool:
    """Whether the terms go as 1/n, and not faster."""
    return terms.exponent is not None and terms.exponent.high >= -1 and terms.exponent.estimate > -1.02


def read_rate(trial: Trial, text: str) -> Sequence:
    with reading("rate", text):
        rate = trial.system.sequence(text)
        n = 2.0 ** np.arange(3, 17)
        if len(wrong := n[~np.isfinite(rate.log(n))]):
            raise InputError(
                f"a rate must be positive from n = 8 on, and this one is not at n = {wrong[-1]:.0f}"
            )
    return rate
