"""Where a schedule that restarts, cycles or jumps puts a curve's peaks and troughs."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.graph import STEP
from ratecheck.expr.ops import Array, Op
from ratecheck.expr.sequences import Sequence

RISE = 1.5  # a step that grows by this much within an octave has restarted


@dataclass(frozen=True)
class Landmarks:
    n: Array
    until: int  # how far the schedule was read
    restarting: bool  # it still rises again and again there


@functools.lru_cache(maxsize=64)
def landmarks(schedule: Sequence | None, horizon: int) -> Landmarks:
    """In each half octave where the step rises: the n of its least, and some n after its largest."""
    used = graph.operations([schedule.root], STEP) if schedule else set()
    if not schedule or (schedule.smooth and Op.WHERE not in used):
        return Landmarks(np.zeros(0, np.int64), horizon, False)
    until = min(horizon, 1 << (17 if Op.CALL in used else 20 if schedule.stepwise else 22))
    found, rises, before = [np.zeros(0, np.int64)], 0, np.inf
    edges = np.unique(np.rint(2 ** np.arange(0, np.log2(until) + 0.01, 0.5)).astype(np.int64))
    for first, stop in itertools.pairwise(edges.tolist()):
        steps = schedule(np.arange(first, stop))
        least = np.minimum(np.minimum.accumulate(steps), before)
        if np.any(steps > 1.001 * least):
            top = first + np.argmax(np.where(steps > 1.001 * least, steps, 0))
            found += [
                top + 4 ** np.arange(int(np.log2(stop) / 2) + 1),
                top + np.arange(1),
                first + np.argmin(steps, keepdims=True),
            ]
        rises += 64 * first >= until and bool(np.any(steps > RISE * least))
        before = steps.min()
    n = np.unique(np.concatenate(found))
    return Landmarks(n[n <= horizon], until, rises >= 3)
