"""The real run, taken to where the conditions about the limit hold. A far run keeps no constants."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ratecheck.diagnostics.checklist import Checklist, real_run_checklist
from ratecheck.diagnostics.fates import search_fates
from ratecheck.diagnostics.overflow import overflow
from ratecheck.ensemble.looks import Finding, More, look, undecided
from ratecheck.ensemble.runs import Run, Work
from ratecheck.ensemble.settling import Settling, settle
from ratecheck.ensemble.trial import Trial
from ratecheck.ensemble.windows import SPARSE, Windows, filled, last_edges, members
from ratecheck.expr.ops import Array
from ratecheck.results.result import Result, Verdict


class Settled:
    settling: Settling

    def __init__(self, trial: Trial, run: Run) -> None:
        self.trial, self.run, self.checklist = trial, run, Checklist({})

    def judge(self, find: Callable[[], Finding], share: float = 1) -> Work[Finding]:
        """`find` is asked once the conditions hold. It must allow for a metric that has collapsed to 0."""
        trial, run = self.trial, self.run
        self.settling = settling = yield from settle(trial, run)
        fate = yield from search_fates(trial)

        def guarded() -> Finding:
            if run.overflowed:
                return overflow(trial, run, Verdict.REFUTED)
            if settling.obstacle:
                return undecided(settling.obstacle)
            if not settling.collapsed and not filled(run, last_edges(run)):
                return SPARSE
            self.checklist = real_run_checklist(trial, run, settling, fate)
            return self.checklist.doubt() or self._hidden() or find()

        paths, steps = settling.first_look(trial)
        return (yield from look(trial, run, (paths, min(steps, int(run.checkpoints[-1]))), guarded, share))

    def _hidden(self) -> Finding | None:
        """A part that the curve does not show yet would change its constant."""
        run, parts = self.run, self.checklist.parts
        falls = parts and self.trial.linear and not self.settling.collapsed  # its factor in n is apart
        own = Windows.last(run).trend(1).slope.value if falls else 0
        for part in parts:
            if part.trend.slope.value > own + self.trial.settings.margin:
                return undecided(f"{part.cause} will change the limit")
        return None

    def window_means(self, values: Array | None = None) -> Array:
        """Each path's mean in the last three windows, of these values (checkpoint, path) or of the metric."""
        run, which = self.run, members(self.run, last_edges(self.run))
        if values is None and run.summed:
            return np.array([(run["sum"][k] / (run.n[k] - run.n[k - 1])[:, None]).mean(0) for k in which])
        return np.array([(run.values if values is None else values)[k].mean(0) for k in which])

    @property
    def exact_error(self) -> float:
        """Relative, of the exact engine's mean. It is smooth in n, so a change has little of it."""
        mean, error = self.run.mean_and_error()
        return 0.0 if self.run.sampled or not mean[-1] else float(abs(error[-1] / mean[-1]))

    def remedy(self, means: Array) -> More:
        """For a limit that is too uncertain: more steps where the curve is seen to move."""
        change = means[2] - means[1]
        moving = abs(change.mean()) > 4 * change.std() / np.sqrt(len(change))
        return More.STEPS if moving or not self.run.sampled else More.PATHS

    def result(self, finding: Finding, predicted: Array | None = None, **more: Any) -> Result:
        since = max(1, self.run.steps // 512)
        found = self.run.result(finding.verdict, finding.reason, since, predicted, **more)
        return dataclasses.replace(found, conditions=self.checklist.report(), closeness=finding.closeness)
