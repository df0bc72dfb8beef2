"""A comparison in the long run, from a far run of each side.

Far runs of equal rates are compared at one common factor in the step, where that factor cancels.
"""

import dataclasses

import numpy as np

from ratecheck.diagnostics.averages import FIRST_TERMS
from ratecheck.diagnostics.checklist import Checklist
from ratecheck.diagnostics.conditions import Part
from ratecheck.diagnostics.ending import Ending, ending
from ratecheck.ensemble.looks import Finding, More, undecided
from ratecheck.ensemble.runs import Run, Work
from ratecheck.ensemble.trial import Trial
from ratecheck.model.system import Pace
from ratecheck.results.result import Verdict

SLOPE_ERROR = 0.012


def endings(trials: tuple[Trial, Trial]) -> Work[list[Ending] | None]:
    """How each side ends, measured well enough to compare. None unless both are."""
    margin, found = trials[0].settings.margin, []

    def measured(parts: list[Part], checklist: Checklist, run: Run) -> Finding:
        if doubt := checklist.doubt():
            return doubt
        if parts[0].trend.bends(margin):
            return undecided("the slope is still changing", More.STEPS)
        precise = parts[0].trend.slope.error <= SLOPE_ERROR
        return Finding(Verdict.SUPPORTED, "") if precise else undecided("the slope is too rough", More.PATHS)

    for trial, share in zip(trials, (1 / 4, 1 / 2), strict=True):
        if (
            not (one := (yield from ending(trial, measured, share)))
            or one.finding.verdict is not Verdict.SUPPORTED
        ):
            return None
        found.append(one)
    return found


def lower_by_rate(sides: list[Ending], margin: float, z: float) -> int | None:
    """The side whose curve falls faster, if one clearly does."""
    for lower in (0, 1):
        own, other = (sides[i].slowest.trend for i in (lower, 1 - lower))
        most = max(max(part.trend.slope.high(z), part.trend.limit.value) for part in sides[lower].parts)
        if np.isfinite(own.slope.value) and most < min(other.slope.low(z), other.limit.value) - margin / 2:
            return lower
    return None


def common_pace(sides: list[Ending]) -> Pace | None:
    """One at which the ratio of two curves of the same rate is the real ratio, if there is one.

    Both must follow one power of the step, so that a common factor in it cancels.
    """
    first, second = (side.far.trial.system for side in sides)
    slopes = [side.slowest.trend.slope.value for side in sides]
    alike = first.loss.gradient(first.x) is second.loss.gradient(second.x) and first.domain == second.domain
    alike &= (first.iterate is first.x) == (second.iterate is second.x)
    if (
        not alike
        or any(side.far.pace.smoothed for side in sides)
        or any(_has_other_parts(side) for side in sides)
        or abs(slopes[0] - slopes[1]) > 0.06
    ):
        return None
    paces = [side.far.pace for side in sides]
    lead_in, stride = (max(getattr(pace, name) for pace in paces) for name in ("lead_in", "stride"))
    factor = max(pace.factor for pace in paces)
    fading = max(slopes) < -0.1 and first.step_form == second.step_form
    if not (
        fading or (max(slopes) < -0.1 and stride == 1) or factor == 1 == min(pace.factor for pace in paces)
    ):
        return None
    return dataclasses.replace(paces[0], factor=factor, stride=stride, lead_in=lead_in, short_average=False)


def _has_other_parts(side: Ending) -> bool:
    """Than the measured curve, and first terms of an average that fade well before it."""
    own, *others = side.parts
    fast = own.trend.slope.value - 0.4
    return any(part.cause != FIRST_TERMS or part.trend.slope.value > fast for part in others)
