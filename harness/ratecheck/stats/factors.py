"""What only a curve without sampling error shows: a log factor, or a power before a geometric rate."""

import numpy as np

from ratecheck.stats.limits import Array

LEAST_POWER = 0.2  # of log(n) or of n: a smaller one is not told from a transient
STRAIGHT = 0.995  # of successive increments: c - n^-a has 8^-a, so this leaves only a < 0.0025 in doubt


def log_power(levels: Array, clock: Array, fractions: bool) -> float:
    """From a ratio's logs in three windows at these log(n): b if it goes as log(n)^b, and else 0.

    A ratio that rises to a limit has shrinking increments. Under its b-th root, a log factor has equal ones.
    Roots under 1 are tried only with `fractions`, since a slow transient can pass for those.
    """
    earlier, later = np.diff(levels) / np.diff(clock)
    power = later * clock[1:].mean()
    if earlier * later <= 0 or not LEAST_POWER < abs(power) < 3.2 or later / earlier > 0.97:
        return 0

    def growth_of_increments(root: float) -> float:
        first, second = np.diff(np.exp(np.sign(power) * (levels - levels[0]) / root)) / np.diff(clock)
        return float(second / first)

    least = min(1, np.floor(4 * abs(power) + 0.6) / 4) if fractions else 1
    is_a_power = not fractions and growth_of_increments(max(1, round(abs(power) + 0.1))) > 1.02
    return float(power) if growth_of_increments(least) >= STRAIGHT and not is_a_power else 0


def geometric_excess(n: Array, excess: Array, log_rate: Array, least: float) -> tuple[int, bool] | None:
    """From the log of a curve over a geometric rate: 1 if it grows without bound, -1 if it vanishes, else 0.

    The second value says whether it does so only as a power of n. None where the curve is too rough to tell.
    """
    if len(n) < 12 or not np.isfinite(excess).all():
        return None
    design = np.column_stack([np.ones(len(n)), -log_rate, np.log(n), n[0] / n])
    fitted = np.linalg.lstsq(design / abs(design).max(0), excess)[0] / abs(design).max(0)
    if abs(excess - design @ fitted).max() > 1e-3:
        return None
    _, relative, power, _ = fitted
    if abs(relative) > least:
        return int(np.sign(relative)), False
    if abs(relative) > least / 5:
        return None
    return (int(np.sign(power)) if abs(power) > 2 * LEAST_POWER else 0), True
