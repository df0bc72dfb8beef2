"""Setting the parts of a curve against a claimed rate."""

import dataclasses

import numpy as np

from ratecheck.diagnostics.checklist import Checklist
from ratecheck.diagnostics.conditions import Part
from ratecheck.diagnostics.ending import PLUNGES
from ratecheck.ensemble.looks import Finding, More, undecided
from ratecheck.ensemble.runs import Run
from ratecheck.ensemble.settings import Settings
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.expr.sequences import Sequence
from ratecheck.results.result import Verdict
from ratecheck.stats.limits import z_for
from ratecheck.stats.trend import Trend

SLOWER, FASTER = "more slowly", "faster"
LOG_FACTOR = (
    "the curve and the rate part slowly, as by a log factor, which is at the edge of what a run can tell"
)
TIED = 0.012  # powers this close, beyond their errors, are taken to be the same, so that log factors decide
CHEAP = 1 << 26  # path-steps
PATIENCE = 16  # more paths are tried before more steps, if at most so many times as many should do


class RateTest:
    """A decided finding has no reason yet. `refuted_as` and `by` then say how the claim failed."""

    def __init__(self, rate: Sequence, ways: tuple[str, ...], settings: Settings) -> None:
        self.rate, self.ways, self.settings, self.margin = rate, ways, settings, settings.margin
        self.form = Asymptote.of(rate)
        self.power = None if self.form.geometric else self.form.power
        self.if_infinite = Verdict.REFUTED if SLOWER in ways else Verdict.SUPPORTED
        self.z, self.support = z_for(settings.refuting_level(len(ways))), settings.z_support
        self.refuted_as, self.by = SLOWER, ""
        self._far = False

    def can_judge(self, slowest: Part) -> bool:
        """A far run does not keep how fast a fall beyond all powers is."""
        return not self.form.geometric or (
            slowest.trend.slope.value > -10 and not slowest.trend.bends(4 * self.margin)
        )

    def of_parts(self, parts: list[Part], checklist: Checklist, run: Run) -> Finding:
        """From the parts' own slopes and log factors."""
        self._far = True
        power = float(np.clip(self.form.power, PLUNGES / 2, -PLUNGES / 2))
        excess = [
            Part(
                part.cause,
                part.trend.less(power),
                (part.logs[0] - self.form.logs, part.logs[1] - self.form.logs),
            )
            for part in parts
        ]
        return self.of_excess(excess, checklist, run)

    def of_excess(self, parts: list[Part], checklist: Checklist, run: Run, plunges: bool = False) -> Finding:
        """From each part over the rate. The curve is too slow if any part is, and too fast if all are."""
        mirrored = [Part(part.cause, -part.trend, (-part.logs[1], -part.logs[0])) for part in parts]
        if (
            SLOWER in self.ways
            and not checklist.doubt(about_falling_slowly=True)
            and any(map(self._rises, parts))
        ):
            return self._refuted(SLOWER, parts)
        if doubt := checklist.doubt():
            own = parts[0].trend  # more paths may still refute it, which needs no longer run
            near = (
                SLOWER in self.ways
                and run.sampled
                and min(own.slope.value, own.limit.value) > 2 * self.margin
            )
            return (
                dataclasses.replace(doubt, more=More.PATHS) if near and not checklist.doubt(True) else doubt
            )
        if FASTER in self.ways and all(map(self._rises, mirrored)):
            return self._refuted(FASTER, mirrored)
        open_ = [part for part in parts if not self._is_bounded(part, plunges)] if SLOWER in self.ways else []
        if FASTER in self.ways and not any(self._is_bounded(part, plunges) for part in mirrored):
            open_.append(min(mirrored, key=lambda part: part.trend.slope.value))
        return self._left_open(open_[0], run) if open_ else self._supported(parts[0].trend, run)

    def _supported(self, own: Trend, run: Run) -> Finding:
        """A slight rise could pass within the margin, so a far run looks closer while that is cheap."""
        slopes = [own.slope if way == SLOWER else -own.slope for way in self.ways]
        near = any(0 < slope.high(self.support) - self.margin / 2 < self.margin for slope in slopes)
        cheap = self._far and run.sampled and run.paths * run.steps <= CHEAP
        return Finding(Verdict.SUPPORTED, "", More.PATHS if near and cheap else None)

    def _refuted(self, way: str, parts: list[Part]) -> Finding:
        by_power = any if way == SLOWER else all
        self.refuted_as = way
        self.by = (
            "" if by_power(part.trend.rises(self.margin, self.z) for part in parts) else ", by a log factor"
        )
        return Finding(Verdict.REFUTED, "")

    def _is_tied(self, trend: Trend) -> bool:
        return abs(trend.slope.value) < TIED + 2 * trend.slope.error

    def _rises(self, part: Part) -> bool:
        trend = part.trend
        if (
            part.logs[0] > 0.1
            and self.z * trend.slope.error < self.margin / 2
            and not trend.bends(self.margin)
        ):
            return self._is_tied(trend) or trend.slope.value > 0
        return trend.rises(self.margin, self.z)

    def _is_bounded(self, part: Part, plunges: bool) -> bool:
        trend = part.trend
        if part.logs[1] > 0.1 and trend.slope.high(self.support) > -TIED:
            return False
        creeps = not self.form.geometric and trend.creeps(self.margin, self.support)
        if part.cause and trend.slope.high(self.support) < -2 * self.margin:
            return True
        if self._far:  # it has no start to hide a slower part under, so it may bend as it can afford to
            return trend.ends_bounded(self.margin, self.support) and not creeps
        return trend.stays_bounded(self.margin, self.support, plunges) and not creeps

    def _left_open(self, part: Part, run: Run) -> Finding:
        trend, margin = part.trend, self.margin
        if (part.cause and not run.sampled) or (part.cause and not trend.bend.error):
            return undecided(f"{part.cause} is too near the rate to tell")
        if (
            part.logs[0] <= 0.1 < part.logs[1]
            and self._is_tied(trend)
            and self.z * trend.slope.error < margin
        ):
            return undecided(
                "its power is the rate's, and it may have a log factor, which this run cannot tell"
            )
        # A bend is left behind by more steps. More paths are tried first, if they are likely to do.
        changing = trend.bends(margin, 3 if self._far else 2) and trend.shortfall(
            margin, self.z
        ) > PATIENCE * (run.paths <= 512)
        more = (
            More.STEPS
            if changing or not run.sampled or (self._far and trend.slope.error < margin / 15)
            else More.PATHS
        )
        if (
            not self.form.geometric
            and trend.creeps(margin, self.support)
            and trend.slope.value < (margin if self._far else 2 / np.log(run.steps))
        ):
            return undecided(
                LOG_FACTOR, More.STEPS if self._far and trend.slope.error < margin / 10 else more
            )
        if more is More.STEPS:
            return undecided("the curve's slope is still changing at the end of the run", more)
        times = float(np.clip(2 * trend.shortfall(margin, self.z), 2, 6)) if self._far else 4
        return Finding(
            Verdict.INCONCLUSIVE, "the slope is too near the margin for this many paths", more, times=times
        )
