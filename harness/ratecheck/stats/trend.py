"""The slope of a mean curve over three windows, with the path as the unit of sampling.

Points on one curve share their paths, so a line fitted through them has intervals that are far too narrow.
"""

from dataclasses import dataclass

import numpy as np

from ratecheck.stats.limits import Array, Estimate


@dataclass(frozen=True)
class Trend:
    slope: Estimate  # between the last two windows
    earlier: Estimate  # between the first two
    bend: Estimate  # how much more the slope may change
    limit: Estimate  # the slope plus the bend

    @classmethod
    def of(
        cls, levels: Array, influence: Array, clock: Array, margin: float, counts: Array | None = None
    ) -> "Trend":
        """From the windows' log levels (3), each path's influence on them (3, path), and their times (3)."""
        return cls(*(Estimate.of(row @ levels, row @ influence, counts) for row in _contrasts(clock, margin)))

    @classmethod
    def of_means(cls, values: Array, clock: Array, margin: float, shifts: Array | float = 0) -> "Trend":
        """Of the means of positive values (3, path), each row to be multiplied by exp(shift)."""
        means = values.mean(1)
        return cls.of(np.log(means) + shifts, values / means[:, None], clock, margin)

    def __neg__(self) -> "Trend":
        return Trend(-self.slope, -self.earlier, -self.bend, -self.limit)

    def less(self, power: float) -> "Trend":
        """Of the curve over n to this power."""
        slope, earlier, limit = (
            Estimate(e.value - power, e.error) for e in (self.slope, self.earlier, self.limit)
        )
        return Trend(slope, earlier, self.bend, limit)

    def blurred(self, error: float) -> "Trend":
        """With a further error that all its slopes share."""
        slope, earlier, limit = (
            Estimate(e.value, float(np.hypot(e.error, error))) for e in (self.slope, self.earlier, self.limit)
        )
        return Trend(slope, earlier, self.bend, limit)

    def rises(self, margin: float, z: float) -> bool:
        """It rises by more than the margin, and is not about to stop."""
        return min(self.slope.low(z), self.limit.low(z)) > margin

    def stays_bounded(self, margin: float, z: float, plunges: bool = False) -> bool:
        """It rises by less than the margin, and is not about to start.

        A curve that is known to plunge to nothing hides no slower part, so it may bend as it can afford to.
        """
        if plunges and self.limit.high(z) < -1 and self.slope.high(z) < -1:
            return True
        most_bend = margin if self.slope.high(z) < -margin else 2 * margin
        return self.ends_bounded(margin, z) and self.bend.high(z) < most_bend

    def ends_bounded(self, margin: float, z: float) -> bool:
        """The same, for a curve that is known to flatten on the way to its final slope."""
        return self.slope.high(z) < margin and self.limit.high(z) < 2 * margin

    def creeps(self, margin: float, z: float) -> bool:
        """It rises by little, but without fading, as a logarithm does."""
        return self.slope.low(z) > 0.3 * margin and self.slope.value > 0.75 * self.earlier.value

    def shortfall(self, margin: float, z: float) -> float:
        """About how many times the paths would decide it at this horizon; infinite if none would."""
        most_bend = margin if self.slope.value < -margin else 2 * margin
        bounded = [(self.slope, margin), (self.limit, 2 * margin), (self.bend, most_bend)]
        rising = [(-self.slope, -margin), (-self.limit, -margin)]

        def factor(estimate: Estimate, limit: float) -> float:
            room = limit - estimate.low(1)  # a little hopeful, since the estimate is rough
            return (z * estimate.error / room) ** 2 if room > 0 else np.inf

        return min(max(factor(*test) for test in tests) for tests in (bounded, rising))

    def bends(self, margin: float, z: float = 2) -> bool:
        return abs(self.bend.value) - z * self.bend.error > margin / 2

    def widened(self, errors: Array, clock: Array, margin: float) -> "Trend":
        """With further independent errors in the three log levels."""
        rows, estimates = _contrasts(clock, margin), (self.slope, self.earlier, self.bend, self.limit)
        extra = np.linalg.norm(rows * errors, axis=1)
        return Trend(
            *(
                Estimate(e.value, float(np.hypot(e.error, more)))
                for e, more in zip(estimates, extra, strict=True)
            )
        )


def _contrasts(clock: Array, margin: float) -> Array:
    """The slope, the earlier slope, the bend and the limit, as weights of the three log levels.

    The bend is the last change of slope, times an allowance that keeps a curve which rises ever more slowly
    towards a limit from being taken for one that rises for ever.
    """
    first, second = np.diff(clock)
    earlier, slope = np.array([-1, 1, 0]) / first, np.array([0, -1, 1]) / second
    bend = max(1, 1 / (4 * margin * second) - 0.5) * (slope - earlier)
    return np.array([slope, earlier, bend, slope + bend])
