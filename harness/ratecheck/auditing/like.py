"""An optimiser against another implementation of it."""

import dataclasses
import functools
from collections.abc import Iterator

from ratecheck.auditing import invariants
from ratecheck.auditing.bench import Bench, ended, in_single_precision, other_rate
from ratecheck.auditing.habits import Lengths
from ratecheck.auditing.invariants import MAXIMIZED, Planned
from ratecheck.auditing.pairs import Pair
from ratecheck.auditing.scenarios import KNOWN, PAIRED, SCENARIOS, Scenario
from ratecheck.results.result import Situation, Verdict


def planned(bench: Bench, reference: Bench, lengths: Lengths) -> Iterator[Planned]:
    """The scenarios are fitted to the reference, so what it takes, the optimiser must take too."""
    ours, theirs = bench.habits, reference.habits
    shared = {key for key, value in theirs.settings.items() if ours.settings.get(key, ()) == value}
    for usual in (*SCENARIOS, *PAIRED):
        if usual.epochs and not (ours.takes_epoch and theirs.takes_epoch):
            continue
        if usual.evaluated_at and not (ours.has_modes and theirs.has_modes):
            continue
        own = tuple(key for key in usual.own_options if key in shared)
        scenario = dataclasses.replace(theirs.fit(usual, lengths), own_options=own)
        yield (
            scenario.name,
            functools.partial(_resumed if usual.resumed_at else _alike, bench, reference, scenario),
        )
    for name in MAXIMIZED if "maximize" in shared else ():
        options = (("maximize", not theirs.settings["maximize"]),)
        scenario = dataclasses.replace(
            theirs.fit(dataclasses.replace(KNOWN[name], steps=12), lengths), options=options, negated=True
        )
        yield f"maximize, {name}", functools.partial(_alike, bench, reference, scenario)


def _alike(bench: Bench, reference: Bench, scenario: Scenario) -> Situation:
    pair = Pair(ours := bench.trace(scenario), reference, scenario)
    theirs, steps = pair.theirs, pair.steps
    comparison = pair.compare() if steps else None
    if comparison and (found := comparison.departure):
        reason = found.told(ours, "the reference has")
        if ours.stalled and not theirs.stalled:
            reason += f"; {ours.stalled}"
        elif scenario.name == SCENARIOS[0].name and not pair.compare(in_single_precision(ours)).departure:
            reason += "; it agrees only to float32 precision, which --float32-scalars accepts"
        else:
            reason += other_rate(ours, theirs, found)
        return bench.departs(scenario, reason, found, {"like": reference})
    if (
        scenario.tensor_lr and ours.raised and ours.raised.on_purpose and not steps
    ):  # a factory can convert it
        return Situation(scenario.name, Verdict.INCONCLUSIVE, f"it refuses: {ours.raised}")
    if steps < len(theirs.g):
        reason = f"step {steps + 1} raised {ours.raised}, and the reference goes on"
        return bench.departs(scenario, reason, steps + 1)
    if ours.stalled and not theirs.stalled:
        return bench.departs(scenario, ours.stalled, steps)
    if steps and theirs.returns_loss and not ours.returns_loss:
        return bench.departs(scenario, "its step returns None, and the reference's the closure's loss", 1)
    if comparison and (not theirs.raised or ended(theirs)):
        return Situation(scenario.name, *comparison.agreement("the reference"))
    if len(ours.g) > steps:
        reason = f"only the reference refuses{f' step {steps + 1}' * bool(steps)}: {theirs.raised}"
    else:
        errors = "; the reference: ".join(dict.fromkeys(map(str, (ours.raised, theirs.raised))))
        reason = f"both refuse{f' step {steps + 1}' * bool(steps)}: {errors}"
    return Situation(scenario.name, Verdict.INCONCLUSIVE, reason)


def _resumed(bench: Bench, reference: Bench, scenario: Scenario) -> Situation:
    """Its own unbroken run is a far sharper measure than the reference, unless that fails there too."""
    own, unsaved = invariants.resumed(bench, scenario), bench.trace(scenario).unsaved
    if own.verdict is not Verdict.REFUTED:
        if unsaved and not (theirs := reference.trace(scenario)).unsaved and not theirs.raised:
            reason = f"torch.save or torch.load raised {unsaved}, and the reference's state gets through"
            return bench.departs(scenario, reason, len(bench.trace(scenario).g))
        return own
    if invariants.resumed(reference, scenario).verdict is Verdict.SUPPORTED:
        return own
    both = _alike(bench, reference, scenario)
    if both.verdict is Verdict.REFUTED or bench.trace(scenario).raised:
        return both
    return Situation(
        scenario.name, Verdict.INCONCLUSIVE, f"both differ from their unbroken runs: {own.reason}"
    )
