"""What must hold for any optimiser, whatever its rule."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ratecheck.auditing.bench import Bench, other_rate
from ratecheck.auditing.comparison import Comparison, Departure
from ratecheck.auditing.habits import Lengths
from ratecheck.auditing.pairs import Pair
from ratecheck.auditing.scenarios import DOWNHILL, KNOWN, LONG, SCENARIOS, Scenario
from ratecheck.auditing.trace import SAFETY, SCHEDULER, SINGLE
from ratecheck.results.result import Situation, Verdict

Planned = tuple[str, Callable[[], Situation]]  # a situation's name, and what judges it

FINITE = "it stays finite"
FORMS = ("foreach", "fused")
# A batched kernel sorts tensors by dtype, step count and layout, and these are where that goes wrong.
IN_EACH_FORM = (
    *("several tensors", "transposed matrices", "tiny gradients", "groups with different rates"),
    *("missing gradients", "a first gradient that comes late", "float32", "bfloat16", "float16"),
    *("mixed dtypes", "complex tensors", "sparse gradients"),
)
MAXIMIZED = ("groups with different rates", "complex tensors", "sparse gradients")
# For a situation: the change that must make no difference, and how a departure names the changed run.
EQUALS: dict[str, tuple[dict[str, Any], str]] = {
    "gradients written in place": ({"reuse": False}, "the run with fresh gradients"),
    "transposed matrices": ({"layout": ""}, "the run on contiguous ones"),
    "sparse gradients": ({"sparse": ""}, "the run with dense gradients"),
    "a closure": ({"closure": False}, "the run with no closure"),
}


def planned(bench: Bench, lengths: Lengths, forms: bool) -> Iterator[Planned]:
    """With `forms`, also the options that the factory did not choose: foreach, fused and maximize."""
    yield DOWNHILL.name, functools.partial(_downhill, bench, lengths)
    for usual in SCENARIOS:
        scenario = bench.habits.fit(usual, lengths)
        if scenario.resumed_at:
            yield scenario.name, functools.partial(resumed, bench, scenario)
        elif scenario.name in EQUALS:
            yield scenario.name, functools.partial(_equal, bench, scenario, *EQUALS[scenario.name])
        elif not scenario.extreme:
            yield scenario.name, functools.partial(_sound, bench, scenario)
    if forms:
        yield from _forms(bench, lengths)


def _forms(bench: Bench, lengths: Lengths) -> Iterator[Planned]:
    settings = bench.habits.settings
    plain = {form: False for form in FORMS if form in settings}

    def case(label: str, name: str, options: dict[str, bool], other: dict[str, bool], source: str) -> Planned:
        negated = "maximize" in options
        scenario = dataclasses.replace(
            bench.habits.fit(dataclasses.replace(KNOWN[name], steps=20), lengths),
            options=tuple(options.items()),
            negated=negated,
        )
        changes = {"options": tuple(other.items())} | ({"negated": False} if negated else {})
        return f"{label}, {name}", functools.partial(_equal, bench, scenario, changes, source)

    for form in plain:
        yield from (case(form, name, plain | {form: True}, plain, "the plain form") for name in IN_EACH_FORM)
    for form in ("", *plain) if "maximize" in settings else ():
        options = plain | ({form: True} if form else {})
        flipped, label = (
            options | {"maximize": not settings["maximize"]},
            f"maximize and {form}" if form else "maximize",
        )
        yield from (case(label, name, flipped, options, "the run with both negated") for name in MAXIMIZED)
    for option in (*FORMS, "maximize"):
        if option not in settings:
            yield (
                option,
                functools.partial(Situation, option, Verdict.INCONCLUSIVE, "its groups have no such option"),
            )


def negative_rate(bench: Bench, scenario: Scenario) -> Situation | None:
    trace = bench.trace(scenario)
    for n, i in np.argwhere(trace.rate < -SCHEDULER * trace.lr)[:1].tolist():
        reason = f"at step {n + 1} the rate is {trace.rate[n, i]:.6g}, so it goes uphill"
        hint = "; if its schedule ends there, give --steps" if n else ""
        return bench.departs(scenario, reason + hint, n + 1)
    return None


def idle_closure(bench: Bench, scenario: Scenario) -> Situation | None:
    """Only a step that calls its closure once is the same step as without one."""
    trace = bench.trace(scenario)
    if scenario.closure and len(trace.g) and trace.closure_calls != len(trace.g):
        reason = f"it calls the closure {trace.closure_calls} times in {len(trace.g)} steps"
        return Situation(scenario.name, Verdict.INCONCLUSIVE, reason)
    return None


def _sound(bench: Bench, scenario: Scenario) -> Situation:
    trace = bench.trace(scenario)
    if found := negative_rate(bench, scenario):
        return found
    for n, i in np.argwhere(~np.isfinite(trace.x))[:1].tolist():
        tensor, element = trace.place(i)
        reason = f"at step {n}, element {element} of tensor {tensor} is {trace.x[n, i]}"
        return bench.departs(scenario, reason, Departure(n, i, 0))
    if trace.stalled:
        return bench.departs(scenario, trace.stalled, len(trace.g))
    finite = Situation(scenario.name, Verdict.SUPPORTED, f"{FINITE} for {len(trace.g):,} steps")
    return bench.on_error(scenario) or finite


def _equal(bench: Bench, scenario: Scenario, changes: dict[str, Any], source: str) -> Situation:
    if (error := bench.on_error(scenario)) and error.verdict is Verdict.INCONCLUSIVE:
        return error
    if idle := idle_closure(bench, scenario):
        return idle
    pair = Pair(trace := bench.trace(scenario), bench, dataclasses.replace(scenario, **changes))
    if not pair.steps:
        return error or Situation(
            scenario.name, Verdict.INCONCLUSIVE, f"{source} raised {pair.theirs.raised}"
        )
    if found := (comparison := pair.compare()).departure:
        return bench.departs(scenario, found.told(trace, f"{source} has"), found, {"but": changes})
    return error or Situation(scenario.name, *comparison.agreement(source))


def _downhill(bench: Bench, lengths: Lengths) -> Situation:
    """Under one and the same gradient, from 0, where weight decay has no pull."""
    scenario = bench.habits.fit(DOWNHILL, lengths)
    if not bench.trace(scenario).x.any():  # a schedule may hold it still at first
        scenario = bench.habits.fit(dataclasses.replace(DOWNHILL, steps=LONG), lengths)
    trace = bench.trace(scenario)
    if error := bench.on_error(scenario):
        return error
    gains = np.bincount(trace.tensor, trace.x[-1] * trace.g[0]) * (
        -1 if trace.settings.get("maximize") else 1
    )
    if (gains > 0).any():
        reason = f"in {len(trace.g)} steps under one gradient, tensor {np.argmax(gains > 0)} goes uphill"
        hint = "; if it is meant to, its groups need maximize=True" * (not trace.settings.get("maximize"))
        return bench.departs(scenario, reason + hint, len(trace.g))
    if not (gains < 0).any():
        return Situation(scenario.name, Verdict.INCONCLUSIVE, "it does not move from 0")
    return Situation(scenario.name, Verdict.SUPPORTED, f"{len(trace.g):,} steps")


def resumed(bench: Bench, scenario: Scenario) -> Situation:
    """The same code on the same numbers, so there is no rounding to allow for, except in float32 scalars."""
    trace, whole = bench.trace(scenario), bench.trace(dataclasses.replace(scenario, resumed_at=()))
    steps = min(len(trace.g), len(whole.g))
    expected = whole.x[1 : steps + 1]
    share = SAFETY * SINGLE if bench.single_scalars and "float64" in scenario.dtypes else SCHEDULER
    tolerance = share * np.maximum.accumulate(np.nan_to_num(abs(whole.x), posinf=0))[1 : steps + 1]
    comparison = Comparison(trace, expected, abs(expected - whole.x[:steps]), tolerance + 1e-300)
    recast = next((one for one in trace.recast if not one.widened_scalar), None)
    turned = f"loading turns its '{recast.key}' from {recast.old} into {recast.new}" if recast else ""
    if found := comparison.departure:
        saved = max((at for at in scenario.resumed_at if at < found.step), default=0)
        reason = f"resumed after step {saved}, {found.told(trace, 'an unbroken run has')}"
        reason += other_rate(trace, whole, found) + (f"; {turned}" if recast else "")
        return bench.departs(scenario, reason, found, {"resumed_at": ()})
    if recast:
        return bench.departs(scenario, f"resumed after step {recast.step}, {turned}", recast.step + 1)
    if len(trace.g) < len(whole.g):
        return bench.departs(scenario, f"resumed, step {steps + 1} raised {trace.raised}", steps + 1)
    if not steps:
        return bench.on_error(scenario) or Situation(scenario.name, Verdict.INCONCLUSIVE, f"{whole.raised}")
    return bench.on_error(scenario) or Situation(scenario.name, *comparison.agreement("an unbroken run"))
