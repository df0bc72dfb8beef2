"""Limits with their constants: E[m] -> c."""

import ast
import dataclasses
from dataclasses import dataclass

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.limits.settled import Settled
from ratecheck.claims.rate import Rate
from ratecheck.diagnostics.infinite_mean import infinite_mean
from ratecheck.ensemble.looks import Finding, undecided
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.expr import formula
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import Sequence
from ratecheck.model.inputs.keys import read_number
from ratecheck.results.result import Curve, Result, Verdict
from ratecheck.stats.extrapolation import limit_of
from ratecheck.stats.limits import z_for

REFUTED_BEYOND, SUPPORTED_WITHIN = 0.03, 0.07  # relative errors in the constant
LEVEL = 0.005  # a slope that is nearer to 0 than this is none


@dataclass(frozen=True)
class Limit(AboutRuns):
    value: str
    kind = "limit"

    def judge(self, trial: Trial) -> Work[Result]:
        claimed = read_number("limit", self.value, trial.system.let)
        if infinite := (yield from infinite_mean(trial, Verdict.REFUTED)):
            return infinite
        if not claimed:
            return (yield from self._to_zero(trial))
        own, factor = _without_factor(trial)
        settled = Settled(own, run := own.long_run())
        finding = yield from settled.judge(lambda: _find(settled, trial.label, claimed, factor), 7 / 8)
        if finding.verdict is Verdict.INCONCLUSIVE and claimed > 0 and np.all(run.values[-1] >= 0):
            rate = yield from Rate(self.metric, "Theta", "1", quantile=self.quantile).judge(trial)
            if rate.verdict is Verdict.REFUTED:
                return dataclasses.replace(rate, reason=f"it has no limit above 0: {rate.reason}")
        result = settled.result(finding, np.full(len(run.n), claimed))
        return dataclasses.replace(result, curve=_times(result.curve, factor)) if factor else result

    def for_baseline(self, result: Result, trial: Trial) -> Work[Result]:
        """Further paths must be of the metric that was judged."""
        if result.order is None:
            trial = _without_factor(trial)[0]
        elif not trial.is_never_negative:
            trial = trial.about(f"abs({self.metric})")
        return (yield from super().for_baseline(result, trial))

    def _to_zero(self, trial: Trial) -> Work[Result]:
        sized = trial.about(f"abs({self.metric})") if not trial.is_never_negative else trial
        found = yield from Rate(sized.name, "Omega", "1", quantile=self.quantile).judge(sized)
        seen, told = found.exponent, "falls too slowly to tell its limit from a small constant"
        verdict, reason = Verdict.INCONCLUSIVE, found.reason
        if found.verdict is Verdict.REFUTED:
            verdict, reason = Verdict.SUPPORTED, f"{found.reason}, so it tends to 0"
        elif found.verdict is Verdict.SUPPORTED:
            form = trial.system.step_form
            barely = bool(form and form.vanishes and form.power > -2 * trial.settings.margin)
            if sized is not trial:
                reason = f"{sized.label} does not tend to 0, but signs may cancel in {trial.label}"
            elif barely or (seen and (seen.high < -LEVEL or seen.estimate < -trial.settings.margin / 3)):
                reason = f"{trial.label} {told}"
            else:
                verdict, reason = Verdict.REFUTED, f"{found.reason}, so it does not tend to 0"
        curve = dataclasses.replace(found.curve, predicted=None)
        return dataclasses.replace(
            found, verdict=verdict, reason=reason, curve=curve, predicted_exponent=None
        )


def _without_factor(trial: Trial) -> tuple[Trial, Sequence | None]:
    """The exact engine takes a metric such as n*dist_sq with its factor in n apart."""
    tree = formula.parse(trial.name)
    if not isinstance(tree, ast.BinOp) or not isinstance(tree.op, ast.Mult | ast.Div) or trial.system.horizon:
        return trial, None
    inverse = ast.BinOp(ast.Constant(1), ast.Div(), tree.right)
    splits = (
        [(tree.left, inverse)]
        if isinstance(tree.op, ast.Div)
        else [(tree.left, tree.right), (tree.right, tree.left)]
    )
    for rest, factor in splits:
        try:
            own, in_n = trial.about(ast.unparse(rest)), trial.system.sequence(factor)
        except InputError:
            continue
        if own.linear:
            return own, in_n
    return trial, None


def _times(curve: Curve, factor: Sequence) -> Curve:
    scale: Array = factor(np.array(curve.n))
    mean, low, high = ((scale * part).tolist() for part in (curve.mean, curve.low, curve.high))
    return dataclasses.replace(curve, mean=mean, low=low, high=high)


def _find(settled: Settled, label: str, claimed: float, factor: Sequence | None) -> Finding:
    run, settings = settled.run, settled.trial.settings
    if settled.settling.collapsed:
        if factor:
            return undecided(f"{settled.trial.label} falls to its rounding floor, which hides the constant")
        return Finding(Verdict.REFUTED, f"{label} falls to 0, up to rounding")
    means = settled.window_means(run.values * factor(run.n)[:, None] if factor else None) / claimed
    error = settled.exact_error * abs(means[2].mean())
    wide, near = (limit_of(means, z, error) for z in (z_for(settings.refuting_level(2)), settings.z_support))
    ends = " to ".join(f"{end:.4g}" for end in sorted(claimed * np.array(near)))
    told, closeness = (
        f"{label} tends to a limit from {ends}",
        float(abs(means[2].mean() - 1) / SUPPORTED_WITHIN),
    )
    if wide[0] > 1 + REFUTED_BEYOND or wide[1] < 1 - REFUTED_BEYOND:
        return Finding(Verdict.REFUTED, f"{told}, and not to {claimed:.6g}", closeness=closeness)
    if near[0] > 1 - SUPPORTED_WITHIN and near[1] < 1 + SUPPORTED_WITHIN:
        return Finding(Verdict.SUPPORTED, f"{told}, which agrees with {claimed:.6g}", closeness=closeness)
    now = f"{label} is {claimed * means[2].mean():.4g} near {settled.trial.at(run.steps)}"
    reason = (
        f"{now}, and its limit is too uncertain: {ends}"
        if np.isfinite(near[0])
        else f"{now}, and still moving"
    )
    runs_away = abs(np.diff(np.log(abs(means.mean(1))))).min() > 0.3
    return undecided(reason, None if runs_away else settled.remedy(means))
