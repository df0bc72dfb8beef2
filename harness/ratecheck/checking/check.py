"""From a claim and one experiment to a result: the loop that hands the checks' jobs to their engines."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ratecheck.claims.equivalence import Equivalence
from ratecheck.claims.hitting import Hitting
from ratecheck.claims.measure import Measure, Suggest
from ratecheck.claims.parse import Claim, read_claim, read_measured
from ratecheck.claims.relation import Relation
from ratecheck.claims.versus import Versus
from ratecheck.diagnostics.settling import StuckAtKink
from ratecheck.engines.engine import Engine
from ratecheck.engines.jobs import Job, Outcome
from ratecheck.ensemble.precision import sharpened
from ratecheck.ensemble.runs import T, Work
from ratecheck.ensemble.sensitivity import with_rounding_errors
from ratecheck.ensemble.settings import Settings
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.expr import spelling
from ratecheck.model.inputs.experiment import NO_FORMULAS, Experiment
from ratecheck.model.system import System
from ratecheck.results.result import DataTaken, Result

Progress = Callable[[int], None]  # told of path-steps as they are done
Size = tuple[int, int]  # paths and steps


class Check:
    """A check that is ready to run, or under way. Most bad input is refused on making it."""

    def __init__(
        self, text: str | None, experiment: Experiment, settings: Settings, size: Size | None = None
    ) -> None:
        """With a size, or with only a metric or nothing as the text, it measures and gives no verdict."""
        self.experiment, self.settings = experiment, settings
        self.trials: list[Trial] = []
        measured = read_measured(text)
        claim = None if text is None or measured else read_claim(text)
        self.text = spelling.tidy(text or "")
        if isinstance(claim, Relation):
            if size:
                raise InputError("a relation has no metric to measure; use check")
            self.claim: Claim | Measure | Suggest = claim
        else:
            self._prepare(claim, measured, size)
        self._work = self._judge()

    def _prepare(self, claim: Any, measured: tuple[str, float | None] | None, size: Size | None) -> None:
        experiment, settings = self.experiment, self.settings
        systems = [System(experiment)]
        if size or not claim:
            subject = measured or (
                (claim.metric, claim.quantile) if claim else (_usual_metric(systems[0]), None)
            )
            claim = Measure(subject[0], subject[1], *size) if size else Suggest(*subject)
            settings = dataclasses.replace(settings, simulate=settings.simulate or bool(size))
        elif isinstance(claim, Versus | Equivalence) != bool(experiment.versus):
            raise InputError('[versus] goes with a claim such as "E[gap] < versus", and each needs the other')
        if experiment.versus and not isinstance(claim, Suggest):
            systems = _both(systems[0])
        if not claim.expectation and (
            systems[0].horizon or (experiment.at is not None and claim.kind != "same")
        ):
            raise InputError(
                "this claim is about every step of one endless run, so it cannot use T, a suffix or at"
            )
        self.claim = claim
        self.trials = [Trial(s, claim.metric, settings, claim.expectation, claim.quantile) for s in systems]

    def _judge(self) -> Work[Result]:
        claim: Any = self.claim
        if not self.trials:
            return claim.judge(self.experiment)
        try:
            result = yield from claim.judge(*self.trials)
        except StuckAtKink:
            for trial in self.trials:
                trial.system.make_one_sided()
            result = yield from claim.judge(*self.trials)
        if not (levels := result.levels.get("")) or isinstance(claim, Hitting):
            return result
        if self.settings.precise and claim.expectation:
            levels = yield from sharpened(self.trials[0], levels)
        levels = yield from with_rounding_errors(self.trials[0], levels)
        return dataclasses.replace(result, levels={"": levels})

    def resume(self, outcome: Outcome | None) -> tuple[Engine, Job] | Result:
        try:
            with np.errstate(all="ignore"):  # overflow is a finding, and is looked for where it matters
                engine, job = self._work.send(outcome)  # type: ignore[arg-type]
        except StopIteration as end:
            return self._described(end.value)
        self.trials[0].spend(job)
        return engine, job

    def _described(self, result: Result) -> Result:
        keys, details = self.experiment.keys(), dict[str, Any]()
        if self.trials:
            system = self.trials[0].system
            keys, details = system.experiment.keys(), {"label": result.label or self.trials[0].label}
            if system.known_minimizer is not None and not (system.horizon and "minimizer" in keys):
                keys["minimizer"] = system.known_minimizer.tolist()
            taken = [_data_taken(trial.system) for trial in self.trials if trial.system.loss.rows]
            details["data"] = taken[:1] if taken[1:] == taken[:1] else taken
            if system.horizon:
                reason = re.sub(r"\bn(?=\^| = )", "T", result.reason)
                suggestion = result.suggestion and re.sub(r"\bn\b", "T", result.suggestion)
                details |= {"variable": "T", "reason": reason, "suggestion": suggestion}
        keys |= {
            key: spelling.tidy(v) for key, v in keys.items() if isinstance(v, str) and key not in NO_FORMULAS
        }
        details |= {
            "kind": self.claim.kind,
            "claim": self.text,
            "experiment": keys,
            "seed": int(self.settings.seed),
        }
        return dataclasses.replace(result, **details)


def _data_taken(system: System) -> DataTaken:
    if not (data := system.data):
        return DataTaken(system.loss.rows)
    return DataTaken(len(data.rows), list(data.features), data.target, list(data.classes or ()))


def _usual_metric(system: System) -> str:
    try:
        system.metric("gap")
    except InputError:
        return "grad_sq"
    return "gap"


def _both(system: System) -> list[System]:
    """The experiment and its rival. If one names T, both are run for each horizon."""
    try:
        rival = System(system.stated.rival())
    except InputError as error:
        raise InputError(f"[versus] {error}") from None
    horizon = system.horizon or rival.horizon
    return [one if one.horizon or not horizon else System(one.stated, horizon) for one in (system, rival)]


def decide(checks: Sequence[Check], progress: Progress = lambda _: None) -> Iterator[tuple[int, Result]]:
    """Run the checks, several at a time. Yield each one's place and result as it finishes."""
    waiting = list(enumerate(checks))[::-1]
    asked: dict[int, tuple[Engine, Job]] = {}
    outcomes: dict[int, Outcome | None] = {}
    while waiting or outcomes or asked:
        while outcomes or (
            waiting and len(asked) < min((engine.together for engine, _ in asked.values()), default=1)
        ):
            i, outcome = outcomes.popitem() if outcomes else (waiting.pop()[0], None)
            answer = checks[i].resume(outcome)
            if isinstance(answer, Result):
                yield i, answer
            else:
                asked[i] = answer
        for engine in {engine: None for engine, _ in asked.values()}:
            places = [i for i in asked if asked[i][0] is engine]
            outcomes |= zip(places, engine.advance([asked[i][1] for i in places], progress), strict=True)
        asked.clear()


def finish(work: Work[T], trial: Trial) -> T:
    """Run one piece of work by itself."""
    outcome = None
    while True:
        try:
            engine, job = work.send(outcome)  # type: ignore[arg-type]
        except StopIteration as end:
            return end.value
        trial.spend(job)
        outcome = engine.advance([job])[0]


def decide_all(checks: Sequence[Check], progress: Progress = lambda _: None) -> list[Result]:
    return [result for _, result in sorted(decide(checks, progress), key=lambda done: done[0])]
