"""Three windows of a run, with each path's average of the metric over a rate in each.

Means are summed over every step of a window, except over data, where the metric is costly. A quantile is seen
only at checkpoints, which take odd and even n in turn; any other oscillation between them widens its errors.
Under Pareto or Student noise, the largest √M of M values are replaced by their expectation under a fitted
tail, where the three windows agree on an index between 1.2 and 2.5.
"""

from dataclasses import dataclass

import numpy as np

from ratecheck.ensemble.looks import More, undecided
from ratecheck.ensemble.runs import Run
from ratecheck.ensemble.settings import Settings
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import Sequence
from ratecheck.results.result import Exponent
from ratecheck.stats.trend import Trend

SPARSE = undecided("too few of the n that the claim speaks of lie in the run's last nine octaves", More.STEPS)


@dataclass(frozen=True)
class Windows:
    since: int  # the n at which the first one starts
    until: int
    ratios: Array  # (3, path), each row divided by exp(shift) so that none overflows
    shifts: Array
    log_n: Array  # of each window, on average
    log_rate: Array
    roughness: Array  # the error of each log level from seeing an oscillating curve at only some n

    @classmethod
    def between(cls, run: Run, edges: Array, rate: Sequence | None, name: str | None = None) -> "Windows":
        """Window j has the checkpoints in (edges[j], edges[j + 1]]. With no rate, it averages the metric.

        With a name, it is of that output as it is, and not of what the claim is about.
        """
        n, which, summed = run.n, members(run, edges), run.summed and not name
        values = run[name] if name else run["sum"] if summed else run.values
        rows = []
        for k in which:
            # A sum covers the steps n[k - 1]..n[k] - 1, and is set against the rate's sum over them.
            length = n[k] - n[k - 1] if summed else np.ones(len(k))
            at = n[k, None] - summed * np.ceil(length[:, None] * (np.arange(16) + 0.5) / 16)
            logs = np.logaddexp.reduce(rate.log(at), axis=1) - np.log(16) if rate else np.zeros(len(k))
            part = (
                np.where(values[k] == 0, 1e-300, values[k]) if run.quantile else np.maximum(values[k], 1e-300)
            )
            means = np.maximum(part.mean(1), 1e-300)
            level = np.log(means / length) - logs
            weights = np.exp(level - level.max())
            ratio = np.einsum("k,kp->p", weights / len(k), part / means[:, None])
            gapless = summed or len(k) <= 8 or np.all(np.diff(n[k]) == 1) or not _wavers(level)
            roughness = 0 if gapless else _roughness(run, part * (weights / weights.mean() / means)[:, None])
            rows.append((ratio, level.max(), np.log(n[k]).mean(), logs.mean(), roughness))
        return cls(int(edges[0]), int(edges[3]), *map(np.array, zip(*rows, strict=True)))

    @classmethod
    def last(cls, run: Run, rate: Sequence | None = None, name: str | None = None) -> "Windows":
        return cls.between(run, last_edges(run), rate, name)

    def trend(self, margin: float, geometric: bool = False) -> Trend:
        """Against log n or, for a geometric rate, against the rate's own logarithm."""
        clock = abs(self.log_rate - self.log_rate[0]) if geometric else self.log_n
        return Trend.of_means(self.ratios, clock, margin, self.shifts).widened(self.roughness, clock, margin)


def last_edges(run: Run) -> Array:
    """The run's last nine octaves."""
    return run.steps // 8 ** np.arange(3, -1, -1)


def members(run: Run, edges: Array) -> list[Array]:
    named = run.span.named(run.n)
    return [np.flatnonzero(named & (run.n > edges[j]) & (run.n <= edges[j + 1])) for j in range(3)]


def filled(run: Run, edges: Array) -> bool:
    return all(map(len, members(run, edges)))


def _roughness(run: Run, values: Array) -> float:
    """The error in the mean of values (checkpoint, path), which is 1, from oscillations of their mean curve.

    Third differences have 20 times the variance of independent errors, and none of a smooth curve.
    """
    if not run.sampled or (run.wavy and run.span.at is None):
        return float(np.sqrt(np.mean(np.diff(values.mean(1), 3) ** 2) / 20 / len(values)))
    if run.span.at is not None:
        return 0
    # Each pair has an odd and an even n, so a period of 2 cancels in its sum.
    third = np.diff(values[1::2] + values[:-1:2], 3, axis=0)
    beyond_sampling = np.mean(third.mean(1) ** 2) - 4 * np.mean(third.var(1)) / third.shape[1]
    return float(np.sqrt(max(beyond_sampling, 0) / 40 / len(values)))


def _wavers(values: Array) -> bool:
    return bool(np.sum(np.diff(np.sign(np.diff(values))) != 0) > 2)


def exponent(run: Run, settings: Settings) -> Exponent | None:
    """The metric's own slope. The interval allows for sampling error and for the bend that is left."""
    if (
        run.steps < 1024
        or run.overflowed
        or not filled(run, last_edges(run))
        or not np.all(run.values[run.n > run.steps // 512].mean(1) > 1e-280)
    ):
        return None
    return interval(Windows.last(run).trend(settings.margin), settings)


def interval(trend: Trend, settings: Settings) -> Exponent:
    slope = trend.slope.value
    width = (
        settings.z_support * trend.slope.error + max(abs(trend.bend.value) - 2 * trend.bend.error, 0) + 1e-3
    )
    return Exponent(slope, slope - width, slope + width)
