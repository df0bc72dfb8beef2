"""An audit: each situation's finding, and the verdict that they add up to."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ratecheck.auditing import rates
from ratecheck.auditing.identify import convention, identify
from ratecheck.auditing.reference import SINGLE, Claimed, Reference
from ratecheck.auditing.scenarios import LONG, PROBE, SCENARIOS, Scenario
from ratecheck.auditing.subject import Factory, described, isolated, load_factory
from ratecheck.auditing.trace import Trace, record
from ratecheck.ensemble.settings import ALPHA, Settings
from ratecheck.errors import InputError
from ratecheck.expr import spelling
from ratecheck.expr.ops import Op
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.method.rules import Rule
from ratecheck.results.result import Result, Situation, Verdict

MISCOUNTS = {
    "one step late": (1, -1),
    "one step early": (1, 1),
    "twice in each step": (2, -1),
}  # n -> a*n + b


def audit(
    factory: Factory | str,
    rule: Any = None,
    step: Any = None,
    *,
    steps: int = LONG,
    seed: int = 0,
    alpha: float = ALPHA,
    precise: bool = False,
) -> Result:
    """Compare a torch optimiser with the rule that it claims to follow. A departure is `refuted`.

    `factory(params, lr)` returns an optimiser, or a pair (optimiser, scheduler). The rule is a built-in one,
    a `Rule` or its table; with none it is identified. The step is a formula in `lr` and `n`; with none it is
    the rate that each group holds. With fewer `steps` than the default, no run is longer.
    """
    return audited(factory, Settings(seed, alpha=alpha, precise=precise), rule, step, steps)


def audited(
    factory: Factory | str, settings: Settings, rule: Any = None, step: Any = None, steps: int = LONG
) -> Result:
    if not isinstance(steps, int) or not 20 <= steps <= 100_000:
        raise InputError("steps must be a whole number from 20 to 100,000")
    if isinstance(rule, Experiment):
        keys, step = rule, rule.step if step is None and rule.mentions("lr") else step
    else:
        keys = Experiment(rule=rule) if isinstance(rule, Rule | Mapping) else Experiment(method=rule)
    # Whatever the optimiser prints must not get into the JSON on standard output.
    with isolated(), np.errstate(all="ignore"), contextlib.redirect_stdout(sys.stderr):
        return _Audit(factory, Claimed(keys, step), settings, steps).result()


class _Audit:
    def __init__(self, factory: Factory | str, claimed: Claimed, settings: Settings, steps: int) -> None:
        self.address = repr(factory) if isinstance(factory, str) else getattr(factory, "__name__", "factory")
        self.factory = load_factory(factory) if isinstance(factory, str) else factory
        self.settings, self.steps, self.stated = settings, steps, claimed
        self.probe = record(self.factory, PROBE, settings.seed)
        self.traces: dict[str, Trace] = {}
        self.scenarios = [
            dataclasses.replace(s, steps=steps if s.steps == LONG else min(s.steps, steps)) for s in SCENARIOS
        ]
        self.given = claimed.keys.method is not None or claimed.keys.rule is not None
        if self.given and np.any(~(Reference(claimed, self.probe).steps >= 0)):
            raise InputError(f'step "{claimed.step}" must be 0 or more for every n from 1')
        if self.probe.raised and not any(len(record(self.factory, s, 0).g) for s in self.scenarios):
            raise InputError(f"{self.address}(params, lr) gives no optimiser that steps: {self.probe.raised}")
        self.claimed = claimed if self.given else self._identified

    def _trace(self, scenario: Scenario) -> Trace:
        if scenario.name not in self.traces:
            self.traces[scenario.name] = record(self.factory, scenario, self.settings.seed)
        return self.traces[scenario.name]

    @functools.cached_property
    def _identified(self) -> Claimed | None:
        plain = self._trace(self.scenarios[0])
        found = identify(self.stated, self.probe)
        return next((rule for rule in found if not Reference(rule, plain).departure()), None)

    def _situation(self, scenario: Scenario) -> Situation:
        if scenario.own_options:  # only those that the rule has as numbers of the same name
            known = Reference(self.claimed, self.probe).system.coefficients if self.claimed else {}
            own = tuple(key for key in scenario.own_options if key in known and known[key].op == Op.PARAM)
            scenario = dataclasses.replace(scenario, own_options=own)
        trace, name = self._trace(scenario), scenario.name
        if scenario.resumed_at:
            departure = self._on_resuming(scenario, trace)
        else:
            departure = self._from_rule(trace, self.claimed) if self.claimed and len(trace.g) else None
        if departure:
            n, coordinate, reason = departure
            return Situation(name, Verdict.REFUTED, reason, self._code(scenario, n, trace.place(coordinate)))
        if trace.raised:
            n = len(trace.g) + 1
            hint = "; if its schedule ends there, give --steps" if n > 60 else ""
            return Situation(
                name, Verdict.REFUTED, f"step {n} raised {trace.raised}{hint}", self._code(scenario, n)
            )
        if not self.claimed and not scenario.resumed_at:
            return Situation(name, Verdict.INCONCLUSIVE, "there is no rule to compare with")
        return Situation(name, Verdict.SUPPORTED, f"{len(trace.g):,} steps")

    def _code(self, scenario: Scenario, n: int, place: tuple[int, int] | None = None) -> str:
        call = f"drive({self.address}, {scenario.name!r}, steps={n}, seed={self.settings.seed}"
        call += f", own_options={scenario.own_options}" if scenario.own_options else ""
        shown = f"[{place[0]}][{place[1]}]" if place else ""
        calls = [
            f"print({call}{more}){shown})"
            for more in ["", ", resumed_at=()"][: 1 + bool(scenario.resumed_at)]
        ]
        return "\n".join(["from ratecheck import drive", *calls])

    @property
    def _cycling(self) -> str:
        return (
            f"its scheduler changes {' and '.join(self.probe.cycled)}, which the rule needs as a formula in n"
        )

    def _on_resuming(self, scenario: Scenario, trace: Trace) -> tuple[int, int, str] | None:
        whole = record(self.factory, dataclasses.replace(scenario, resumed_at=()), self.settings.seed)
        steps = min(len(whole.x), len(trace.x))
        ours, theirs = trace.x[:steps], whole.x[:steps]
        parted = ~np.isclose(ours, theirs, 0, 1e-9 * np.nan_to_num(abs(theirs)).max(0), equal_nan=True)
        for n, i in np.argwhere(parted)[:1].tolist():
            saved = max((at for at in scenario.resumed_at if at < n), default=0)
            reason = f"resumed after step {saved}, {_told(trace, n, i, theirs[n, i], 'an unbroken run has')}"
            if not np.isclose(rate := trace.rate[n - 1, i], usual := whole.rate[n - 1, i], 1e-9, 0):
                reason += f"; the rate is {rate:.6g}, and not {usual:.6g}"
            return n, i, reason
        return None

    def _from_rule(self, trace: Trace, claimed: Claimed) -> tuple[int, int, str] | None:
        reference = Reference(claimed, trace)
        if not (found := reference.departure()):
            return (len(trace.g), 0, trace.stalled) if trace.stalled and reference.counts else None
        n, i, expected = found
        reason = _told(trace, n, i, expected, "the rule gives")
        cause = self._cause(reference, claimed, n, i)
        return n, i, f"{reason}; {cause}" if cause else reason

    def _cause(self, reference: Reference, claimed: Claimed, n: int, i: int) -> str | None:
        trace = reference.trace
        if trace.stalled:
            return trace.stalled
        if not np.allclose(trace.rate, reference.steps, 1e-6, 0) and not np.array_equal(trace.rate, trace.lr):
            counted = np.arange(1.0, len(trace.g) + 1)
            for how, (a, b) in MISCOUNTS.items():
                if np.allclose(
                    trace.rate[1:], claimed.steps(trace, np.maximum(a * counted + b, 1))[1:], 1e-6, 0
                ):
                    return f"the scheduler is stepped {how}"
            if not np.isclose(rate := trace.rate[n - 1, i], wanted := reference.steps[n - 1, i], 1e-6, 0):
                return f"the scheduler set the rate {rate:.6g}, and the step is {wanted:.6g}"
        if not trace.present.all() and not reference.departure(own_n=False):
            return "it counts n over all steps, also those in which a tensor has no gradient"
        if (other := self._identified) and not Reference(other, trace).departure():
            return convention(other, claimed)
        if trace.cycled:
            return self._cycling
        if not any(one.departure(finest=SINGLE) for one in (Reference(claimed, self.probe), reference)):
            return "it agrees only to float32 precision"
        return None

    def result(self) -> Result:
        situations = [self._situation(scenario) for scenario in self.scenarios]
        try:
            result, rate = rates.measure(self.factory, self.claimed, self.settings, self.steps)
        except Exception as error:  # the optimiser's own, in a run longer or wider than the others
            result = Result(verdict=None, reason="", engine="the optimiser")
            rate = Situation(rates.NAME, Verdict.INCONCLUSIVE, f"the run raised {described(error)}")
        departures = [situation for situation in [*situations, rate] if situation.verdict is Verdict.REFUTED]
        keys = {"step": "the rate in each group"}
        if claimed := self.claimed:
            keys = {**claimed.keys.keys(), "step": spelling.tidy(str(claimed.step or keys["step"]))}
            keys = {key: value for key, value in keys.items() if key in ("method", "rule", "let", "step")}
            name = claimed.name if self.given else f"{claimed.name}, identified by a fit"
            agreed = len(situations) + (rate.verdict is Verdict.SUPPORTED)
            verdict, reason = Verdict.SUPPORTED, f"in all {agreed} situations, it agrees with {name}"
        else:
            verdict, reason = (
                Verdict.INCONCLUSIVE,
                "no built-in rule matches it; give --step, or a [rule] of your own",
            )
        if not self.claimed and self.probe.cycled:
            reason = f"no built-in rule matches it: {self._cycling}"
        if departures:
            first, count = departures[0], f"{len(departures)} of {len(situations) + 1} situations"
            verdict, reason = (
                Verdict.REFUTED,
                f'it departs in {count}, first in "{first.name}": {first.reason}',
            )
        return dataclasses.replace(
            result,
            id=self.address.strip("'\"").rpartition(":")[2],
            kind="audit",
            verdict=verdict,
            reason=reason,
            situations=[*situations, rate],
            experiment={**keys, **result.experiment},
            seed=self.settings.seed,
        )


def _told(trace: Trace, n: int, coordinate: int, expected: float, source: str) -> str:
    actual, (tensor, element) = trace.x[n, coordinate], trace.place(coordinate)
    digits = next((k for k in range(6, 17) if f"{actual:.{k - 2}g}" != f"{expected:.{k - 2}g}"), 17)
    told = f"at step {n}, element {element} of tensor {tensor} is {actual:.{digits}g}"
    return f"{told}, and {source} {expected:.{digits}g}"
