"""The one loop that hands jobs to engines."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from ratecheck.engines.engine import Engine
from ratecheck.engines.gpu.device import GpuError
from ratecheck.engines.jobs import Job, Outcome
from ratecheck.engines.merging import advance_merged
from ratecheck.ensemble.runs import T, Work

Progress = Callable[[int], None]  # told of path-steps as they are done


def drive(works: Sequence[Work[T]], progress: Progress = lambda _: None) -> list[T]:
    """Run the pieces of work side by side, so that an engine can take several of their jobs at once."""
    return [value for _, value in sorted(_finishing(works, progress), key=lambda done: done[0])]


def _finishing(works: Sequence[Work[T]], progress: Progress) -> Iterator[tuple[int, T]]:
    waiting = list(range(len(works)))[::-1]
    outcomes: dict[int, Outcome | GpuError | None] = {}
    while waiting or outcomes:
        asked: dict[int, tuple[Engine, Job]] = {}
        while outcomes or (waiting and _has_room(asked.values())):
            i, outcome = outcomes.popitem() if outcomes else (waiting.pop(), None)
            try:
                with np.errstate(all="ignore"):  # overflow is a finding, and is looked for where it matters
                    resume = works[i].throw if isinstance(outcome, GpuError) else works[i].send
                    asked[i] = resume(outcome)  # type: ignore[arg-type]
            except StopIteration as end:
                yield i, end.value
        for engine in {engine: None for engine, _ in asked.values()}:
            places = [i for i in asked if asked[i][0] is engine]
            outcomes |= zip(places, _advanced(engine, [asked[i][1] for i in places], progress), strict=True)


def _has_room(asked: Collection[tuple[Engine, Job]]) -> bool:
    """For one more piece of work. A job of a few paths without noise takes next to no memory."""
    load = sum(1 if job.program.kernel.streams or len(job.ids) > 64 else 1 / 8 for _, job in asked)
    return load < min((engine.together for engine, _ in asked), default=1)


def _advanced(engine: Engine, jobs: list[Job], progress: Progress) -> Sequence[Outcome | GpuError]:
    """A GPU's refusal goes to the work that it concerns, which may have another engine."""
    try:
        return advance_merged(jobs, functools.partial(engine.advance, progress=progress))
    except GpuError as error:
        return [error] if len(jobs) == 1 else [_advanced(engine, [job], progress)[0] for job in jobs]
