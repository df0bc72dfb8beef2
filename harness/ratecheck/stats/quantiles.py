"""Quantiles of each row of (checkpoint, path). A path that has overflowed counts as infinite.

A bound is set against order statistics with exact binomial limits. For a rate or a comparison each path gets
a pseudo-value, by Bahadur's linearisation, and the procedures for means apply. The first look has 40 paths
beyond the quantile.
"""

import numpy as np

from ratecheck.stats.limits import Array


def _ordered(values: Array) -> Array:
    return np.sort(np.where(np.isnan(values), np.inf, values), axis=1)


def quantile_limits(values: Array, share: float, below: float, above: float) -> tuple[Array, Array]:
    """A lower and an upper order statistic, on the wrong side of the quantile with at most these chances."""
    from scipy.special import bdtr

    paths = values.shape[1]
    at_most = bdtr(np.arange(paths + 1), paths, share)  # the chance of so few values under the quantile
    ordered = np.pad(_ordered(values), ((0, 0), (1, 1)), constant_values=((0, 0), (-np.inf, np.inf)))
    return ordered[:, np.sum(at_most <= below)], ordered[:, np.sum(at_most < 1 - above) + 1]


def pseudo_values(values: Array, share: float) -> Array:
    """A value for each path, such that their mean is the quantile and their spread gives its error.

    This is Bahadur's linearisation, with the density from the order statistics around the quantile.
    """
    ordered, paths = _ordered(values), values.shape[1]
    rank = min(paths - 1, max(0, int(np.ceil(share * paths)) - 1))
    reach = int(np.ceil(2 * np.sqrt(paths * share * (1 - share))))
    below, above = max(rank - reach, 0), min(rank + reach, paths - 1)
    with np.errstate(invalid="ignore"):
        sparsity = (ordered[:, [above]] - ordered[:, [below]]) * paths / max(above - below, 1)
        over = ~(values <= ordered[:, [rank]])
        return ordered[:, [rank]] + sparsity * (over - over.mean(1, keepdims=True))
