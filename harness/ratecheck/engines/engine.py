"""Cutting jobs into stretches, and spreading those over threads or a cluster."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ratecheck.engines.cluster import spread
from ratecheck.engines.jobs import Job, Outcome, Stretch

MOST_STEPS = 1 << 16  # in one stretch, which bounds the memory for the schedule's table
MOST_VALUES = 1 << 25  # of state and records in one stretch


@dataclass(frozen=True)
class Engine:
    """A back end, with the sizes that suit it."""

    name: str
    run: Callable[[Sequence[Stretch]], list[Outcome]]
    executor: Executor | None  # None: this thread hands the back end all stretches at once
    piece: Callable[[Job], int]  # how many paths go in one stretch
    span: Callable[[Job, int], float]  # how many steps those paths take in a fraction of a second
    paths: int  # of a check's first look
    budget: int  # path-steps for one check, unless the user sets another
    memory: int  # bytes of state and records for one check
    together: int  # checks that run side by side

    def advance(self, jobs: Sequence[Job], progress: Callable[[int], None] = lambda _: None) -> list[Outcome]:
        """Run the jobs, reporting path-steps as they are done. No split changes a result."""
        outcomes = [
            Outcome(
                np.array(job.state, order="C"),
                np.empty((len(job.checkpoints), len(job.program.outputs), len(job.ids))),
            )
            for job in jobs
        ]
        plans = [self._plan(job, outcome) for job, outcome in zip(jobs, outcomes, strict=True)]
        turns = (list(itertools.chain(*turn)) for turn in itertools.zip_longest(*plans, fillvalue=[]))
        following = next(turns, None)
        while parts := following:
            with self._started([stretch for stretch, _ in parts]) as results:
                following = next(turns, None)  # its schedule is worked out while the workers are busy
                for (stretch, place), done in zip(parts, results, strict=True):
                    place.state[:], place.records[:] = done.state, done.records
                    progress(len(stretch.ids) * int(stretch.stops[-1] - stretch.stops[0]))
        return outcomes

    def _plan(self, job: Job, outcome: Outcome) -> Iterator[list[tuple[Stretch, Outcome]]]:
        """Lists of stretches that can run at once, each with the place for its outcome."""
        program, checkpoints = job.program, np.asarray(job.checkpoints, dtype=np.int64)
        values = program.kernel.slots + len(checkpoints) * len(program.outputs)
        piece = max(1, min(self.piece(job), MOST_VALUES // values))
        done = 0
        for start, stop in _cuts(job, self.span(job, min(piece, len(job.ids)))):
            due = slice(done, done := int(np.searchsorted(checkpoints, stop, side="right")))
            stops, table = np.r_[start, checkpoints[due], stop], program.table(start, stop)
            ranges = [slice(first, first + piece) for first in range(0, len(job.ids), piece)]
            parts = [
                (
                    Stretch(
                        program.kernel,
                        program.numbers,
                        table,
                        job.seed,
                        job.ids[p].astype(np.int64),
                        outcome.state[:, p],
                        stops,
                    ),
                    Outcome(outcome.state[:, p], outcome.records[due, :, p]),
                )
                for p in ranges
            ]
            yield from [parts] if self.executor else ([part] for part in parts)

    @contextmanager
    def _started(self, stretches: list[Stretch]) -> Iterator[Iterable[Outcome]]:
        if self.executor is None:
            yield self.run(stretches)
            return
        calls = [functools.partial(self.run, [stretch]) for stretch in stretches]
        with spread(self.executor, self.name, calls) as results:
            yield itertools.chain.from_iterable(results)


def _cuts(job: Job, span: float) -> Iterator[tuple[int, int]]:
    """Ranges of n with the work of `span` steps each. A checkpoint counts for the steps that cost as much."""
    kernel, checkpoints = job.program.kernel, np.asarray(job.checkpoints)
    extra = kernel.record_cost // kernel.cost * np.arange(len(checkpoints) + 1)
    reached, start = checkpoints + extra[1:], job.start
    while True:
        allowed = start + extra[np.searchsorted(checkpoints, start, side="right")] + span
        count = np.searchsorted(reached, allowed, side="right")  # of checkpoints that it can pay for
        stop = min(allowed - extra[count], *checkpoints[count : count + 1], start + MOST_STEPS)
        stop = min(max(int(stop), start + 1), job.stop)
        yield start, stop
        if (start := stop) >= job.stop:
            return
