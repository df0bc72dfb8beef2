"""From which n on a system's formulas in n behave as they do in the end."""

import numpy as np

from ratecheck.expr.asymptotics import Asymptote, settles_at
from ratecheck.expr.sequences import Sequence
from ratecheck.model.system import System

FADED = 1e-4  # of its first values: a formula that falls faster than any power no longer counts under this


def final_from(sequence: Sequence, tolerance: float) -> float:
    """For a part of the step. One that dies out, or is switched off, is in its final form once it has."""
    if Asymptote.of(sequence).power > -np.inf:
        return settles_at(sequence, tolerance)
    n = 2.0 ** np.arange(min(60, np.log2(sequence.reach)) + 1)
    logs = np.nan_to_num(sequence.log(n), nan=-np.inf, neginf=-np.inf)
    alive = np.flatnonzero(logs > logs.max() + np.log(FADED))
    return float(2 * n[alive[-1]]) if len(alive) else 1


def schedules_final_from(system: System, tolerance: float) -> float:
    """Over the step size, and every other formula in n that the step or the metric's variables use."""
    trends = system.step_trends if system.horizon else []
    return max([1.0, *(final_from(sequence, tolerance) for sequence in (*trends, *system.columns))])
