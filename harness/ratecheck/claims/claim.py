"""What every kind of claim offers, and what those about a run have in common."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from ratecheck.ensemble.precision import sharpened
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.sensitivity import with_rounding_errors
from ratecheck.ensemble.settings import Settings
from ratecheck.ensemble.settling import StuckByRounding
from ratecheck.ensemble.trial import Trial
from ratecheck.errors import InputError
from ratecheck.model.build import read_system
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.inputs.horizon import names_horizon
from ratecheck.model.inputs.named_losses import HARD, loss_name
from ratecheck.model.system import System
from ratecheck.results.result import Result

NEEDS_VERSUS = '[versus] goes with a claim such as "E[gap] < versus", and each needs the other'


class Claim(Protocol):
    kind: ClassVar[str]  # its name in results

    @property
    def text(self) -> str:
        """As it was read."""

    def begin(self, experiment: Experiment, settings: Settings) -> tuple[list[Trial], Work[Result]]:
        """The experiments that it runs, and the work that gives its result. It refuses bad input."""

    def unused_keys(self, experiment: Experiment) -> Iterator[tuple[str, str]]:
        """The keys that would have no effect on it, each with a message."""


@dataclass(frozen=True)
class AboutRuns:
    """A claim about a metric of one experiment or, if it `compares`, of two."""

    metric: str
    text: str = field(default="", compare=False, kw_only=True)
    quantile: float | None = field(default=None, kw_only=True)  # it is about this, and not about the mean

    kind: ClassVar[str]
    judge: ClassVar[Callable[..., Work[Result]]]  # it takes a trial for each experiment
    compares: ClassVar[bool] = False
    pathwise: ClassVar[bool] = False  # it needs the paths themselves, and not only a statistic at each n

    @property
    def limited_by(self) -> tuple[str, int] | None:
        """A formula in n that the metric should keep under (1) or over (-1), for ranking many instances."""
        return None

    def has_range(self, experiment: Experiment) -> bool:
        """Whether it is about the n from `from` to `to`, and not about the limit."""
        return False

    def unused_keys(self, experiment: Experiment) -> Iterator[tuple[str, str]]:
        if experiment.versus and not self.compares:
            yield "versus", NEEDS_VERSUS
        for key in () if self.has_range(experiment) else ("from", "to"):
            if key in experiment.given() and not (key == "from" and _runs_to_horizons(experiment)):
                uses = "a bound, a comparison, or a rate with both from and to"
                yield key, f"'{key}' has an effect only on {uses}; remove it"

    def begin(self, experiment: Experiment, settings: Settings) -> tuple[list[Trial], Work[Result]]:
        trials = self.trials(read_system(experiment), settings)
        return trials, trials[0].charged(self._judged(trials))

    def trials(self, system: System, settings: Settings) -> list[Trial]:
        if self.compares != bool(system.stated.versus):
            raise InputError(NEEDS_VERSUS)
        systems = with_rival(system)
        at_some_n = system.span.at is not None and not self.has_range(system.stated)
        if self.pathwise and (systems[0].horizon or at_some_n):
            raise InputError(
                "this claim is about every step of one endless run, so it cannot use T, a suffix or at"
            )
        return [Trial(one, self.watched, settings, not self.pathwise, self.quantile) for one in systems]

    @property
    def watched(self) -> str:
        """The number that runs record."""
        return self.metric

    def _judged(self, trials: list[Trial]) -> Work[Result]:
        while True:
            try:
                result = yield from self.judge(*trials)
                break
            except StuckByRounding as stuck:  # each way of being stuck is mended once
                for trial in trials:
                    trial.system = stuck.mend(trial.system)
        return (yield from self.for_baseline(result, trials[0]))

    def for_baseline(self, result: Result, trial: Trial) -> Work[Result]:
        """With levels that a comparison with a baseline can rely on."""
        if not (levels := result.levels.get("")):
            return result
        if trial.settings.precise:
            levels = yield from sharpened(trial, levels)
        return dataclasses.replace(result, levels={"": (yield from with_rounding_errors(trial, levels))})


def with_rival(system: System) -> list[System]:
    """The experiment and that of [versus], if any. If one names T, both are run for each horizon."""
    if not system.stated.versus:
        return [system]
    try:
        rival = read_system(system.stated.rival())
    except InputError as error:
        raise InputError(f"[versus] {error}") from None
    horizon = system.horizon or rival.horizon
    return [
        one if one.horizon or not horizon else read_system(one.stated, horizon) for one in (system, rival)
    ]


def _runs_to_horizons(experiment: Experiment) -> bool:
    sides = [experiment, experiment.rival()] if experiment.versus else [experiment]
    return any(names_horizon(side) or loss_name(side) in HARD for side in sides)
