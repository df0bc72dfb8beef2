"""Each situation against a rule, stated or identified, with the likely cause of a departure."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from ratecheck.auditing import invariants
from ratecheck.auditing.bench import Bench, in_single_precision
from ratecheck.auditing.comparison import Departure
from ratecheck.auditing.habits import Lengths, shrunk
from ratecheck.auditing.invariants import Planned
from ratecheck.auditing.rules.identify import convention, identify
from ratecheck.auditing.rules.reference import Claimed, Reference
from ratecheck.auditing.scenarios import LONG_RUN, MANY, ONE, PROBE, SCENARIOS, Scenario
from ratecheck.errors import InputError
from ratecheck.expr.ops import Op
from ratecheck.model.inputs.keys import MAX_DIMENSION
from ratecheck.results.result import Situation, Verdict

MISCOUNTS = {
    "one step late": (1, -1),
    "one step early": (1, 1),
    "twice in each step": (2, -1),
}  # n -> a*n + b
SEARCHES = 4  # departures for which other rules are tried; later ones mostly share their cause
SCHEDULE = "the schedule"


class RuleJudge:
    def __init__(self, bench: Bench, stated: Claimed, lengths: Lengths) -> None:
        self.bench, self.stated, self.lengths = bench, stated, lengths
        probe = self._fit(PROBE)
        self.probe = bench.trace(dataclasses.replace(probe, shapes=tuple(map(shrunk, probe.shapes))))
        self.given = stated.keys.method is not None or stated.keys.rule is not None
        self.unmatched, self._searches = "no built-in rule matches it", 0
        if (self.given or stated.step is not None) and len(self.probe.g):
            steps = Reference(stated, self.probe).steps if self.given else stated.steps(self.probe)
            if stated.step is not None and np.any(~(steps >= 0)):
                raise InputError(f'step "{stated.step}" must be 0 or more for every n from 1')
        self.claimed = stated if self.given else self._for_every_shape(self._identified)
        if not self.claimed and self.probe.cycled:
            self.unmatched += f": {self._cycling}"

    def _fit(self, scenario: Scenario) -> Scenario:
        return self.bench.habits.fit(scenario, self.lengths)

    @functools.cached_property
    def _identified(self) -> Claimed | None:
        return next(
            (rule for rule in identify(self.stated, self.probe) if not self.plainly_departs(rule)), None
        )

    def plainly_departs(self, rule: Claimed) -> bool:
        return bool(Reference(rule, self.bench.trace(self._fit(ONE))).compare().departure)

    def _for_every_shape(self, rule: Claimed | None) -> Claimed | None:
        """Nobody claimed this rule, so having another for some shapes is no departure."""
        for shape in self._fit(MANY).shapes if rule else ():
            trace = self.bench.trace(dataclasses.replace(self._fit(ONE), shapes=(shape,), steps=PROBE.steps))
            if (
                rule
                and len(trace.g)
                and np.isfinite(trace.x).all()
                and Reference(rule, trace).compare().departure
            ):
                size = "×".join(map(str, shape)) or "a scalar"
                self.unmatched = f"it follows {rule.name} on small vectors, but not on the shape {size}"
                return None
        return rule

    def planned(self, claimed: Claimed) -> Iterator[Planned]:
        known = Reference(claimed, self.probe).system.coefficients
        for usual in SCENARIOS:
            # A group's own options count only where the rule has numbers of the same names.
            own = tuple(key for key in usual.own_options if key in known and known[key].op == Op.PARAM)
            scenario = dataclasses.replace(self._fit(usual), own_options=own)
            if scenario.resumed_at:
                yield scenario.name, functools.partial(invariants.resumed, self.bench, scenario)
            else:
                yield scenario.name, functools.partial(self._situation, claimed, scenario)
        long = self.bench.trace(self._fit(LONG_RUN))
        if claimed.step is None and (
            self.bench.habits.scheduled or not np.allclose(long.rate, long.lr, 1e-6, 0)
        ):
            reason = "the rates were taken as it set them; give --step to check them"
            yield SCHEDULE, functools.partial(Situation, SCHEDULE, Verdict.INCONCLUSIVE, reason)

    def _situation(self, claimed: Claimed, scenario: Scenario) -> Situation:
        bench, trace = self.bench, self.bench.trace(scenario)
        error = bench.on_error(scenario)
        if error and not len(trace.g):
            return error
        if found := invariants.idle_closure(bench, scenario) or (
            invariants.negative_rate(bench, scenario) if claimed.step is None else None
        ):
            return found
        if len(trace.tensor) > MAX_DIMENSION[False]:
            reason = f"it has {len(trace.tensor):,} numbers, and a rule takes up to {MAX_DIMENSION[False]:,}"
            return Situation(scenario.name, Verdict.INCONCLUSIVE, reason)
        reference = Reference(claimed, trace)
        comparison = reference.compare()
        departure = comparison.departure
        if departure and trace.cycled and not trace.present.all() and claimed.keys.rule is not None:
            reason = f"its scheduler changes {' and '.join(trace.cycled)} at every step, and a [rule]'s n"
            return Situation(scenario.name, Verdict.INCONCLUSIVE, f"{reason} counts only a tensor's own")
        if departure:
            reason, cause = (
                departure.told(trace, "the rule gives"),
                self._cause(reference, claimed, departure),
            )
            return bench.departs(scenario, f"{reason}; {cause}" if cause else reason, departure)
        if trace.stalled and reference.counts:
            return bench.departs(scenario, trace.stalled, len(trace.g))
        verdict, reason = comparison.agreement("the rule, when it is computed in this dtype")
        if verdict is Verdict.SUPPORTED and (usable := int(reference.usable.sum())) < len(trace.g):
            reason = f"{usable:,} steps, after which the step's formula is negative or undefined"
        return error or Situation(scenario.name, verdict, reason)

    @property
    def _cycling(self) -> str:
        return (
            f"its scheduler changes {' and '.join(self.probe.cycled)}, which the rule needs as a formula in n"
        )

    def _cause(self, reference: Reference, claimed: Claimed, found: Departure) -> str | None:
        trace, at = reference.trace, (found.step - 1, found.coordinate)
        if trace.stalled:
            return trace.stalled
        if not np.allclose(trace.rate, reference.steps, 1e-6, 0) and not np.array_equal(trace.rate, trace.lr):
            counted = np.arange(1.0, len(trace.g) + 1)
            for how, (a, b) in MISCOUNTS.items():
                if np.allclose(
                    trace.rate[1:], claimed.steps(trace, np.maximum(a * counted + b, 1))[1:], 1e-6, 0
                ):
                    return f"the scheduler is stepped {how}"
            if not np.isclose(rate := trace.rate[at], wanted := reference.steps[at], 1e-6, 0):
                return f"the scheduler set the rate {rate:.6g}, and the step is {wanted:.6g}"
        self._searches += 1
        if self._searches > SEARCHES:
            return None
        if not trace.present.all() and not reference.compare(own_n=False).departure:
            return "it counts n over all steps, also those in which a tensor has no gradient"
        if (other := self._identified) and not Reference(other, trace).compare().departure:
            return convention(other, claimed)
        if trace.cycled:
            return self._cycling
        if not any(
            Reference(claimed, in_single_precision(t)).compare().departure for t in (self.probe, trace)
        ):
            return "it agrees only to float32 precision, which --float32-scalars accepts"
        return None
