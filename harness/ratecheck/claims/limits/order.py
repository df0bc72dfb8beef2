"""Orders in a parameter: limit(E[m]) or steps_to(E[m] < a) is O(r), Omega(r) or Theta(r) as h -> 0 or inf.

Each value gives a point (`points.py`). The slope of the last three points is set against that of the three up
to those, and there is no verdict while the two differ. Values go on over six decades, or until a point is
costly.
"""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.claims.limits import points
from ratecheck.claims.limits.points import Point
from ratecheck.ensemble.looks import Finding, undecided
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.settings import Settings
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.instances.space import Range, read_axis
from ratecheck.model.build import read_system
from ratecheck.model.inputs.experiment import Experiment, mentions
from ratecheck.model.inputs.keys import read_number, require_free
from ratecheck.results.result import Curve, Exponent, Level, Result, Verdict
from ratecheck.stats.limits import Estimate, z_for
from ratecheck.stats.orders import slope_of

NEEDED = 5  # points: the last three give the slope, and the three up to those the slope before it
MOST_VALUES, MOST_FAILURES = 24, 12  # the first values may be too far from the limit to run at all
FAR_ENOUGH = 2.0**20  # the ratio of the last value to the first
SIGNS = {"O": (1,), "Omega": (-1,), "Theta": (1, -1)}  # of a slope over the claimed one that refutes each


@dataclass(frozen=True)
class Order(AboutRuns):
    threshold: str | None  # of steps_to; None for a limit
    order: str
    rate: str
    parameter: str
    to_zero: bool
    kind = "order"

    def unused_keys(self, experiment: Experiment) -> Iterator[tuple[str, str]]:
        yield from super().unused_keys(experiment)
        if self.threshold and experiment.at is not None:
            yield "at", "'at' has no effect on steps_to, which looks at every n; remove it"

    def begin(self, experiment: Experiment, settings: Settings) -> tuple[list[Trial], Work[Result]]:
        require_free("as", self.parameter)
        plain = dataclasses.replace(
            experiment, vary={}, let={k: v for k, v in experiment.let.items() if k != self.parameter}
        )
        if not (
            plain.mentions(self.parameter) or mentions(f"{self.metric} + {self.threshold}", self.parameter)
        ):
            raise InputError(f"no formula uses '{self.parameter}', so nothing changes with it")
        values, refusals = self._values(experiment), []
        for value in values[:MOST_FAILURES]:
            try:
                first = self._trial(plain, value, settings)
            except InputError as error:
                refusals.append(InputError(f"with {self.parameter} = {value:g}: {error}"))
                continue
            self._claimed(first)
            return [first], first.charged(
                _Judge(self, first, plain).judge(values[len(refusals) :], self.parameter in experiment.vary)
            )
        raise refusals[0]

    def _values(self, experiment: Experiment) -> list[float]:
        """Towards the limit: those of [vary], or else by factors of 2, from that in [let] if it is there."""
        name, factor = self.parameter, 0.5 if self.to_zero else 2.0
        if name not in experiment.vary:
            first = (
                read_number(f"[let] {name} =", experiment.let[name], {}) if name in experiment.let else factor
            )
            values = [first * factor**k for k in range(MOST_VALUES)]
        elif isinstance(axis := read_axis(name, experiment.vary[name]), Range):
            count = int(np.clip(np.log2(axis.high / axis.low) + 1, NEEDED, 12)) if axis.low > 0 else 1
            values = np.geomspace(max(axis.low, 1e-300), axis.high, count).tolist() if axis.low > 0 else [0]
            whole = not (
                self.to_zero or axis.low % 1 or axis.high % 1
            )  # it may be a batch size or a dimension
            values = list({round(v) if whole else float(f"{v:.4g}") for v in values})
        else:
            values = axis
        if min(values) <= 0 or len(values) < NEEDED:
            raise InputError(f"an order in {name} needs {NEEDED} values of it or more, all above 0")
        return sorted(values, reverse=self.to_zero)

    def _trial(self, plain: Experiment, value: float, settings: Settings) -> Trial:
        experiment = dataclasses.replace(plain, let={self.parameter: value, **plain.let})
        return self.trials(read_system(experiment), settings)[0]

    def _claimed(self, trial: Trial) -> float:
        if not 0 < (value := read_number("rate", self.rate, trial.system.let)) < np.inf:
            raise InputError(f"the rate {self.rate} must be positive as {self.parameter} nears its limit")
        return value


class _Judge:
    def __init__(self, claim: Order, first: Trial, plain: Experiment) -> None:
        self.claim, self.first, self.plain, self.settings = claim, first, plain, first.settings
        self.found: list[tuple[float, Point, float]] = []  # with the claimed rate's value
        self.label = (
            f"steps to {first.label} < {claim.threshold}"
            if claim.threshold
            else f"the limit of {first.label}"
        )
        self.exponent: Exponent | None = None
        self.has_logs = bool(re.search(r"\b(log|ln)", claim.rate))

    def judge(self, values: list[float], stated: bool) -> Work[Result]:
        claim, failures, stop, cost, last = self.claim, 0, "", 0.0, None
        finding = undecided("")
        for i, value in enumerate(values):
            before = self.first.spent
            try:
                trial = claim._trial(
                    self.plain,
                    value,
                    dataclasses.replace(self.first.settings, seed=(self.settings.seed + i) % 2**64),
                )
                trial.ledger, rate = self.first.ledger, claim._claimed(trial)
                last = (
                    yield from points.steps_to(claim.threshold, trial)
                    if claim.threshold
                    else points.level(trial)
                )
            except InputError as error:
                if not self.found:
                    raise
                stop = f"with {claim.parameter} = {value:g}, {error}"
                break
            if np.isnan(last.value):
                stop, failures = f"with {claim.parameter} = {value:g}, {last.reason}", failures + 1
                if self.found or failures == MOST_FAILURES:
                    break
                continue
            self.found.append((value, last, rate))
            finding, cost, stop = self._find(), self.first.spent - before, ""
            dear = cost > trial.budget / 16 or (
                not last.run.sampled and not trial.linear and last.run.steps > 1 << 21
            )
            far = abs(np.log(value / self.found[0][0])) >= np.log(FAR_ENOUGH)
            if not stated and finding.verdict is not Verdict.INCONCLUSIVE and (dear or far):
                break
        if finding.verdict is Verdict.INCONCLUSIVE or (stop and last and last.run.overflowed):
            said = finding.reason if finding.verdict is Verdict.INCONCLUSIVE else ""
            finding = undecided("; ".join(filter(None, [said, stop])))
        assert last
        return self._result(finding, self.found[-1][1] if self.found else last)

    def _find(self) -> Finding:
        claim, margin = self.claim, self.settings.margin
        if len(self.found) < NEEDED:
            return undecided(f"only {len(self.found)} of the {NEEDED} values that it needs gave a point")
        value, level, error, rate = np.array([(h, p.value, p.error, r) for h, p, r in self.found[-NEEDED:]]).T
        if not level.all():
            if level.any():
                return undecided(f"{self.label} is 0 for some values and not for others")
            return Finding(Verdict.SUPPORTED if claim.order == "O" else Verdict.REFUTED, f"{self.label} is 0")
        x = np.log(value) * (-1 if claim.to_zero else 1)
        earlier, slope = (
            slope_of(x[part], np.log(level / rate)[part], error[part]) for part in (slice(3), slice(2, 5))
        )
        own = slope_of(np.log(value[2:]), np.log(level[2:]), error[2:])
        change = Estimate(slope.value - earlier.value, 1.25 * float(np.hypot(slope.error, earlier.error)))
        width = self.settings.z_support * own.error + abs(change.value) + 1e-3
        self.exponent = Exponent(own.value, own.value - width, own.value + width)
        told = (
            f"{self.label} goes as {claim.parameter}^{own.value:.2f} near {claim.parameter} = {value[-1]:.3g}"
        )
        # A log factor's slope fades as 1/x, and the rest of a transient's faster.
        ahead = max(abs(x[3]) / (x[3] - x[1]), 2) if self.has_logs or change.error < margin / 20 else 1
        if abs(change.value) - 2 * change.error > margin / 2 * max(1, abs(slope.value) / margin / 2):
            return undecided(f"{told}, but that slope is still changing")
        z, signs = z_for(self.settings.refuting_level(2 * MOST_VALUES // 8)), SIGNS[claim.order]
        for sign in signs:
            if sign * slope.value + min(0, ahead * sign * change.value) - z * slope.error > margin:
                more = "more" if sign > 0 else "less"
                return Finding(
                    Verdict.REFUTED, f"{told}, and so grows to be {more} than any multiple of {claim.rate}"
                )
        tops = [sign * slope.value + max(0, sign * change.value - change.error) for sign in signs]
        if max(tops) + self.settings.z_support * slope.error > margin:
            return undecided(f"{told}, which is too near the margin to tell")
        if any(
            sign * slope.value - 3 * slope.error > max(0.3 * margin, 0.75 * sign * earlier.value)
            for sign in signs
        ):
            return undecided(f"{told}, and parts slowly from {claim.rate}, as by a log factor")
        return Finding(Verdict.SUPPORTED, f"{told}, which agrees with {claim.order}({claim.rate})")

    def _result(self, finding: Finding, last: Point) -> Result:
        claim, found, details = self.claim, sorted(self.found, key=lambda one: one[0]), dict[str, Any]()
        if found:
            value, level, error, rate = np.array([(h, p.value, p.error, r) for h, p, r in found]).T
            low, high = (level * (1 + side * 1.96 * error) for side in (-1, 1))
            predicted = rate * last.value / self.found[-1][2]
            details = {
                "curve": Curve(
                    value.tolist(), level.tolist(), low.tolist(), high.tolist(), predicted.tolist()
                ),
                "n_range": (float(value[0]), float(value[-1])),
                "levels": {
                    f"{claim.parameter} = {h:.12g}": [
                        Level(1, float(np.log(p.value)), float(p.error), None, None)
                    ]
                    for h, p, _ in found
                    if p.value
                },
            }
        if self.exponent:
            (a, _, before), (b, _, after) = self.found[-3], self.found[-1]
            details |= {
                "exponent": self.exponent,
                "predicted_exponent": float(np.log(after / before) / np.log(b / a)),
            }
        result = Result(
            verdict=finding.verdict,
            reason=finding.reason,
            engine=last.run.engine_name,
            paths=last.run.paths,
            steps=last.run.steps,
            conditions=last.conditions,
            label=self.label,
            variable=claim.parameter,
            order={"O": "Omega", "Omega": "O"}.get(claim.order, claim.order)
            if claim.to_zero
            else claim.order,
        )
        return dataclasses.replace(result, **details)
