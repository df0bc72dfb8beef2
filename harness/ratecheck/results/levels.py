"""What a baseline keeps of a run: the curve's level and slope up to each power of two, with their errors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ratecheck.expr.ops import Array
from ratecheck.results.result import Level
from ratecheck.stats.limits import Estimate

OCTAVES = 9
EARLIEST, LEAST = 512, 4  # a run keeps its levels from this n on, and at least this many


def from_octaves(rows: Array, ends: list[int], counts: Array | None = None) -> list[Level]:
    """From each path's value in each octave. With `counts`, a column stands for so many survivors.

    Survivors dwindle, so that only an early level may be precise, and all of theirs are kept.
    """
    if not ends:
        return []
    means = np.average(rows, axis=1, weights=counts)
    found = []
    for last, end in enumerate(ends, 1):
        if end < EARLIEST and last <= len(ends) - LEAST and counts is None:
            continue
        span = slice(max(0, last - OCTAVES), last)
        clock = np.log(ends[span])
        third = len(clock) // 3
        contrast = np.r_[-np.ones(third), np.zeros(len(clock) - 2 * third), np.ones(third)]
        level, slope = (
            Estimate.of(weights @ np.log(means[span]), (weights / means[span]) @ rows[span], counts)
            for weights in (np.full(len(clock), 1 / len(clock)), contrast / (contrast @ clock or 1))
        )
        found.append(
            Level(end, level.value, level.error, *((slope.value, slope.error) if third else (None, None)))
        )
    return found


@dataclass(frozen=True)
class Shift:
    change: float
    error: float
    tolerance: float  # a smaller change is not judged
    caught: float  # a comparison that could miss this change is too weak


def shifts(old: Level, new: Level) -> Iterator[Shift]:
    """Of the log of the mean and, where both have one, of the slope."""
    error = math.hypot(old.log_mean_error, new.log_mean_error)
    yield Shift(new.log_mean - old.log_mean, error, math.log(1.05), math.log(1.15))
    if old.slope is not None and new.slope is not None:
        yield slope_shift(new.slope - old.slope, math.hypot(old.slope_error or 0, new.slope_error or 0))


def slope_shift(change: float, error: float) -> Shift:
    return Shift(change, error, 0.02, 0.05)
