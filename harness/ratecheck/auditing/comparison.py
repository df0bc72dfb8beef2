"""A run against the values that it should have had: where it departs, and whether a fault could show."""

import functools
from dataclasses import dataclass

import numpy as np

from ratecheck.auditing.trace import FINEST, Trace
from ratecheck.expr.ops import Array
from ratecheck.results.result import Verdict
from ratecheck.stats.limits import first_true

RESOLVED = 100  # rounding errors of the parameter; a smaller update may drown in them with no harm done
FADED = 1e-6  # of the largest update so far; a schedule has then ended in all but name
BLIND = 0.1  # of a tensor's steps; sign changes alone stay below this
NOT_FINITE = "it is not finite"
WITHHELD = "the tolerance is as large as the update"


@dataclass(frozen=True)
class Departure:
    step: int
    coordinate: int
    expected: float

    def told(self, trace: Trace, source: str) -> str:
        actual, (tensor, element) = trace.x[self.step, self.coordinate], trace.place(self.coordinate)
        apart = (k for k in range(6, 17) if f"{actual:.{k - 2}g}" != f"{self.expected:.{k - 2}g}")
        digits = next(apart, 17)
        told = f"at step {self.step}, element {element} of tensor {tensor} is {actual:.{digits}g}"
        return f"{told}, and {source} {self.expected:.{digits}g}"


@dataclass(frozen=True)
class Comparison:
    """Arrays are (step, coordinate). Where the tolerance is not finite, any finite value passes."""

    trace: Trace
    expected: Array
    move: Array  # the size of the expected update
    tolerance: Array
    judged: Array | bool = True  # where `expected` is known
    on_average: Array | bool = False  # (step, tensor): where a tolerance on the mean is well below the update

    @property
    def actual(self) -> Array:
        return self.trace.x[1 : len(self.expected) + 1]

    @property
    def excess(self) -> Array:
        """Each difference, over its tolerance."""
        finite, should = np.isfinite(self.actual), np.isfinite(self.expected)
        excess = np.nan_to_num(abs(self.actual - self.expected) / self.tolerance, posinf=np.inf)
        excess = np.where(finite & should, excess, np.where(finite == should, 0, np.inf))
        return np.where(self.judged, excess, 0)

    @functools.cached_property
    def departure(self) -> Departure | None:
        if (abs(self.actual - self.expected) < self.tolerance).all():
            return None
        excess = self.excess
        if (i := first_true(excess.max(1) > 1)) is None:
            return None
        worst = int(np.argmax(excess[i]))
        return Departure(int(i) + 1, worst, float(self.expected[i, worst]))

    def agreement(self, source: str) -> tuple[Verdict, str]:
        """What a run with no departure is worth."""
        trace, steps = self.trace, len(self.expected)
        if (i := first_true(~np.isfinite(abs(self.actual).max(1)))) is not None:
            return Verdict.INCONCLUSIVE, f"{NOT_FINITE} from step {i + 1}, and neither is {source}"
        rounding = RESOLVED * np.maximum(trace.epsilon, FINEST) * abs(self.actual) + trace.smallest
        seen = trace.most((self.tolerance < self.move) & self.judged) | self.on_average
        size = trace.most(self.move)
        matters = trace.most((self.move > rounding) & self.judged) & (size > FADED * np.fmax.accumulate(size))
        blind = matters & ~seen
        if (blind.sum(0) > BLIND * (blind | seen).sum(0)).any():
            return Verdict.INCONCLUSIVE, f"{WITHHELD} in {blind.any(1).sum():,} of {steps:,} steps"
        if not seen.any():
            return Verdict.INCONCLUSIVE, "nothing moves by more than rounding, so nothing was compared"
        return Verdict.SUPPORTED, f"{steps:,} steps"
