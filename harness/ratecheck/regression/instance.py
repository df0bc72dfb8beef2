"""One instance of a check against the same instance in the baseline.

A result keeps, up to each power of two, the mean log level of its last nine octaves and the slope across
their outer thirds. Two are compared at the last n that both reach, and at the last n at which both are
precise. A change counts when, less z errors, it exceeds its tolerance, with z shared over the whole baseline.
Curves that fall geometrically are compared at equal heights, down to their rounding floors, and their
constants at equal n.

A run that repeats the baseline's numbers is unchanged, whatever its errors. A theorem's drawn instances and
an order's values take no more paths, so more than half of them must be too weak for the check to be.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from ratecheck.regression.change import Change, Difference
from ratecheck.results import falls
from ratecheck.results.levels import Shift, shifts, slope_shift
from ratecheck.results.result import Curve, Level, Result, Verdict, count

SAME_RUN = 2e-4  # a baseline keeps four decimals of a level,
SAME_POINT = 1e-3  # and four digits of a curve
POWER = 1.65  # errors; a shift this far beyond the threshold is caught 95 times in 100
EARLY = 8  # points of a steep fall, at which its constant shows best
SIGNS = ((1, Change.REGRESSION), (-1, Change.IMPROVEMENT))


@dataclass(frozen=True)
class Instance:
    levels: Sequence[Level] = field(default_factory=list)
    fall: Curve | None = None
    overflowed: bool = False
    # Of a sweep's cell. The exponent, with its error, serves where the sweep was saved without levels.
    verdict: Verdict | None = None
    exponent: tuple[float, float] | None = None


def instances(result: Result) -> dict[str, Instance]:
    found = {
        name: Instance(levels, result.falls.get(name), name in result.overflows)
        for name, levels in result.levels.items()
    }
    if result.instances == 1 and not result.cells:
        return {name: Instance(one.levels, falls.fall_of(result)) for name, one in found.items()}
    seen = result.exponent
    error = 0 if result.engine == "exact" else (seen.high - seen.low) / 4 if seen else math.inf
    for cell in result.cells:
        own = found.get(cell.name, Instance())
        exponent = None if cell.measured is None else (cell.measured, error)
        found[cell.name] = Instance(own.levels, own.fall, own.overflowed, cell.verdict, exponent)
    return found


def is_sharp(found: Sequence[Shift], z: float) -> bool:
    return all(s.tolerance + (z + POWER) * s.error <= s.caught for s in found)


def sharp_levels(levels: Sequence[Level], z: float) -> list[Level]:
    """Those against which an equally precise run would show a regression."""
    return [level for level in levels if is_sharp(list(shifts(level, level)), z)]


@dataclass(frozen=True)
class Judge:
    z: float
    rounding_only: bool = False  # the same experiment without noise, whose errors are those of rounding

    def difference(self, old: Instance, new: Instance) -> Difference | None:
        """None where neither has anything to compare."""
        if {old.verdict, new.verdict} == {Verdict.SUPPORTED, Verdict.REFUTED}:
            change = Change.REGRESSION if new.verdict is Verdict.REFUTED else Change.IMPROVEMENT
            told = f"the verdict went from {old.verdict} to {new.verdict}"
            return Difference(change, told, f"{old.verdict} → {new.verdict}", math.inf)
        if new.overflowed and not old.overflowed:
            return Difference(Change.REGRESSION, "its paths now overflow", "overflows", math.inf)
        weak = None
        for found in self._differences(old, new):
            if found.change is not Change.WEAK:
                return found
            weak = weak or found
        if not weak and (old.levels or new.levels) and not (old.overflowed and new.overflowed):
            return Difference(Change.WEAK, "the two runs share no n to compare at")
        return weak

    def _differences(self, old: Instance, new: Instance) -> Iterator[Difference]:
        """By each measure that the two share, the most fitting first."""
        if old.fall and new.fall:
            yield from self._of_falls(old.fall, new.fall)
        elif old.fall and _has_stalled(old.fall, new.levels):
            yield Difference(Change.REGRESSION, "it no longer falls geometrically", "not geometric", math.inf)
        elif new.fall and _has_stalled(new.fall, old.levels):
            yield Difference(Change.IMPROVEMENT, "it now falls geometrically", "geometric", math.inf)
        if pairs := [(a, b) for a in old.levels for b in new.levels if a.n == b.n]:
            yield self._of_levels(pairs)
        elif old.exponent and new.exponent:
            (before, old_error), (after, new_error) = old.exponent, new.exponent
            told = f"the exponent went from {before:.3f} to {after:.3f}"
            shift = slope_shift(after - before, math.hypot(old_error, new_error))
            yield self._judged([shift], told, f"exponent {after - before:+.3f}")

    def _judged(self, found: Sequence[Shift], told: str, size: str) -> Difference:
        for sign, change in SIGNS:
            if any(sign * s.change - self.z * s.error > s.tolerance for s in found):
                return Difference(change, told, size, max(sign * s.change / s.tolerance for s in found))
        if is_sharp(found, self.z) or self._is_same_run(found):
            return Difference(Change.UNCHANGED, told, size)
        advice = "run both with --precise, or with a larger budget"
        return Difference(Change.WEAK, f"{told}, but a regression could hide in the errors; {advice}", size)

    def _is_same_run(self, found: Sequence[Shift]) -> bool:
        return all(abs(s.change) <= SAME_RUN + self.rounding_only * self.z * s.error for s in found)

    def _of_levels(self, pairs: list[tuple[Level, Level]]) -> Difference:
        """At the last n that both reach, and at the last that both are precise at."""
        last = [pair for pair in pairs if pair[0].n == pairs[-1][0].n]
        last = [pair for pair in last if self._is_same_run(list(shifts(*pair)))] or last
        sharp = [pair for pair in pairs if is_sharp(list(shifts(*pair)), self.z)]
        found = [self._of_pair(*pair) for pair in (*sharp[-1:], last[-1])]
        order = (Change.REGRESSION, Change.IMPROVEMENT, Change.UNCHANGED, Change.WEAK)
        return min(found, key=lambda one: order.index(one.change))

    def _of_pair(self, old: Level, new: Level) -> Difference:
        found = list(shifts(old, new))
        times = f"{math.exp(min(found[0].change, 700)):.3g}"
        told, size = f"the mean is {times} times the baseline's", f"mean ×{times}"
        if old.slope is not None and new.slope is not None:
            told = f"the exponent went from {old.slope:.3f} to {new.slope:.3f}, and {told}"
            size += f", exponent {round(new.slope - old.slope, 3) + 0.0:+.3f}"
        return self._judged(found, f"up to n = {count(new.n)}, " * (new.n > 1) + told, size)

    def _of_falls(self, old: Curve, new: Curve) -> Iterator[Difference]:
        ratios, slower = falls.Ratios.of(old, new), falls.slowdown(old, new)
        if not slower:
            return
        if len(ratios.logs) > 2 and ratios.fallen[-1] > ratios.fallen[0] + falls.STEEP:
            covers = max(old.n[-1], new.n[-1]) < 1.5 * max(set(old.n) & set(new.n))
            if covers and abs(ratios.logs).max() < SAME_POINT:
                told = f"the factor of a step is {_factor(slower.after)}, as in the baseline"
                yield Difference(Change.UNCHANGED, told, "steps ×1")
                return
        times = f"{math.exp(slower.shift.change):.3g}"
        told = f"the factor of a step went from {_factor(slower.before)} to {_factor(slower.after)}"
        told += f", so the same fall takes {times} times the steps"
        found = self._judged([slower.shift], told, f"steps ×{times}")
        yield (found.change is Change.UNCHANGED and self._of_constant(ratios)) or found

    def _of_constant(self, ratios: falls.Ratios) -> Difference | None:
        """Further down, a change in the factor that is too small to judge must not count as one of these."""
        allowed = math.log(1.05) + self.z * ratios.errors + falls.TOLERANCE * ratios.fallen
        for (sign, change), part in itertools.product(SIGNS, (slice(EARLY), slice(None))):
            logs = sign * ratios.logs
            if len(logs) and np.median((logs - allowed)[part]) > 0 and np.median(logs) > math.log(1.05):
                times = f"{math.exp(min(np.median(ratios.logs[part]), 700)):.3g}"
                told = f"the factor of a step is the same, and the mean is {times} times the baseline's"
                return Difference(change, told, f"mean ×{times}", 1)
        return None


def _has_stalled(fall: Curve, levels: Sequence[Level]) -> bool:
    """Whether a run ends as a power, and far above where the other has fallen to."""
    reached = max(abs(mean) for n, mean in zip(fall.n, fall.mean, strict=True) if n >= 0.75 * fall.n[-1])
    if not levels or (slope := levels[-1].slope) is None or not 0 < reached < 1e-6 * max(fall.mean):
        return False
    return slope > -falls.STEEP and levels[-1].log_mean > math.log(1000 * reached)


def _factor(log: float) -> str:
    """With three digits of its distance from 1."""
    return f"{math.exp(log):.{3 + max(0, int(-math.log10(-log)))}g}"
