"""The rate and the constant of the real optimiser, beside those of its rule."""

import dataclasses

import numpy as np

from ratecheck.auditing.bench import Bench
from ratecheck.auditing.habits import Lengths
from ratecheck.auditing.rules.driven import LOSS, LR, DrivenTrial, couples, metric
from ratecheck.auditing.rules.reference import Claimed
from ratecheck.auditing.scenarios import LONG, LONG_RUN
from ratecheck.claims.measure import Suggest
from ratecheck.claims.parse import parse
from ratecheck.claims.rate import Rate
from ratecheck.ensemble.driver import drive
from ratecheck.ensemble.precision import sharpened
from ratecheck.ensemble.runs import T, Work
from ratecheck.ensemble.settings import Settings
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import exponent
from ratecheck.model.build import read_system
from ratecheck.results.levels import shifts
from ratecheck.results.result import Result, Situation, Verdict
from ratecheck.stats.limits import z_for

NAME = "the rate and the constant"
PATHS, BUDGET = 512, 1 << 27
ALONE = 24, 1024  # paths and steps, where each path needs an optimiser of its own


def finish(work: Work[T], trial: Trial) -> T:
    return drive([trial.charged(work)])[0]


def measure(
    bench: Bench, claimed: Claimed, settings: Settings, lengths: Lengths
) -> tuple[Result | None, Situation]:
    """The claim is the one that a check suggests for the rule. The constant is compared on the same noise."""
    if needs := [*bench.habits.limits, *["a closure"] * bench.habits.closure]:
        return None, Situation(
            NAME, Verdict.INCONCLUSIVE, f"it needs {needs[0]}, which this run does not have"
        )
    factory, together = bench.factory, not couples(bench.factory)
    experiment = claimed.experiment(LR, loss=LOSS)
    long = bench.trace(bench.habits.fit(LONG_RUN, lengths))
    steps, rates = len(long.g), long.rate[:, 0] if claimed.step is None else [LR]
    if scheduled := bool(np.any(np.not_equal(rates, LR))):
        experiment = dataclasses.replace(experiment, step=lambda n: rates[min(n, len(rates)) - 1])
    settings = dataclasses.replace(settings, engine="cpu", budget=BUDGET)
    system = read_system(experiment)
    ideal = Trial(system, metric(system), settings, expectation=True)
    real = DrivenTrial(ideal.system, settings, factory, together)
    claim = None
    if together and not scheduled and steps >= LONG and system.steps_vanish:
        claim = finish(Suggest(ideal.name).judge(ideal), ideal).suggestion
    run = real.long_run()
    size = (PATHS, min(steps, LONG)) if together else (ALONE[0], min(steps, lengths.others, ALONE[1]))
    if claim and isinstance(parsed := parse(claim), Rate):
        result = finish(parsed.judge(real, run), real)
    if not run.paths:
        run = real.long_run(size[1])
        finish(run.grow(*size), real)
        result = run.result(None, "", 1, exponent=exponent(run, settings))
    twin = ideal.long_run(int(run.checkpoints[-1]))
    finish(twin.grow(run.paths, run.steps), ideal)
    own, theirs = run.levels(run.steps), twin.levels(run.steps)
    if settings.precise and together and own:
        real.settings = dataclasses.replace(
            settings, budget=2**28, compare_at=settings.compare_at or min(own[-1].n, LONG)
        )
        result = dataclasses.replace(result, levels={"": finish(sharpened(real, own), real)})
    keys = {"loss": LOSS, "noise": "gaussian(1)", "lr": LR}
    others = {"rule": twin.curve()}
    result = dataclasses.replace(result, claim=claim or "", label=ideal.label, experiment=keys, others=others)
    if not (own and theirs and own[-1].n == theirs[-1].n):
        return result, Situation(NAME, Verdict.INCONCLUSIVE, "there is no curve of a rule to compare with")
    found = list(shifts(theirs[-1], own[-1]))
    apart = any(abs(s.change) - z_for(settings.alpha / 4) * s.error > s.tolerance for s in found)
    reason = f"{ideal.label} is {np.exp(found[0].change):.3g} times the rule's"
    reason += f", and {claim} is {result.verdict}" if claim else ""
    reason += "; it couples the elements of a tensor, so each path had its own" if not together else ""
    fails = apart or result.verdict is Verdict.REFUTED
    return result, Situation(NAME, Verdict.REFUTED if fails else Verdict.SUPPORTED, reason)
