"""Signs that a sample mean cannot be trusted."""

import numpy as np

from ratecheck.stats.limits import Array, Estimate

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


def with_fitted_tails(rows: Array) -> Array | None:
    """Each row with its largest values replaced by their expectation under a power tail.

    For values that are known to have such a tail, and only where its index is the same in all rows and leaves
    them with a mean but hardly a variance. The few largest values then no longer make the mean's error.
    """
    count = int(np.sqrt(rows.shape[1]))
    if count < 45:
        return None
    inverses = 1 / np.array([tail_index(row) for row in rows])
    pooled = inverses.mean()
    if not 1 / 2.5 < pooled < 1 / LEAST_INDEX or abs(inverses - pooled).max() > 3 * pooled / np.sqrt(count):
        return None
    thresholds = np.partition(rows, -count - 1, axis=1)[:, -count - 1, None]
    return np.where(rows > thresholds, thresholds / (1 - pooled), rows)


def spreads(before: Array, after: Array, least: float = 1.1) -> bool:
    """Whether the paths' relative variance grows, as when one part fades more slowly than the rest."""
    roots = before**0.25, after**0.25  # these have a variance also under heavy tails
    squares = [(values / values.mean() - 1) ** 2 for values in roots]
    first, second = (square.mean() for square in squares)
    if second < 1e-24 or first == 0:
        return bool(second >= 1e-24)
    growth = Estimate.of(np.log(second / first), squares[1] / second - squares[0] / first)
    return growth.low(2) > np.log(least)
