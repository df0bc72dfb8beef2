"""Trends in the number of survivors."""

import numpy as np

from ratecheck.stats.limits import Array, share_limits
from ratecheck.stats.trend import Trend

LEAST_SURVIVORS = 50  # for a normal limit on a logarithm


def survival_trend(alive: Array, paths: int, log_rate: Array, clock: Array, margin: float) -> Trend:
    """Of the survivors at three times, over a rate."""
    # A path outlives none, one, two or all of the times, so four kinds of path stand for them all.
    kinds = np.triu(np.ones((3, 4)), 1) * (paths / alive)[:, None]
    return Trend.of(np.log(alive) - log_rate, kinds, clock, margin, -np.diff([paths, *alive, 0]))


def conditional_limit(before: int, after: int, level: float) -> float:
    """An upper limit for the chance that a survivor of the first time survives the second."""
    return float(share_limits(after, before, level)[1])
