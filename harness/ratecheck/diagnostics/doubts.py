"""Reasons to think that a settled curve will still change its slope."""

from ratecheck.diagnostics.settling import Settling
from ratecheck.ensemble.looks import Finding, More, undecided
from ratecheck.ensemble.runs import Run
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import Windows, exponent
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.ops import Array, Op
from ratecheck.stats.tails import carried_by_few, spreads

FEW_PATHS = undecided("a few paths carry the mean, so the sample cannot be trusted", More.PATHS)
SPARSE = undecided("too few of the n that the claim speaks of lie in the run's last nine octaves", More.STEPS)


def few_carry(run: Run, rows: Array) -> bool:
    return run.quantile is None and any(carried_by_few(row) for row in rows)


def _half_degree(trial: Trial) -> float:
    """The power of the squared distance that the metric is, near a regular minimum."""
    return 0.5 if trial.metric.op in (Op.SQRT, Op.ABS) else 1


def may_flatten(
    trial: Trial, run: Run, windows: Windows, settling: Settling, rate: Asymptote
) -> Finding | None:
    """A part of the metric that is still hidden can only make it fall more slowly than it does now."""
    step, seen = trial.system.step_form, exponent(run, trial.settings)
    falling = seen is None or seen.estimate < -trial.settings.margin
    if (rate.vanishes or falling) and settling.destination and settling.destination.floor:
        return undecided(settling.destination.floor, More.STEPS)
    if (rate.power < 0 or falling) and step and (step.power, step.logs) < (-1, 0):
        return undecided("the steps fall faster than 1/n, so the curve flattens in the end", More.STEPS)
    if run.sampled and spreads(*(Windows.last(run, name="metric") if run.quantile else windows).ratios[1:]):
        return undecided(
            "the paths are still spreading, so a slower part of the metric is emerging", More.STEPS
        )
    if settling.slowest is not None and seen and not trial.inner:
        allowed = settling.slowest * _half_degree(trial)
        error = 0 if run.sampled else 0.15 * allowed  # K then comes from one twin, which may oscillate
        if seen.high < -allowed - error - trial.settings.margin:
            reason = (
                f"the curve falls faster than its slowest direction, n^-{allowed:.2g}, which will take over"
            )
            return undecided(reason, More.STEPS)
    return None


def may_steepen(trial: Trial, settling: Settling, rate: Asymptote) -> Finding | None:
    """Under steps c/n a curve ends as steep as its slowest direction or its noise allows."""
    step = trial.system.step_form
    if settling.slowest is None or not step or step.power != -1 or rate.power == 0:
        return None
    if not trial.noisy or trial.system.noise.heavy or trial.inner:
        return None
    allowed = min(settling.slowest, 1) * _half_degree(trial)
    if -rate.power >= allowed - trial.settings.margin:
        return None
    return undecided(f"the curve may yet steepen to n^-{allowed:.2g}", More.STEPS)
