"""Two runs that should agree. The tolerance is how far the second, the reference, moves under rounding.

The reference takes each step from the first run's parameters and with its gradient, so only the states can
drift apart. A difference of a few rounding errors passes at once. For a larger one, the reference runs again
with rounding errors put in, to see how much it magnifies them.
"""

import dataclasses

import numpy as np
from scipy.ndimage import maximum_filter1d

from ratecheck.auditing.bench import Bench
from ratecheck.auditing.comparison import Comparison
from ratecheck.auditing.scenarios import Scenario
from ratecheck.auditing.trace import FINEST, SAFETY, SCHEDULER, SINGLE, Shake, Trace
from ratecheck.expr.ops import Array

COPIES = 4
NEARBY = 8  # steps on each side; one step's update or error can be small by chance
GROSS = 1e3  # times the tolerance from the first pair of copies, which the second will not make up
AMPLE = 256  # numbers in an average, before it is judged
SHARE = 0.03  # of the update, which an average may be off by in any case: four rounding errors of bfloat16
CANCELLATION = 1e3  # 1 - 0.999 loses three digits


def _nearby(values: Array, axis: int = 0) -> Array:
    return maximum_filter1d(values, 2 * NEARBY + 1, axis=axis, mode="nearest")


class Pair:
    def __init__(self, ours: Trace, reference: Bench, scenario: Scenario) -> None:
        self.ours, self.reference, self.scenario = ours, reference, scenario
        self.theirs = reference.run(scenario, ours)
        self.steps = min(len(ours.g), len(self.theirs.g))

    def compare(self, ours: Trace | None = None) -> Comparison:
        """`ours` is the first run with other precisions."""
        ours = ours or self.ours
        before, expected = ours.x[: self.steps], self.theirs.x[1 : self.steps + 1]
        move = np.nan_to_num(abs(expected - before), posinf=0)
        working = np.maximum(self.reference.habits.working_epsilon(self.scenario, ours), FINEST)
        own = np.maximum(ours.epsilon, np.minimum(working, SINGLE))
        # Decay and update are each rounded into the parameter, in both runs.
        rounding = 2 * own * np.fmax(abs(before), abs(expected)) + SAFETY * ours.smallest
        size = _nearby(ours.most(move))
        coefficients = np.maximum(CANCELLATION * np.minimum(own, SINGLE), SCHEDULER)
        least = rounding + (SAFETY * working + coefficients) * ours.spread_over(size)
        # A recursive schedule keeps the errors that it made at its highest.
        least += 1e-3 * coefficients * ours.spread_over(np.maximum.accumulate(size))
        found = Comparison(ours, expected, move, least)
        if not (first := found.departure):
            return found
        # A fault mostly shows early, so the whole run is repeated only if its start does not settle it.
        for steps in dict.fromkeys([min(first.step + 2 * NEARBY, self.steps), self.steps]):
            spread = _Spread(found, rounding, working)
            for copy in range(COPIES):
                shorter = dataclasses.replace(self.scenario, steps=steps)
                spread.add(self.reference.run(shorter, ours, Shake(copy, working)).x[1:])
                if not (last := (widened := spread.widened()).departure):
                    return widened
                if copy == 1 and last.step + NEARBY <= steps and widened.excess[last.step - 1].max() > GROSS:
                    return widened
            if last and last.step + NEARBY <= steps:
                break
        return widened


class _Spread:
    """How far the copies went from the reference: at most, on average, and on average along the update.

    The most must allow for a sign that flips, or for a noisy orthogonalisation, and can hide a fault that is
    smaller but everywhere. So a tensor gets that allowance only while its averages are like the copies'.
    """

    def __init__(self, found: Comparison, rounding: Array, working: Array) -> None:
        self.found, self.rounding, trace = found, rounding, found.trace
        self._update = np.nan_to_num(found.expected - trace.x[: len(found.move)], posinf=0, neginf=0)
        self._most, self._averages = np.zeros_like(found.move), np.zeros_like(self._averaged(found.move))
        # Errors pile up along the update in a coarse state, and not in a coarse computation on a fine one.
        self._unbiased = trace.most((working > trace.epsilon)[None])
        self._ample = trace.total(np.ones_like(found.move)).cumsum(0) >= AMPLE

    def _averaged(self, apart: Array) -> Array:
        """Both averages over the steps so far, as shares of the update: (2, step, tensor)."""
        trace, size = self.found.trace, self.found.move
        apart = np.sign(apart) * np.maximum(abs(apart) - self.rounding, 0)
        shares = [
            trace.total(abs(apart)) / trace.total(size + self.rounding),
            trace.total(apart * self._update) / trace.total((size + self.rounding) ** 2),
        ]
        return abs(np.nan_to_num(shares, posinf=0, neginf=0).cumsum(1)) / np.arange(1, len(size) + 1)[:, None]

    def add(self, shaken: Array) -> None:
        expected, apart = self.found.expected[: len(shaken)], np.zeros_like(self._most)
        apart[: len(shaken)] = np.where(np.isfinite(shaken), shaken - expected, np.inf)
        apart[~np.isfinite(self.found.expected)] = 0
        self._most = np.fmax(self._most, abs(apart) - self.rounding / 2)
        self._averages = np.where(
            np.logical_or.accumulate(self.found.trace.most(np.isinf(apart))),
            np.inf,
            np.maximum(self._averages, self._averaged(apart)),
        )

    def widened(self) -> Comparison:
        found, trace = self.found, self.found.trace
        allowed = SAFETY * _nearby(self._averages, axis=1) + SHARE
        far, biased = self._averaged(found.actual - found.expected) > allowed
        unlike = _nearby((far | (biased & self._unbiased)) & self._ample)
        allowance = np.where(unlike, 0, SAFETY * _nearby(trace.most(self._most)))
        sharp = self._ample & (allowed[0] < 0.5) & trace.most(found.tolerance < found.move)
        tolerance = found.tolerance + trace.spread_over(allowance)
        return dataclasses.replace(found, tolerance=tolerance, on_average=sharp)
