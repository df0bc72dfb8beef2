"""Curves with no claim: a run of a given size, or a rate that is measured and then suggested."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ratecheck.claims.claim import AboutRuns, with_rival
from ratecheck.claims.rate import Rate
from ratecheck.ensemble.grouped import GROUPS, Grouped
from ratecheck.ensemble.runs import Simulation, Work, grid
from ratecheck.ensemble.settings import Settings
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import exponent
from ratecheck.errors import InputError
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.system import System
from ratecheck.results.result import Result, Verdict, count


@dataclass(frozen=True)
class Measure(AboutRuns):
    paths: int
    steps: int
    of: AboutRuns  # the claim whose metric it measures, or a `Suggest`
    kind = "measure"

    def __post_init__(self) -> None:
        if not (1 <= self.paths <= 2**31 and 1 <= self.steps <= 2**40):
            raise InputError("paths must be from 1 to 2^31, and steps from 1 to 2^40")

    def unused_keys(self, experiment: Experiment) -> Iterator[tuple[str, str]]:
        return ((key, reason) for key, reason in self.of.unused_keys(experiment) if key != "versus")

    def trials(self, system: System, settings: Settings) -> list[Trial]:
        settings, metric = dataclasses.replace(settings, simulate=True), self.metric or _usual_metric(system)
        return [Trial(one, metric, settings, True, self.quantile) for one in with_rival(system)]

    def judge(self, trial: Trial, rival: Trial | None = None) -> Work[Result]:
        result = yield from self._measured(trial)
        if rival is None:
            return result
        return dataclasses.replace(result, others={"versus": (yield from self._measured(rival)).curve})

    def _measured(self, trial: Trial) -> Work[Result]:
        paths, steps = self.paths, self.steps
        run = trial.run({}, grid(steps, 2 if trial.system.horizon else 8, 16))
        if type(run) is Simulation and run.sampled and not trial.quantile and paths > 4 * GROUPS:
            run, span = Grouped(run.engine, run.program, run.seed, run.checkpoints), run.span
            run.span = span
        elif run.sampled and paths > (most := 16 * run.most_paths(steps)):
            raise InputError(f"that many paths do not fit in memory at this length; {most:,} do")
        if trial.linear and steps > trial.horizon:
            raise InputError(f"the exact engine reaches n = {count(trial.horizon)} here")
        yield from run.grow(paths, steps)
        last = run.mean_and_error()[0][-1]
        reason = f"{trial.label} is {last:.6g} at {trial.at(steps)}"
        if not np.isfinite(last):
            reason = f"{count(run.overflowed)} of {count(run.paths)} paths overflowed or became undefined"
        return run.result(None, reason, 1, exponent=exponent(run, trial.settings))


@dataclass(frozen=True)
class Suggest(AboutRuns):
    """With an empty metric, it takes the usual one."""

    kind = "measure"

    def trials(self, system: System, settings: Settings) -> list[Trial]:
        return AboutRuns.trials(
            dataclasses.replace(self, metric=self.metric or _usual_metric(system)), system, settings
        )

    def judge(self, trial: Trial) -> Work[Result]:
        """The rate is suggested only if a check supports it."""
        first = yield from Rate(trial.name, "O", "1", quantile=self.quantile).judge(trial, share=1 / 4)
        found = first
        for order, rate in _candidates(first, trial.system.variable):
            found = yield from Rate(trial.name, order, rate, quantile=self.quantile).judge(trial)
            if found.verdict is Verdict.SUPPORTED:
                claim = f"{trial.label} = {order}({rate})"
                return dataclasses.replace(found, verdict=None, suggestion=claim)
        reason = f"no rate can be suggested: {found.reason}"
        curve = dataclasses.replace(found.curve, predicted=None)
        return dataclasses.replace(found, verdict=None, reason=reason, predicted_exponent=None, curve=curve)


def _candidates(result: Result, n: str) -> Iterator[tuple[str, str]]:
    """Simple rates near the measured curve, the simplest first."""
    seen, curve = result.exponent, result.curve
    if seen is None or abs(seen.estimate) > 10:
        since, until = result.n_range
        if result.verdict is Verdict.INCONCLUSIVE or not curve.n:
            return
        logs = np.interp([since, until], curve.n, np.log(np.maximum(curve.mean, 1e-300)))
        if not result.overflowed and until > since and (fall := np.diff(logs)[0] / (until - since)) < 0:
            yield "O", f"{np.exp(0.99 * fall):.{3 + max(0, int(-np.log10(-fall)))}g}^{n}"
        return
    room = max(seen.high - seen.estimate, 0.006)
    simple = (round(seen.estimate * parts) / parts for parts in (1, 2, 4, 3, 10, 20, 100))
    power = next(p for p in simple if abs(p - seen.estimate) <= room)
    with_log = round(2 * (seen.estimate - 1 / np.log(result.steps / 8))) / 2
    if power % 0.5 and abs(with_log + 1 / np.log(result.steps / 8) - seen.estimate) < 0.012:
        yield "Theta", _power(with_log, n, f"log({n})")
    yield "Theta", _power(power, n)
    yield "O", _power(round(seen.high + 0.005, 2), n)


def _power(power: float, n: str, factor: str = "1") -> str:
    """The factor times n to this power, as one would write it."""
    if power in (0, -1, -0.5):
        return factor + {0.0: "", -1.0: f"/{n}", -0.5: f"/sqrt({n})"}[power]
    exponent = f"{power:g}" if round(power, 2) == power else f"({Fraction(power).limit_denominator(3)})"
    return f"{n}^{exponent}" if factor == "1" else f"{factor}*{n}^{exponent}"


def _usual_metric(system: System) -> str:
    if not system.loss.has_values or system.objective.stated_solution is not None:
        return (
            "dist_sq"
            if system.objective.solution or system.objective.stated_solution is not None
            else "grad_sq"
        )
    return "gap" if system.objective.solution else "grad_sq"
