"""One claim on one experiment, from its keys to a result that says what was run."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ratecheck.claims.claim import Claim
from ratecheck.ensemble.driver import Progress, drive
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.settings import Settings
from ratecheck.expr.spelling import tidy
from ratecheck.model.inputs.experiment import NO_FORMULAS, Experiment
from ratecheck.model.system import System
from ratecheck.results.result import DataTaken, Result


class Check:
    """A check that is ready to run. Most bad input is refused on making it."""

    def __init__(self, claim: Claim, experiment: Experiment, settings: Settings) -> None:
        self.claim, self.experiment, self.settings = claim, experiment, settings
        self.trials, self._work = claim.begin(experiment, settings)

    def work(self) -> Work[Result]:
        result = yield from self._work
        keys, details = self.experiment.keys(), dict[str, Any]()
        if self.trials:
            system = self.trials[0].system
            keys = system.experiment.keys()
            if system.known_minimizer is not None and not (system.horizon and "minimizer" in keys):
                keys["minimizer"] = system.known_minimizer.tolist()
            taken = [_data_taken(trial.system) for trial in self.trials if trial.system.loss.rows]
            details = {
                "label": result.label or self.trials[0].label,
                "variable": system.variable,
                "data": taken[:1] if taken[1:] == taken[:1] else taken,
            }
        keys |= {key: tidy(v) for key, v in keys.items() if isinstance(v, str) and key not in NO_FORMULAS}
        kind, text, seed = self.claim.kind, self.claim.text, int(self.settings.seed)
        return dataclasses.replace(result, **details, kind=kind, claim=text, experiment=keys, seed=seed)


def _data_taken(system: System) -> DataTaken:
    if not (data := system.objective.data):
        return DataTaken(system.loss.rows)
    return DataTaken(len(data.rows), list(data.features), data.target, list(data.classes or ()))


def run_checks(checks: Sequence[Check], progress: Progress = lambda _: None) -> list[Result]:
    return drive([check.work() for check in checks], progress)
