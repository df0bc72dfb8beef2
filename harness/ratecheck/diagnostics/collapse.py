"""Curves that fall to their rounding floor, as geometric ones do. Only the way down can be judged.

Such a curve is measured against log r, on the last three quarters of its way down. Without sampling error a
tenth of the margin is judged, and so is a power of n before the rate. A run must stay on its floor under rare
draws and slight offsets. One without noise that rests on a point that repels is repeated with an error in the
last bits of x. A power law that has reached its floor gets no verdict.
"""

import numpy as np

from ratecheck.ensemble.looks import undecided
from ratecheck.ensemble.runs import Run, Work, grid
from ratecheck.ensemble.settling import Settling
from ratecheck.ensemble.trial import Trial
from ratecheck.expr.ops import Array

VACUOUS = undecided("the check is vacuous: the metric is 0 from the start; start away from the minimiser")
MOST_VARIANCE = 10  # relative: beyond it the sample mean misses the paths that matter


def fine_run(trial: Trial, settling: Settling) -> Work[Run]:
    """The fall may be abrupt, so this run looks at every n, or evenly at many."""
    steps = settling.steps
    if trial.first_paths > 1:  # many paths will go only as far as their mean can be trusted
        scout = trial.run({}, grid(steps, 4))
        yield from scout.grow(trial.first_paths, steps)
        steps = int(min(steps, 2 * scout.n[min(Collapse(scout, settling.floor).end, len(scout.n) - 1)]))
    most = 64 if trial.system.horizon else 4096 if trial.linear else 256 if trial.noisy else 1 << 16
    even = np.rint(np.linspace(1, steps, min(most, steps))).astype(np.int64)
    return trial.run({}, np.union1d(even, grid(steps, 1) if trial.system.horizon else grid(steps, 16, 128)))


class Collapse:
    """The first `end` checkpoints: before the floor or, if `wild`, before the variance grew too large."""

    def __init__(self, run: Run, floor: float) -> None:
        mean, error = run.mean_and_error()
        end = max(np.flatnonzero(mean > floor), default=-1) + 1
        wild = np.flatnonzero(
            (run.sampled and not run.quantile) & (error * np.sqrt(run.paths / MOST_VARIANCE) > mean)[:end]
        )
        self.end, self.wild = int(wild[0] if len(wild) else end), bool(len(wild))
        self._n, self._mean, self._floor = run.n, mean[: self.end], floor

    def vanishes_at(self) -> int | None:
        """The n at which the metric drops to 0 in one step, far steeper than the step before it."""
        n, mean, end = self._n, self._mean, self.end
        if self.wild or end == len(n) or n[end] != n[end - 1] + 1:
            return None
        before = mean[-2] / mean[-1] if end > 1 else 1
        return int(n[end]) if mean[-1] > 1e6 * max(before, 1) * self._floor else None

    def last_slope(self) -> float:
        """Against n on log scales, over the last step down to the floor."""
        if self.wild or self.end == len(self._n):
            return 0
        n = self._n[self.end - 1 : self.end + 1]
        return float(np.log(self._floor / self._mean[-1]) / np.log(n[1] / n[0]))

    def edges(self) -> Array | None:
        """Of three windows that share the last three quarters of the fall, which leaves out any plateau."""
        envelope = np.log(np.maximum.accumulate(self._mean[::-1])[::-1])
        marks = envelope[0] + (envelope[-1] - envelope[0]) * np.arange(1, 4) / 4
        edges = np.append(np.searchsorted(-envelope, -marks), self.end - 1)
        return self._n[edges] if np.diff(edges).min() >= 2 and envelope[0] - envelope[-1] >= 3 else None
