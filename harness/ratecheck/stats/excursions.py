"""How often, and by how much, paths exceed a level in three windows."""

import numpy as np

from ratecheck.stats.limits import Array, Estimate
from ratecheck.stats.trend import Trend

LEAST_EVENTS = 50


def ladder(peaks: Array) -> Array:
    """Levels, from high to low, that rare and typical peaks exceed."""
    quantiles = np.quantile(peaks, [0.99, 0.9, 0.5])
    return np.unique(np.outer(quantiles, [0.9, 0.3]))[::-1]


class Excursions:
    def __init__(self, peaks: Array, level: float, clock: Array, margin: float) -> None:
        """From each path's peak in each octave: (window, octave, path)."""
        self.level, self._clock, self._margin = level, clock, margin
        self._over = (peaks > level).mean(1)
        self._excess = np.log(np.maximum(peaks / level, 1)).mean(1)
        self._events = (peaks[2] > level).sum()
        self.shares = self._over.mean(1)

    def _size(self) -> Trend:
        """Of the log of how far an excursion passes the level."""
        sizes = self._excess.mean(1) / self.shares
        influence = (self._excess - sizes[:, None] * self._over) / self.shares[:, None]
        return Trend.of(sizes, influence, self._clock, self._margin)

    def shrink(self, z: float) -> bool:
        """Their size falls by more than the margin."""
        enough = self.shares.min() > 0 and self._events >= LEAST_EVENTS
        return bool(enough and self._size().slope.high(z) < -self._margin)

    def persist(self, z: float) -> bool:
        """Neither their frequency nor their size falls, beyond the margin."""
        sampled = self._over.shape[1] > 1
        if self.shares.min() == 0 or (sampled and self._events < LEAST_EVENTS):
            return False
        frequency = Trend.of_means(self._over, self._clock, self._margin)
        size = self._size()
        least = -self._margin / 2
        return (
            frequency.slope.low(z) > least
            and frequency.limit.low(z) > 4 * least
            and size.slope.low(z) > least
        )

    def thin_out(self, z: float) -> bool:
        """Their frequency falls by more than the margin."""
        change = self._over[2] - np.exp(-self._margin * np.diff(self._clock)[1]) * self._over[1]
        return Estimate.of(change.mean(), change).high(z) < 0
