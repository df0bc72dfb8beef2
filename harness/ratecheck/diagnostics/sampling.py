"""Whether the paths that ran stand for all."""

import numpy as np

from ratecheck.diagnostics.conditions import Evidence, Reading, condition, not_at_issue
from ratecheck.ensemble.looks import More, undecided
from ratecheck.ensemble.runs import Run, Simulation
from ratecheck.ensemble.windows import Windows
from ratecheck.expr.ops import Array
from ratecheck.model.stepping import extreme_draws, stepped
from ratecheck.stats.tails import MOST_SHARE, carried_by_few, spreads, with_fitted_tails

FEW_PATHS = undecided(
    "a few paths carry the mean, so the sample cannot be trusted, as that of a quantile could", More.PATHS
)


def few_carry(run: Run, rows: Array) -> bool:
    return run.quantile is None and any(carried_by_few(row) for row in rows)


@condition("the mean is sampled")
def mean_is_sampled(evidence: Evidence) -> Reading:
    """No few paths carry the mean of a window, unless their tail can be fitted."""
    run = evidence.run
    if not run.sampled or run.quantile or (evidence.settling and not evidence.trial.expectation):
        return not_at_issue("no mean is estimated from a sample")
    if _is_untouched(evidence):
        return Reading(False, "no path has met the noise yet", more=More.PATHS)
    ratios = Windows.last(run).ratios
    share = float((ratios.max(1) / ratios.sum(1)).max())
    fitted = evidence.trial.system.noise.tail and with_fitted_tails(ratios) is not None
    if fitted or not few_carry(run, ratios):
        return Reading(True, f"the largest path carries {share:.1%} of a window", share, MOST_SHARE)
    return Reading(False, FEW_PATHS.reason, share, MOST_SHARE, More.PATHS)


def _is_untouched(evidence: Evidence) -> bool:
    """Whether all paths are alike, though the noise has a variance: its draws are nearly always 0."""
    system, steps = evidence.trial.system, evidence.run.steps
    if not evidence.states or np.ptp((state := evidence.states[steps])["x"], axis=0).max() > 1e-100:
        return False
    if not system.plain_oracle:
        after = stepped(
            system, {name: value[:1] for name, value in state.items()}, steps, extreme_draws(system, 256)
        )
        return bool(np.ptp(after["x"], axis=0).max() > 1e-9 * (1 + abs(state["x"]).max()))
    noise = evidence.run.window_means()[2][1] if isinstance(evidence.run, Simulation) else state["x"]
    return bool(
        not system.noise.batch and not noise.any() and system.noise_variance(state["x"][:1], steps)[0] > 0
    )


@condition("the noise has its share", only_slows=True)
def noise_has_its_share(evidence: Evidence) -> Reading:
    """The paths' relative spread is not growing, as it is while a fading common part hides a random one."""
    run = evidence.run
    if not run.sampled:
        return not_at_issue("no paths are sampled")
    before, after = (run["metric"][run.n == n][0] for n in (run.n[run.n <= run.steps // 8][-1], run.n[-1]))
    spread = float(after.std() / abs(after.mean()))
    windows = Windows.last(run, name="metric").ratios
    if spread < 1 and spreads(abs(before), abs(after), least=1.5) and spreads(*windows[1:]):
        return Reading(
            False, "the paths are still spreading, so a slower part of the metric is emerging", spread
        )
    return Reading(True, f"the paths' spread is {spread:.2g} of their mean, and is not growing", spread)
