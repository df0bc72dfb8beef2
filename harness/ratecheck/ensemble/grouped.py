"""A run of more paths than memory holds. It keeps the means of groups of paths as its samples."""

import numpy as np

from ratecheck.ensemble.runs import Simulation, Work

GROUPS = 1 << 14


class Grouped(Simulation):
    """Path i belongs to group i mod GROUPS. It runs once, and is not extended."""

    _lost = 0

    @property
    def overflowed(self) -> int:
        return self._lost

    def grow(self, paths: int, steps: int) -> Work[None]:
        due = self.checkpoints[self.checkpoints <= steps]
        sums, counts = np.zeros((len(due), len(self.program.outputs), GROUPS)), np.zeros(GROUPS)
        for first in range(0, paths, GROUPS):
            done = yield from self._begin(ids := np.arange(first, min(first + GROUPS, paths)), due, steps)
            sums[..., : len(ids)] += done.records
            counts[: len(ids)] += 1
            self._lost += int(np.sum(~np.isfinite(done.records[-1, 0])))
            self.state = done.state
            self._refuse_lower()
        self._records, self.paths, self.steps = sums / counts, paths, steps
