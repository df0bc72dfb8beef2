"""Estimates and their one-sided confidence limits."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
AT_ONCE = 1 << 15  # values, so that temporary arrays stay in the cache


def first_true(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def z_for(level: float) -> float:
    """The normal quantile with this much probability above it."""
    return -NormalDist().inv_cdf(level)


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float  # one standard error

    @classmethod
    def of(cls, value: float, influence: Array, counts: Array | None = None) -> "Estimate":
        """With the error from each independent path's influence on the value: the delta method.

        With `counts`, each influence is that of so many paths.
        """
        variance = np.average((influence - np.average(influence, weights=counts)) ** 2, weights=counts)
        paths = len(influence) if counts is None else counts.sum()
        return cls(float(value), float(np.sqrt(variance / max(paths - 1, 1))))

    def low(self, z: float) -> float:
        return self.value - z * self.error

    def high(self, z: float) -> float:
        return self.value + z * self.error

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, self.error)


def share_limits(count: Any, trials: Any, level: float) -> tuple[Array, Array]:
    """Clopper and Pearson's lower and upper limits for a share, each wrong with at most this probability."""
    from scipy.special import betaincinv

    count, trials = np.asarray(count, dtype=float), np.asarray(trials, dtype=float)
    low = np.where(count > 0, betaincinv(np.maximum(count, 1), trials - count + 1, level), 0)
    high = np.where(count < trials, 1 - betaincinv(np.maximum(trials - count, 1), count + 1, level), 1)
    return low, high


def mean_and_error(values: Array) -> tuple[Array, Array]:
    """Of each row of (checkpoint, path), also where squares would overflow or underflow."""
    spreads = []
    with np.errstate(all="ignore"):
        for rows in np.array_split(values, values.size // AT_ONCE + 1):
            size = abs(rows).max(1)
            size = np.where((size > 0) & (size < np.inf), size, 1)
            spreads.append(size * (rows / size[:, None]).std(1))
        return values.mean(1), np.concatenate(spreads) / np.sqrt(max(values.shape[1] - 1, 1))


def safe_lower_limit(mean: Array, error: Array, paths: int, level: float) -> Array:
    """A lower limit for the mean of non-negative values.

    A share of up to log(1/level)/paths of the population can be missing from a sample, and could be zeros.
    Allowing for that keeps the limit valid for left-skewed values such as indicators.
    """
    return mean - z_for(level) * error - abs(mean) * np.log(1 / level) / paths


def skewed_lower_limit(mean: Array, error: Array, paths: int, level: float) -> Array:
    """The same for values that are not positive. A sample without their tail has too small an error."""
    reach = z_for(level) * error
    return safe_lower_limit(mean, error, paths, level) - np.nan_to_num(reach**2 / abs(mean), posinf=0).clip(
        0, reach
    )
