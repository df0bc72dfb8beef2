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
CANCELLATION = 1e3  # 1 - 0.999 loses three digits


def _nearby(values: Array) -> Array:
    return maximum_filter1d(values, 2 * NEARBY + 1, axis=0, mode="nearest")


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
        for steps in dict.fromkeys([min(first.step + 4 * NEARBY, self.steps), self.steps]):
            shorter, spread = dataclasses.replace(self.scenario, steps=steps), np.zeros_like(move)
            for copy in range(COPIES):
                shaken = self.reference.run(shorter, ours, Shake(copy, working)).x[1:]
                apart = abs(shaken - expected[: len(shaken)]) - rounding[: len(shaken)] / 2
                apart[~np.isfinite(shaken)] = np.inf
                apart[~np.isfinite(expected[: len(shaken)])] = 0
                spread[: len(shaken)] = np.fmax(spread[: len(shaken)], apart)
                tolerance = least + SAFETY * ours.spread_over(_nearby(ours.most(spread)))
                if not (last := (found := dataclasses.replace(found, tolerance=tolerance)).departure):
                    return found
            if last and last.step + NEARBY <= steps:
                break
        return found
