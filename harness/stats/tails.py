"""Signs that a sample mean cannot be trusted."""

import numpy as np

from harness.stats.limits import Array, Estimate

MOST_SHARE, LEAST_INDEX = 0.2, 1.2


def tail_index(values: Array) -> float:
    """Hill's estimate, from the largest square-root-of-the-count values. At 1 or under, no mean exists."""
    count = int(np.sqrt(len(values)))
    top = np.sort(np.partition(values, -count - 1)[-count - 1 :])
    if not 0 < top[0] < top[-1]:
        return np.inf
    return float(1 / np.mean(np.log(top[1:]) - np.log(top[0])))


def carried_by_few(values: Array) -> bool:
    """Whether a few of these values decide their mean."""
    if len(values) < 8:
        return False
    sizes = abs(values)
    return bool(sizes.max() > MOST_SHARE * sizes.sum()) or tail_index(sizes) < LEAST_INDEX


def spreads(before: Array, after: Array) -> bool:
    """Whether the paths' relative variance is growing: some part of the metric fades more slowly than the rest."""
    squares = [(values / values.mean() - 1) ** 2 for values in (before, after)]
    first, second = (square.mean() for square in squares)
    if second < 1e-24 or first == 0:
        return bool(second >= 1e-24)
    growth = Estimate.of(np.log(second / first), squares[1] / second - squares[0] / first)
    return growth.low(2) > np.log(1.1)
