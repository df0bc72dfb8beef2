"""Paths at n = 1. What is drawn there is a function of the seed and the path, as the noise is."""

import itertools

import numpy as np

from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import Program
from ratecheck.expr.ops import Array
from ratecheck.model.method.draws import on_leaves, streams_of


def first_job(program: Program, seed: int, ids: Array, stop: int, checkpoints: Array) -> Job:
    return Job(program, seed, ids, starts(program, seed, ids), 1, stop, checkpoints)


def starts(program: Program, seed: int, ids: Array, points: Array | None = None) -> Array:
    """The state (slots, paths) at n = 1, with x at these points (path, coordinate), if any are given."""
    system = program.system
    if points is None and not system.drawn_at_start:
        return np.broadcast_to(program.first[:, None], (len(program.first), len(ids)))
    from ratecheck.engines.cpu.launch import numbers

    streams = itertools.starmap(Stream, streams_of(system.drawn_at_start))
    drawn = {one.number: numbers(one, seed, ids, *one.blocks(1, 2)[:2]).T.astype(float) for one in streams}
    return program.flat(system.first_at(points, on_leaves(system.drawn_at_start, drawn)))
