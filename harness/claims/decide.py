"""From claims and experiments to results: the loop that hands the checks' jobs to their engines."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from harness.claims import replay
from harness.claims.language import Claim, read_claim
from harness.claims.result import Result, count
from harness.claims.runs import Simulation, Work, grid
from harness.claims.settings import Settings
from harness.claims.settling import StuckAtKink
from harness.claims.trial import Trial
from harness.claims.windows import exponent
from harness.engines.engine import Engine
from harness.engines.jobs import Job, Outcome
from harness.model import formula
from harness.model.errors import InputError
from harness.model.experiment import Experiment
from harness.model.system import System

Progress = Callable[[int], None]  # told of path-steps as they are done


@dataclass
class Check:
    """A check that is ready to run, or under way."""

    trial: Trial
    work: Work[Result]
    details: dict[str, Any]
    words: list[str] | None

    @classmethod
    def of(cls, claim: str, experiment: Experiment, settings: Settings) -> "Check":
        """Read the claim and the experiment. Most bad input is refused here, before anything runs."""
        parsed = read_claim(claim)
        trial = Trial(System(experiment), parsed.metric, settings, parsed.expectation)
        return cls._with(trial, _judge(parsed, trial), "check", claim)

    @classmethod
    def measuring(
        cls, claim: str, experiment: Experiment, settings: Settings, paths: int, steps: int
    ) -> "Check":
        """A run with no verdict. The claim may be just a metric."""
        if not (1 <= paths <= 2**31 and 1 <= steps <= 2**40):
            raise InputError("paths must be from 1 to 2^31, and steps from 1 to 2^40")
        is_claim = not isinstance(claim, str) or any(
            mark in formula.tidy(claim) for mark in ("] ", "]=", "]<", "->", "O(", "i.o")
        )
        metric = (
            read_claim(claim).metric if is_claim else formula.tidy(claim).removeprefix("E[").removesuffix("]")
        )
        trial = Trial(
            System(experiment), metric, dataclasses.replace(settings, simulate=True), expectation=True
        )
        ready = cls._with(trial, _measure(trial, paths, steps), "run", claim)
        ready.words = ready.words and [*ready.words, *replay.flags({"paths": paths, "steps": steps})]
        return ready

    @classmethod
    def _with(cls, trial: Trial, work: Work[Result], verb: str, claim: str) -> "Check":
        keys = trial.system.experiment.keys()
        keys |= {key: formula.tidy(value) for key, value in keys.items() if isinstance(value, str)}
        words = replay.words_for(verb, formula.tidy(claim), keys)
        if trial.system.known_minimizer is not None:
            keys["minimizer"] = trial.system.known_minimizer.tolist()
        return cls(
            trial,
            work,
            {"claim": formula.tidy(claim), "experiment": keys, "seed": int(trial.settings.seed)},
            words,
        )

    def resume(self, outcome: Outcome | None) -> tuple[Engine, Job] | Result:
        try:
            with np.errstate(all="ignore"):  # overflow is a finding, and is looked for where it matters
                engine, job = self.work.send(outcome)  # type: ignore[arg-type]
        except StopIteration as end:
            settings = self.trial.settings
            # "auto" is more than a choice of engine: only it uses a control variate.
            engine_name = end.value.engine if settings.simulate else settings.engine
            line = self.words and replay.command(self.words, settings, engine_name)
            return dataclasses.replace(end.value, replay=line, **self.details)
        self.trial.spent += len(job.ids) * (job.stop - job.start)
        return engine, job


def _judge(claim: Claim, trial: Trial) -> Work[Result]:
    try:
        return (yield from claim.judge(trial))
    except StuckAtKink:
        trial.system.make_one_sided()
    return (yield from claim.judge(trial))


def _measure(trial: Trial, paths: int, steps: int) -> Work[Result]:
    run = trial.run({}, grid(steps, 8, 16))
    if isinstance(run, Simulation) and run.sampled and paths > (most := 16 * run.most_paths(steps)):
        raise InputError(f"that many paths do not fit in memory at this length; {most:,} do")
    if trial.linear and steps > trial.horizon:
        raise InputError(f"the exact engine reaches n = {count(trial.horizon)} here")
    yield from run.grow(paths, steps)
    last = run.mean_and_error()[0][-1]
    reason = f"E[{trial.name}] is {last:.6g} at n = {count(steps)}"
    if not np.isfinite(last):
        reason = f"{count(run.overflowed)} of {count(run.paths)} paths overflowed or became undefined"
    return run.result(None, reason, 1, exponent=exponent(run, trial.settings))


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


def check(claim: str, experiment: Experiment, **settings: Any) -> Result:
    """Judge a claim about an experiment: supported, refuted or inconclusive.

    The settings are `seed`, `engine`, `threads`, `executor`, `alpha`, `margin` and `budget`. Bad input
    raises `InputError`.

    >>> check("E[gap] = O(1/n)", Experiment(loss="x^2/2", step="0.3/n")).verdict
    <Verdict.REFUTED: 'refuted'>
    """
    return next(decide([Check.of(claim, experiment, Settings(**settings))]))[1]


def run(
    metric: str, experiment: Experiment, *, paths: int = 4096, steps: int = 4096, **settings: Any
) -> Result:
    """Measure the mean of a metric, or of a claim's metric, up to n = steps. There is no verdict."""
    return next(decide([Check.measuring(metric, experiment, Settings(**settings), paths, steps)]))[1]
