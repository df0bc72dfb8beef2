"""One claim on one experiment, from its keys to a result that says what was run."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ratecheck.claims.claim import Claim
from ratecheck.engines.gpu.device import GpuError
from ratecheck.engines.jobs import Job
from ratecheck.engines.moving import Patience, may_move, refuse_slow_card
from ratecheck.ensemble.driver import Progress, drive
from ratecheck.ensemble.runs import Work
from ratecheck.ensemble.settings import Settings
from ratecheck.ensemble.trial import Trial
from ratecheck.expr.spelling import tidy
from ratecheck.model.inputs.experiment import NO_FORMULAS, Experiment
from ratecheck.model.system import System
from ratecheck.results.result import DataTaken, Result, Verdict


class Check:
    """A check that is ready to run. Most bad input is refused on making it."""

    def __init__(self, claim: Claim, experiment: Experiment, settings: Settings) -> None:
        self.claim, self.experiment, self.settings = claim, experiment, settings
        self.trials, self._work = claim.begin(experiment, settings)
        self._may_move = may_move(settings.engine, settings.threads, settings.executor) and (
            bool(self.trials) and all(map(_suits_a_gpu, self.trials))
        )
        if self._may_move:
            for trial in self.trials:
                trial.settings = trial.settings.shared_by(2)  # either attempt can refute

    def work(self) -> Work[Result]:
        result = yield from (self._on_cpu_then_gpu() if self._may_move else self._work)
        keys, details = self.experiment.keys(), dict[str, Any]()
        if self.trials:
            system = self.trials[0].system
            keys = system.experiment.keys()
            if system.known_minimizer is not None and not (system.horizon and "minimizer" in keys):
                keys["minimizer"] = system.known_minimizer.tolist()
            if hasattr(self.claim, "parameter"):  # its first trial has only one of the values
                keys = {k: v for k, v in keys.items() if k in ("noise", "method")} | self.experiment.keys()
            taken = [_data_taken(trial.system) for trial in self.trials if trial.system.loss.rows]
            details = {
                "label": result.label or self.trials[0].label,
                "variable": result.variable if result.variable != "n" else system.variable,
                "data": taken[:1] if taken[1:] == taken[:1] else taken,
            }
        keys |= {key: tidy(v) for key, v in keys.items() if isinstance(v, str) and key not in NO_FORMULAS}
        kind, text, seed = self.claim.kind, self.claim.text, int(self.settings.seed)
        return dataclasses.replace(result, **details, kind=kind, claim=text, experiment=keys, seed=seed)

    def _on_cpu_then_gpu(self) -> Work[Result]:
        """A check that grows long, or stays undecided, starts again on the GPU, with the GPU's budget.

        It does not go on from where it was: runs that share their noise must come from one engine.
        """
        patience, outcome, result, note, job = Patience(self.settings.effort), None, None, None, None
        while result is None:
            try:
                engine, job = self._work.send(outcome)  # type: ignore[arg-type]
                due = patience.runs_out(job)
            except StopIteration as end:
                result = end.value
                due = bool(job) and result.verdict is Verdict.INCONCLUSIVE and not self.settings.budget
            if job and due and not note:
                try:
                    return (yield from self._on_gpu(job))
                except GpuError as error:
                    note = f"it stayed on the CPU, since {error.cause}"
            if job and result is None:
                outcome = yield engine, job
        return dataclasses.replace(result, engine_note=note)

    def _on_gpu(self, job: Job) -> Work[Result]:
        refuse_slow_card(job.program.kernel)
        return self.claim.begin(
            self.experiment, dataclasses.replace(self.settings.shared_by(2), engine="gpu")
        )[1]


def _suits_a_gpu(trial: Trial) -> bool:
    return trial.noisy and not (trial.linear or trial.system.growing or trial.system.loss.opaque)


def _data_taken(system: System) -> DataTaken:
    if not (data := system.objective.data):
        return DataTaken(system.loss.rows)
    return DataTaken(len(data.rows), list(data.features), data.target, list(data.classes or ()))


def run_checks(checks: Sequence[Check], progress: Progress = lambda _: None) -> list[Result]:
    return drive([check.work() for check in checks], progress)
