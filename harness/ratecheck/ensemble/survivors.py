"""Counting the paths that have not hit yet. A path stops once it has, which saves most of the work."""

from dataclasses import dataclass

import numpy as np

from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import Program
from ratecheck.engines.starting import first_job
from ratecheck.ensemble.runs import Work, grid
from ratecheck.ensemble.trial import SHORTEST, Trial
from ratecheck.expr.ops import Array
from ratecheck.results.levels import from_octaves
from ratecheck.results.result import Level
from ratecheck.stats.survival import LEAST_SURVIVORS

FEW = 200  # once no more are left, the run goes on for another four octaves


@dataclass(frozen=True)
class Survivors:
    n: Array
    alive: Array  # the paths with tau >= n
    paths: int
    overflowed: int

    @property
    def least_cost(self) -> float:
        """The path-steps up to the shortest useful horizon, which is well past the median hit."""
        horizon = max(SHORTEST // 2, 16 * self.n[self.alive > self.paths / 2][-1])
        return float(self.alive[:-1] @ np.diff(np.minimum(self.n, horizon))) + 8 * self.paths

    def levels(self) -> list[Level]:
        """At powers of two. Paths that outlive the same number of them are all alike."""
        kept = (self.n & (self.n - 1) == 0) & (self.alive >= min(LEAST_SURVIVORS, self.paths))
        kinds = np.triu(np.ones((kept.sum(), kept.sum() + 1)), 1)
        return from_octaves(kinds, self.n[kept].tolist(), -np.diff([self.paths, *self.alive[kept], 0]))


def count_survivors(trial: Trial, program: Program, paths: int, part: float) -> Work[Survivors]:
    """Within this part of the remaining budget. The program's outputs are the metric and the hitting time."""
    batch = min(paths, max(64, trial.engine.memory // (64 * len(program.first))))
    share = batch / paths
    allowed, before = share * part * (trial.budget - trial.spent), trial.spent
    n, stop, overflowed = grid(trial.horizon, 8, 64), trial.horizon, 0
    hits = np.zeros(len(n), np.int64)
    for first in range(0, paths, batch):
        ids = np.arange(first, min(first + batch, paths))
        job = first_job(program, trial.settings.seed, ids, 8, np.array([8]))
        while True:
            done = yield trial.engine, job
            metric, tau = done.records[0]
            left, now = tau == np.inf, job.stop
            hits += np.bincount(np.searchsorted(n, tau[~left], side="right"), minlength=len(n))
            if first == 0 and left.any() and trial.spent - before + left.sum() * now > allowed:
                stop = now  # the first batch sets the horizon for all
            if first == 0 and left.sum() < (FEW * share if trial.noisy else 1):
                stop = min(stop, 16 * now)
            if now >= stop or not left.any():
                break
            job = Job(
                program, job.seed, job.ids[left], done.state[:, left], now, 2 * now, np.array([2 * now])
            )
        overflowed += int(np.sum(~np.isfinite(metric[left])))
    alive = paths - np.cumsum(hits)
    return Survivors(n[n <= stop], alive[n <= stop], paths, overflowed)
