"""The one way in, for commands, Python and pytest: a claim and an experiment, read and ready to run."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from ratecheck.checking import replay
from ratecheck.checking.check import Check, Progress, Size, decide_all
from ratecheck.checking.claim_files import ClaimFile
from ratecheck.checking.unused import refuse_unused
from ratecheck.claims.orders import refuse_orders_in_parameters
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.expr import spelling
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.instances.space import Range, Space
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.system import System
from ratecheck.results.result import Result


class Request:
    def __init__(
        self,
        claim: str | None,
        experiment: Experiment,
        settings: Settings,
        size: Size | None = None,
        points: int | None = None,
    ) -> None:
        """With a size it only measures; with points it sweeps. Most bad input is refused here."""
        if not isinstance(experiment, Experiment):
            raise InputError('the second argument must be an Experiment(loss="...", step="...")')
        self.claim, self.settings, self.points, self.space = claim, settings, points, Space(claim, experiment)
        verb = "run" if size else "sweep" if points is not None else "check"
        ranges = any(isinstance(axis, Range) for axis in self.space.axes.values())
        self.extra = replay.flags(
            {"paths": size and size[0], "steps": size and size[1], "points": points if ranges else None}
        )
        text = spelling.tidy(str(claim))
        said = [] if claim is None else ["--claim", text] if text.startswith("-") else [text]
        self.words: Sequence[str] = [verb, *said, *replay.flags(replay.without_defaults(experiment.keys()))]
        self._replay_defaults = Settings()
        if self.space:
            self._begin_with_an_instance(size)
        else:
            self.first = Check(claim, experiment, settings, size)
        refuse_unused(claim, experiment, measuring=size is not None)
        if self.first.trials:
            refuse_orders_in_parameters(self.first.claim, self.first.trials[0].system, experiment.vary)

    def _begin_with_an_instance(self, size: Size | None) -> None:
        from ratecheck.checking import search
        from ratecheck.instances import drawing

        claim, settings = self.claim, self.settings
        values: Any = self.space.grid(2)[0]
        if self.space.family:
            values["loss"] = drawing.examples([drawing.instances(self.space)], settings.seed, 1)[0]["loss"]
        self.first = search.check_of(claim, self.space, values, settings)
        if (size or self.first.claim.kind == "measure") and self.points is None:
            if self.space.axes:
                raise InputError("[vary] needs a claim to check; give each name a value with --let, or sweep")
            self.first = Check(claim, self.space.instance(values), settings, size)
            self.space = Space(None, Experiment())

    def replay_from(self, file: ClaimFile, flags: Mapping[str, Any]) -> None:
        """Let the replay name this file, with these keys as flags over it."""
        path = f"./{file.path}" if str(file.path).startswith("-") else str(file.path)
        self.words = [self.words[0], path, *replay.flags(flags)]
        self._replay_defaults = file.over(Settings())

    @property
    def system(self) -> System | None:
        """Where it is about one experiment."""
        return self.first.trials[0].system if self.first.trials and not self.space else None

    def run(self, progress: Progress = lambda _: None) -> Result:
        if self.points is not None:
            from ratecheck.checking.sweep import sweep

            result = sweep(self.claim, self.space, self.points, self.settings, progress)
        elif self.space:
            from ratecheck.checking.search import Search

            result = Search(str(self.claim), self.space, self.settings, progress).run()
        else:
            result = decide_all([self.first], progress)[0]
        # "auto" is more than a choice of engine: only it uses a control variate.
        engine = result.engine if self.words[0] == "run" else self.settings.engine
        line = replay.command([*self.words, *self.extra], self.settings, engine, self._replay_defaults)
        return dataclasses.replace(result, replay=line, theory=_sums(self.system))


def _sums(system: System | None) -> list[str]:
    """Whether the sums of the steps and of their powers converge."""
    if not system or not system.schedule or system.step_trends[0] is not system.schedule:
        return []
    form = Asymptote.of(system.schedule)
    ends = {power: "< ∞" if form.summable(power) else "= ∞" for power in (1, 2)}
    higher = "= ∞ for every η"
    if form.power < 0:
        least = round(-1 / form.power - 2, 3) + 0.0
        higher = "< ∞ for every η ≥ 0" if form.summable(2) else f"< ∞ for η > {least:g}"
    how = "" if form.symbolic else " (read off far values, as algebra cannot tell)"
    return [f"Σε {ends[1]}, Σε² {ends[2]}, Σε^(2+η) {higher}{how}"]


def check(claim: str | None, experiment: Experiment, **settings: Any) -> Result:
    """Judge a claim about an experiment: supported, refuted or inconclusive.

    With [vary] or a family it searches for a counterexample. With no claim, or only a metric, it measures the
    rate and suggests one. The settings are `seed`, `engine`, `threads`, `executor`, `alpha`, `margin`,
    `budget` and `precise`. Bad input raises `InputError`.

    >>> check("E[gap] = O(1/n)", Experiment(loss="x^2/2", step="0.3/n")).verdict
    <Verdict.REFUTED: 'refuted'>
    """
    return Request(claim, experiment, Settings.of(settings)).run()


def run(
    metric: str, experiment: Experiment, *, paths: int = 4096, steps: int = 4096, **settings: Any
) -> Result:
    """Measure the mean of a metric, or of a claim's metric, up to n = steps. There is no verdict."""
    if not all(isinstance(n, numbers.Real) and float(n).is_integer() for n in (paths, steps)):
        raise InputError("paths and steps must be whole numbers")
    return Request(
        metric, experiment, Settings.of(settings, but=["budget"]), size=(int(paths), int(steps))
    ).run()


def sweep(claim: str | None, experiment: Experiment, *, points: int = 20, **settings: Any) -> Result:
    """Check the claim on a grid over the one or two names in `vary`. The result's `cells` are the map."""
    return Request(claim, experiment, Settings.of(settings, but=["precise"]), points=points).run()
