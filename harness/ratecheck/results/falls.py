"""Curves that fall faster than any power, and how much slower one of them is than another.

Two such curves share little at equal n, since one is at its rounding floor long before the other. So they are
compared at equal heights.
"""

import math
from dataclasses import dataclass

import numpy as np

from ratecheck.expr.ops import Array
from ratecheck.results.levels import Shift
from ratecheck.results.result import Curve, Result

STEEP = 3  # the fall of the logarithm over the last octave; a power would have to be under n^-4.3
ROUNDING, UNDERFLOW = 1e-13, 1e-280
TRUSTED = (0.15, 0.05, 0.015)  # relative errors of the mean up to which a curve may be used
TOLERANCE, CAUGHT = math.log(1.02), math.log(1.1)
HEIGHTS = 16


def _arrays(curve: Curve) -> tuple[Array, Array, Array]:
    """n, the size of the mean, and its relative standard error."""
    n, mean, high = (np.array(part, float) for part in (curve.n, curve.mean, curve.high))
    size = np.maximum(abs(mean), UNDERFLOW)
    return n, size, np.minimum(abs(high - mean), size) / 1.96 / size


def _envelope(size: Array) -> Array:
    return np.maximum.accumulate(size[::-1])[::-1]


def fall_of(result: Result) -> Curve | None:
    """The curve down to its floor, if it ends steeply: two points an octave, and all of the last two."""
    if not result.counts_steps or result.overflowed or not any(result.levels.values()):
        return None
    n, size, error = _arrays(result.curve)
    end = int(np.logical_and.accumulate((error <= TRUSTED[0]) & (n <= result.n_range[1])).sum())
    if end < 3:
        return None
    n, logs = n[:end], np.log(_envelope(size[:end]))

    def is_steep(end: int) -> bool:
        """Over the last octave, and not only in a dip at its end."""
        start, middle = np.interp(n[end - 1] * np.array([0.5, 0.75]), n, logs)
        return end >= 3 and start - logs[end - 1] >= STEEP and start - middle >= STEEP / 3

    if not is_steep(end) or logs[-1] <= math.log(UNDERFLOW):
        end = int(np.sum(logs > logs[-1] + math.log(1000)))
        if logs[-1] > math.log(ROUNDING) + max(logs[0], 0) or not is_steep(end):
            return None
    # Levels are means over all steps, so checkpoints that happen on dips do not mislead them.
    last = max((level for levels in result.levels.values() for level in levels), key=lambda level: level.n)
    if 2 * last.n >= n[end - 1] and last.slope is not None and last.slope > -1:
        return None
    return result.curve.at(np.union1d(result.curve.spaced(2, end), np.flatnonzero(n[:end] >= n[end - 1] / 4)))


@dataclass(frozen=True)
class Slowdown:
    shift: Shift  # of the logarithm of the steps that the same fall takes
    before: float  # the logarithms of the factors by which a step changes the mean
    after: float


def slowdown(old: Curve, new: Curve) -> Slowdown | None:
    """Over the lower three quarters of the heights that both pass, as far down as gives the least error."""
    found = [one for trusted in TRUSTED if (one := _slowdown(_peaks(old, trusted), _peaks(new, trusted)))]
    return min(found, key=lambda one: one.shift.error, default=None)


def _peaks(curve: Curve, trusted: float) -> Array:
    """Rows of the logarithm, n and the error, at the points that no later one exceeds, from the last."""
    n, size, error = _arrays(curve)
    kept = np.logical_and.accumulate(error <= trusted)
    kept[kept] = size[kept] == _envelope(size[kept])
    return np.array([np.log(size), n, error])[:, kept][:, ::-1]


def _slowdown(old: Array, new: Array) -> Slowdown | None:
    if min(old.shape[1], new.shape[1]) < 3:
        return None
    low, top = max(old[0, 0], new[0, 0]), min(old[0, -1], new[0, -1])
    if top - low < 1:
        return None
    heights = np.linspace(low, low + 0.75 * (top - low), HEIGHTS)
    before, after = (np.interp(heights, peaks[0], peaks[1]) for peaks in (old, new))
    (ratio, _), covariance = np.polyfit(before - before.mean(), after, 1, cov=True)
    sampling = math.hypot(*(np.interp(low, peaks[0], peaks[2]) for peaks in (old, new))) / np.ptp(heights)
    roughness = math.sqrt(covariance[0, 0]) / ratio  # as where momentum makes the curve swing
    shift = Shift(math.log(ratio), math.hypot(sampling, roughness), TOLERANCE, CAUGHT)
    return Slowdown(shift, *(float(1 / np.polyfit(heights, n, 1)[0]) for n in (before, after)))


@dataclass(frozen=True)
class Ratios:
    """The logarithm of new over old at each n that both curves have, and how far the old has fallen there."""

    logs: Array
    errors: Array
    fallen: Array

    @classmethod
    def of(cls, old: Curve, new: Curve) -> "Ratios":
        (n, before, old_error), (m, after, new_error) = _arrays(old), _arrays(new)
        _, i, j = np.intersect1d(n, m, return_indices=True)
        fallen = np.log(before.max()) - np.log(_envelope(before))
        return cls(np.log(after[j]) - np.log(before[i]), np.hypot(old_error[i], new_error[j]), fallen[i])
