"""The limit of a mean that is still moving, from its values in three windows, each eight times the last."""

import numpy as np

from ratecheck.stats.limits import Array, Estimate

SLOWEST = 0.7  # what is left of a change one window later, at most, where that cannot be measured: n^-0.17
MEASURED = 8  # standard errors


def limit_of(values: Array, z: float, error: float = 0) -> tuple[float, float]:
    """Its least and its most, from each path's mean in each window. `error` is an exact mean's own."""

    def combined(*weights: float) -> Estimate:
        found = Estimate.of(values.mean(1) @ weights, np.array(weights) @ values)
        return Estimate(found.value, float(np.hypot(found.error, error * np.linalg.norm(weights))))

    first, second = combined(-1, 1, 0), combined(0, -1, 1)
    least, most = 0.0, SLOWEST / (1 - SLOWEST)  # times the last change, that is still to come
    if abs(first.value) > MEASURED * first.error and abs(first.value) > 1e-9 * abs(values.mean()):
        ratio = abs(second.value / first.value)
        spread = 2 * np.hypot(second.error, ratio * first.error) / abs(first.value)
        if ratio - spread > 0.9 or (ratio > SLOWEST and ratio + spread > 0.9):
            return -np.inf, np.inf
        slow = min(ratio + spread, max(ratio, SLOWEST))
        fast = max(ratio - spread, 0) * (first.value * second.value > 0)
        # Changes fade more slowly once a faster term has gone.
        least, most = fast / (1 - fast) / 2, max(1.5 * slow / (1 - slow), 0.7)
    ends = [combined(0, -more, 1 + more) for more in (least, most)]
    return min(end.low(z) for end in ends), max(end.high(z) for end in ends)
