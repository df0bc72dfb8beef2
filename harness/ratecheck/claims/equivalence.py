"""Equivalence: m == versus, that two experiments give the same value on every path under the same noise.

Each path has a twin that is nudged as rounding would nudge it. The claim is supported up to a relative
difference of 1e-8, and refuted only where the runs part 10,000 times as far as the twins do.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ratecheck.claims.claim import AboutRuns
from ratecheck.engines.jobs import Job
from ratecheck.engines.starting import starts
from ratecheck.ensemble.runs import Work, grid
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.errors import InputError
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.metrics import metric_of
from ratecheck.results.result import Curve, Result, Verdict, count
from ratecheck.stats.limits import first_true

PATHS = 64
NUDGE, ROUNDING = 1e-15, 1e-10  # relative: what each twin is moved by, and what counts as equal


@dataclass(frozen=True)
class Equivalence(AboutRuns):
    """Its metric may be a vector."""

    kind, pathwise, compares = "same", True, True

    def has_range(self, experiment: Experiment) -> bool:
        return True

    @property
    def watched(self) -> str:
        return f"norm({self.metric})"

    def judge(self, trial: Trial, rival: Trial) -> Work[Result]:
        """Each path has a twin that is nudged as rounding would, which shows how far rounding can take it."""
        span = trial.system.span
        n = grid(span.last or SHORTEST, 4, 16)
        if trial.system.horizon or n[-1] > trial.horizon:
            raise InputError(
                f"paths are compared in one run, up to n = {count(trial.horizon)}; lower to, and fix T"
            )
        if (
            metric_of(rival.system, self.metric, vector=True).size
            != metric_of(trial.system, self.metric, vector=True).size
        ):
            raise InputError(f"{self.metric} has another length under versus")
        own, twin = yield from self._trace(trial, n)
        other, others_twin = yield from self._trace(rival, n)
        size = np.maximum.accumulate(abs(own).max(2)) + 1e-300
        apart = abs(own - other).max(2) / size
        drift = np.maximum.accumulate((abs(own - twin) + abs(other - others_twin)).max((1, 2)) / size.min(1))
        largest, allowed, judged = apart.max(1), ROUNDING + 1e4 * drift, span.includes(n)
        verdict, reason = (
            Verdict.SUPPORTED,
            f"{self.metric} differs by {largest.max():.1e} of its size at most",
        )
        if not np.all(largest[judged] <= 100 * ROUNDING):
            verdict, reason = (
                Verdict.INCONCLUSIVE,
                "the runs part, but rounding alone could do that; lower to",
            )
        elif np.all(own == own[0]) and np.all(other == own[0]):
            verdict, reason = Verdict.INCONCLUSIVE, f"the check is vacuous: {self.metric} never moves"
        if (i := first_true(judged & (largest > allowed))) is not None:
            place: tuple[Any, ...] = (
                i,
                *np.unravel_index(np.argmax(abs(own - other)[i] / size[i, :, None]), own.shape[1:]),
            )
            reason = f"at n = {count(n[i])}, a path has {own[place]:.10g} against {other[place]:.10g}"
            verdict = Verdict.REFUTED
        return Result(
            verdict=verdict,
            reason=reason,
            closeness=float(min(np.nanmax(largest / allowed, initial=0), 1e300)),
            n_range=(span.first, int(n[-1])),
            label=f"largest relative difference in {self.metric}",
            curve=Curve.of(n, largest, largest, largest, allowed),
            engine=trial.engine.name,
            paths=own.shape[1],
            steps=int(n[-1]),
        )

    def _trace(self, trial: Trial, n: Array) -> Work[list[Array]]:
        """The values (checkpoint, path, coordinate) of the paths, and those of their twins."""
        program, system = trial.program({}), trial.system
        root, ids = metric_of(system, self.metric, vector=True), np.arange(PATHS if trial.noisy else 1)
        state, seen = np.tile(starts(program, trial.settings.seed, ids), 2), []
        random, nudged = np.random.default_rng(0), ("x", *system.rule.state)
        for start, stop in zip([1, *n[:-1].tolist()], n.tolist(), strict=True):
            for name in nudged:
                twins = state[program.slots[name], len(ids) :]
                twins *= 1 + NUDGE * random.choice([-1, 1], twins.shape)
            job = Job(program, trial.settings.seed, np.tile(ids, 2), state, start, stop, np.array([], int))
            state = (yield trial.engine, job).state
            inputs = {variable: state[program.slots[name]].T for name, variable in system.state.items()}
            seen.append(evaluate_at([root], inputs, stop)[0].copy())
        return np.split(np.array(seen), 2, axis=1)
