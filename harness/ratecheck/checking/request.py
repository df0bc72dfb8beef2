"""What commands, Python and pytest ask for: a claim and an experiment, read and ready to run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ratecheck.checking import replay
from ratecheck.checking.check import Check, run_checks
from ratecheck.checking.claim_files import ClaimFile
from ratecheck.checking.unused import refuse_unused
from ratecheck.claims.claim import AboutRuns, Claim
from ratecheck.claims.measure import Measure, Suggest
from ratecheck.claims.orders import refuse_orders_in_parameters
from ratecheck.claims.parse import parse
from ratecheck.claims.relation import Relation
from ratecheck.ensemble.driver import Progress
from ratecheck.ensemble.settings import Settings
from ratecheck.errors import InputError
from ratecheck.expr.asymptotics import Asymptote
from ratecheck.instances.classes import members
from ratecheck.instances.space import Range, Space
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.system import System
from ratecheck.results.result import Result


class Request:
    def __init__(
        self,
        claim: Claim | str | None,
        experiment: Experiment,
        settings: Settings,
        size: tuple[int, int] | None = None,
        points: int | None = None,
    ) -> None:
        """With paths and steps as a size it only measures; with points it sweeps. Bad input is refused."""
        if not isinstance(experiment, Experiment):
            raise InputError('the second argument must be an Experiment(loss="...", step="...")')
        claim = claim if isinstance(claim, AboutRuns | Relation) else parse(claim)
        self.claim = _measuring(claim, size) if size else claim
        own, self._stated = getattr(claim, "parameter", None), experiment
        bounded = isinstance(claim, AboutRuns) and claim.kind == "bound"
        shapes = members(claim.text, experiment, bounded)
        if shapes and not (self.gives_verdict and points is None):
            raise InputError(
                f"the class {experiment.loss} stands for many losses, so it needs a claim to check"
            )
        self._shapes = {name: Space(claim.text, one, own) for name, one in shapes.items()}
        self.space = next(iter(self._shapes.values())) if shapes else Space(claim.text, experiment, own)
        self.settings, self.points = settings, points
        self._verb = "run" if size else "sweep" if points is not None else "check"
        said = ["--claim", claim.text] if claim.text.startswith("-") else [claim.text] if claim.text else []
        self._words = [*said, *replay.flags(replay.without_defaults(experiment.keys()))]
        ranges = any(isinstance(axis, Range) for axis in self.space.axes.values())
        self._sizes = {
            "paths": size and size[0],
            "steps": size and size[1],
            "points": points if ranges else None,
        }
        self._replay_defaults = Settings()
        self.first = self._an_instance() if self.space else Check(self.claim, experiment, settings)
        refuse_unused(self.claim, self.space.experiment if shapes else experiment)
        if self.first.trials:
            refuse_orders_in_parameters(self.claim, self.first.trials[0].system, experiment.vary)

    @property
    def gives_verdict(self) -> bool:
        return not isinstance(self.claim, Measure | Suggest)

    def _an_instance(self) -> Check:
        """The first of a search. With no claim to search for, it is the only one."""
        from ratecheck.checking.search import check_of
        from ratecheck.instances import drawing

        values: Any = self.space.grid(2)[0]
        if self.space.family:
            values["loss"] = drawing.examples([drawing.instances(self.space)], self.settings.seed, 1)[0][
                "loss"
            ]
        first = check_of(self.claim, self.space, values, self.settings)
        if not self.gives_verdict and self.points is None:
            if self.space.axes:
                raise InputError("[vary] needs a claim to check; give each name a value with --let, or sweep")
            self.space = Space(None, Experiment())
        return first

    def replay_from(self, file: ClaimFile, flags: Mapping[str, Any]) -> None:
        """Let the replay name this file, with these keys as flags over it."""
        path = f"./{file.path}" if str(file.path).startswith("-") else str(file.path)
        self._words = [path, *replay.flags(flags)]
        self._replay_defaults = file.over(Settings())

    @property
    def system(self) -> System | None:
        """Where it is about one experiment."""
        return self.first.trials[0].system if self.first.trials and not self.space else None

    def run(self, progress: Progress = lambda _: None) -> Result:
        if self.points is not None:
            from ratecheck.checking.sweep import sweep

            result = sweep(self.claim, self.space, self.points, self.settings, progress)
        elif self._shapes:
            from ratecheck.checking.whole_class import search_class

            result = search_class(self.claim, self._stated, self._shapes, self.settings, progress)
        elif self.space:
            from ratecheck.checking.search import Search

            result = Search(self.claim, self.space, self.settings, progress).run()
        else:
            result = run_checks([self.first], progress)[0]
        # "auto" is more than a choice of engine: only it moves from the exact engine to a far run.
        engine = result.engine if isinstance(self.claim, Measure) else self.settings.engine
        line = replay.command(
            [self._verb, *self._words, *replay.flags(self._sizes)],
            self.settings,
            engine,
            self._replay_defaults,
        )
        return dataclasses.replace(result, replay=line, theory=_sums(self.system))


def _measuring(claim: Claim, size: tuple[int, int]) -> Measure:
    if not isinstance(claim, AboutRuns):
        raise InputError("a relation has no metric to measure; use check")
    return Measure(claim.watched, *size, claim, text=claim.text, quantile=claim.quantile)


def _sums(system: System | None) -> list[str]:
    """Whether the sums of the steps and of their powers converge."""
    if (
        not system
        or not system.schedule
        or not system.step_form
        or system.step_trends[0] is not system.schedule
    ):
        return []
    form = Asymptote.of(system.schedule)
    ends = {power: "< ∞" if form.summable(power) else "= ∞" for power in (1, 2)}
    higher = "= ∞ for every η"
    if form.power < 0:
        least = round(-1 / form.power - 2, 3) + 0.0
        higher = "< ∞ for every η ≥ 0" if form.summable(2) else f"< ∞ for η > {least:g}"
    how = "" if form.symbolic else " (read off far values, as algebra cannot tell)"
    return [f"Σε {ends[1]}, Σε² {ends[2]}, Σε^(2+η) {higher}{how}"]
