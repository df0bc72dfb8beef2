"""Instances as paths. Jobs without noise that differ only in their numbers become one job.

Each then fills a few lanes of a launch, where alone it would take a launch and leave most lanes idle.
"""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ratecheck.engines.jobs import Job, Outcome
from ratecheck.engines.lowering import Kernel
from ratecheck.expr import graph
from ratecheck.expr.ops import Op

FEWEST, MOST_NUMBERS = 4, 64  # jobs that are worth another kernel, and numbers that a path may hold


def advance_merged(jobs: Sequence[Job], advance: Callable[[Sequence[Job]], list[Outcome]]) -> list[Outcome]:
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for i, job in enumerate(jobs):
        groups[_likeness(job) or i].append(i)
    parts = [part for group in groups.values() for part in ([group] if len(group) >= FEWEST else zip(group))]
    done = advance([_merged([jobs[i] for i in part]) for part in parts])
    outcomes: dict[int, Outcome] = {}
    for part, outcome in zip(parts, done, strict=True):
        edges, slots = np.cumsum([0, *(len(jobs[i].ids) for i in part)]), jobs[part[0]].program.kernel.slots
        for i, own in zip(part, map(slice, edges, edges[1:]), strict=True):
            outcomes[i] = Outcome(outcome.state[:slots, own], outcome.records[..., own])
    return [outcomes[i] for i in range(len(jobs))]


def _likeness(job: Job) -> Hashable:
    program = job.program
    if (
        program.kernel.streams
        or len(program.numbers) > MOST_NUMBERS
        or not _with_numbers_in_state(program.kernel)
    ):
        return None
    schedule = tuple(column.root for column in program.schedule)
    return (
        program.kernel,
        schedule,
        len(program.numbers),
        job.start,
        job.stop,
        tuple(job.checkpoints.tolist()),
    )


@functools.lru_cache(maxsize=512)
def _with_numbers_in_state(kernel: Kernel) -> Kernel | None:
    """None where it reads them as a matrix or as data."""
    nodes = graph.order(roots := [*kernel.update, *kernel.outputs])
    if any(node.op in (Op.MATVEC, Op.LOOKUP, Op.OPAQUE) for node in nodes):
        return None
    numbers = sorted((node for node in nodes if node.op == Op.NUMBER), key=lambda node: node.data)
    held = {node: graph.leaf(Op.STATE, kernel.slots + node.data, node.size) for node in numbers}
    roots, count = (
        graph.rewrite(roots, lambda node, args: held.get(node) or graph.rebuild(node, args)),
        len(kernel.update),
    )
    return dataclasses.replace(
        kernel,
        state=(*kernel.state, *held.values()),
        update=(*roots[:count], *held.values()),
        outputs=tuple(roots[count:]),
    )


def _merged(jobs: Sequence[Job]) -> Job:
    if len(jobs) == 1:
        return jobs[0]
    first, kernel = jobs[0], _with_numbers_in_state(jobs[0].program.kernel)
    assert kernel
    held = kernel.slots - first.program.kernel.slots
    states = [
        np.vstack([job.state, np.repeat(job.program.numbers[:held, None], len(job.ids), axis=1)])
        for job in jobs
    ]
    program, ids = (
        dataclasses.replace(first.program, kernel=kernel),
        np.concatenate([job.ids for job in jobs]),
    )
    return dataclasses.replace(first, program=program, ids=ids, state=np.hstack(states))
