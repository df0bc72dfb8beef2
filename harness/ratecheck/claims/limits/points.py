"""What one value of a parameter gives: a settled level, or the steps to an accuracy."""

from dataclasses import dataclass, field

import numpy as np

from ratecheck.claims.limits.settled import Settled
from ratecheck.engines.lowering import Tally
from ratecheck.ensemble.looks import Finding, undecided
from ratecheck.ensemble.runs import Run, Work, grid
from ratecheck.ensemble.trial import Trial, running_sum
from ratecheck.expr.graph import N, apply, where
from ratecheck.expr.ops import Array, Op
from ratecheck.model.inputs.keys import read_number
from ratecheck.results.result import Checked, Verdict
from ratecheck.stats.extrapolation import limit_of
from ratecheck.stats.limits import mean_and_error

PRECISE = 0.01  # the relative error of a point
STAYS = 8  # a mean stays under its threshold if it does so until this many times as late
FEWEST = 16  # steps; whole numbers under this are too coarse for a slope


@dataclass(frozen=True)
class Point:
    run: Run
    value: float = np.nan  # where there is none, the reason says why
    error: float = 0  # relative
    reason: str = ""
    conditions: list[Checked] = field(default_factory=list)


def level(trial: Trial) -> Work[Point]:
    """The mean as n grows, over all steps of a window and so over any period."""
    settled, point = Settled(trial, run := trial.long_run()), (np.nan, 0.0)

    def find() -> Finding:
        nonlocal point
        if settled.settling.collapsed:
            point = 0, 0
            return Finding(Verdict.SUPPORTED, "")
        means = settled.window_means()
        low, high = limit_of(means, 1, settled.exact_error * abs(means[2].mean()))
        if not (low > 0 and high - low < 8 * PRECISE * low):
            return undecided(f"{trial.label} has not settled at a level above 0", settled.remedy(means))
        # Without a trend, most of that width is the allowance for one.
        trend = abs((means[2] - means[1]).mean()) - 2 * (means[2] - means[1]).std() / np.sqrt(run.paths)
        point = (
            means[2].mean(),
            np.hypot(means[2].std() / np.sqrt(run.paths), max(trend, 0)) / means[2].mean(),
        )
        return Finding(Verdict.SUPPORTED, "")

    finding = yield from settled.judge(find)
    if finding.verdict is not Verdict.SUPPORTED:
        return Point(run, reason=finding.reason)
    return Point(run, *point, conditions=settled.checklist.report())


def steps_to(threshold: str, trial: Trial) -> Work[Point]:
    """The first n from which the mean stays under the threshold."""
    most, each_step = (
        read_number("threshold", threshold, trial.system.let),
        not (trial.noisy or trial.system.horizon),
    )
    trial = trial.simulated() if each_step else trial
    watch = {"last": Tally(0, lambda last: apply(Op.MAX, where(trial.metric < most, 0, N), last))}
    # Under noise, the mean over the steps between two checkpoints stands for the mean half way.
    summed = trial.noisy and not (
        trial.linear or trial.system.horizon or trial.quantile or trial.system.loss.rows > 64
    )
    checkpoints = grid(trial.horizon, 4 if trial.system.horizon or summed else 32, 16)
    run = trial.run(watch if each_step else running_sum(trial) if summed else {}, checkpoints)
    paths, steps = trial.first_paths, trial.horizon if trial.linear else 64
    while (
        trial.linear or run.cost(paths, steps) - run.cost(run.paths, run.steps) <= trial.budget - trial.spent
    ):
        yield from run.grow(paths, steps)
        if run.overflowed:
            return Point(run, reason="the run overflowed")
        n, (mean, error) = run.n, run.mean_and_error()
        if summed:
            n, (mean, error) = (
                np.sqrt(n[:-1] * (n[1:] - 1)),
                mean_and_error(run["sum"][1:] / np.diff(n)[:, None]),
            )
        if each_step:
            early = late = run["last"].max() + 1
        else:
            early, late = (_crossing(n, mean + side * (error + run.floor()), most) for side in (-1, 1))
        if STAYS * late > steps:
            if 2 * steps > trial.horizon:
                break
            steps *= 2
        elif late < FEWEST:
            return Point(run, reason=f"{trial.label} is under {most:.3g} within {FEWEST} steps")
        elif (
            late / early > 1 + 2 * PRECISE
            and run.sampled
            and 4 * paths <= min(run.most_paths(steps), 1 << 15)
        ):
            paths *= 4
        else:
            return Point(run, np.sqrt(early * late), np.hypot(np.log(late / early) / 2, 0.3 / late))
    return Point(run, reason=f"{trial.label} is not seen to stay under {most:.3g} within {run.steps:,} steps")


def _crossing(n: Array, values: Array, threshold: float) -> float:
    """The last one, between checkpoints."""
    last = max(np.flatnonzero(~(values < threshold)), default=-1)
    if last in (-1, len(n) - 1):
        return 1.0 if last < 0 else np.inf
    before, after = np.log(np.maximum(values[last : last + 2], 1e-300))
    return float(n[last] * (n[last + 1] / n[last]) ** ((before - np.log(threshold)) / (before - after)))
