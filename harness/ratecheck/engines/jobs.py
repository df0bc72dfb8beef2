"""What engines are asked, and what they answer. Engines keep no state of their own."""

from dataclasses import dataclass

import numpy as np

from ratecheck.engines.lowering import Kernel, Program
from ratecheck.expr.ops import Array


@dataclass(frozen=True)
class Job:
    """Take some paths from n = start to n = stop, and record the outputs at the checkpoints."""

    program: Program
    seed: int
    ids: Array  # these fix the noise: two paths with one id get the same
    state: Array  # (slots, paths)
    start: int
    stop: int
    checkpoints: Array


@dataclass(frozen=True)
class Stretch:
    """A part of a job that is small enough to wait for, as plain data that can go to another machine."""

    kernel: Kernel
    numbers: Array
    table: Array  # a row for each n from the first stop to the last
    seed: int
    ids: Array
    state: Array
    stops: Array  # the first n, the checkpoints, the last n


@dataclass(frozen=True)
class Outcome:
    state: Array
    records: Array  # (checkpoints, outputs, paths)


def padded(array: Array, multiple: int) -> Array:
    """With the last path repeated, up to a whole number of tiles."""
    extra = -array.shape[-1] % multiple
    return np.concatenate([array, np.repeat(array[..., -1:], extra, axis=-1)], axis=-1) if extra else array
