"""How far rounding alone can move a run that has no noise.

At a kink the last bit decides which way a step goes, so another processor or engine takes another path. Its
baseline must carry that as an error, or the gate would call the difference a regression.

So the run is repeated by twins with noise of 1e-14 times x, and its errors are its distance from them. An
instance in T dimensions gets no twins.
"""

import dataclasses
import math

import numpy as np

from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.model.build import read_system
from ratecheck.results.result import Level

TWINS, LONGEST = 16, 1 << 16
STEERED = 1e-6  # a distance from the twins that their noise alone does not explain


def with_rounding_errors(trial: Trial, levels: list[Level]) -> Work[list[Level]]:
    """The levels that twins reach, each with their distance from it. They get noise in the last bits of x."""
    system = trial.system
    levels_in_reach = [level for level in levels if level.n <= LONGEST]
    if trial.noisy or not system.kinked or system.growing or not levels_in_reach:
        return levels
    slope = abs(system.loss.gradients(system.start[None])).max() / max(abs(system.start).max(), 1)
    noise = f"uniform({1e-14 * (slope or 1):.1e}*abs(x))"
    shaken = read_system(dataclasses.replace(system.stated, noise=noise), system.horizon)
    if system.one_sided:
        shaken = shaken.made_one_sided()
    settings, until = dataclasses.replace(trial.settings, simulate=True), levels_in_reach[-1].n
    run = Trial(shaken, trial.name, settings, trial.expectation).long_run(until)
    yield from run.grow(TWINS, until)
    twins = {level.n: level for level in run.levels(until)}
    found = [_widened(level, twins[level.n]) for level in levels if level.n in twins]
    if found and found[-1].log_mean_error > STEERED:  # when the paths part is itself chance
        return [level for level in found if level.n >= min(SHORTEST, found[-1].n)]
    return found


def _widened(own: Level, twins: Level) -> Level:
    def distance(value: float, mean: float, error: float) -> float:
        return float(np.hypot(value - mean, error * math.sqrt(TWINS)))

    own = dataclasses.replace(
        own, log_mean_error=distance(own.log_mean, twins.log_mean, twins.log_mean_error)
    )
    if own.slope is None or twins.slope is None:
        return own
    return dataclasses.replace(own, slope_error=distance(own.slope, twins.slope, twins.slope_error or 0))
