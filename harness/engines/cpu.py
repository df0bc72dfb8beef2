"""The `cpu` engine's back end: vector code from LLVM."""

import functools
import threading
from collections.abc import Sequence

import numpy as np

from harness.engines import native
from harness.engines.jobs import Outcome, Stretch, padded
from harness.engines.llvm_source import Tiling, fill_source, kernel_source
from harness.engines.lowering import Kernel
from harness.engines.philox import Stream
from harness.model.operations import Array

_lock = threading.Lock()  # threads that need the same kernel wait for one compilation


@functools.lru_cache(maxsize=512)
def _compiled(kernel: Kernel) -> native.Function:
    return native.Function(kernel_source(kernel, native.register()), "advance")


@functools.cache
def _filler(source: str) -> native.Function:
    return native.Function(fill_source(source, native.register()), "fill")


def run(stretches: Sequence[Stretch]) -> list[Outcome]:
    return [_run(stretch) for stretch in stretches]


def _run(stretch: Stretch) -> Outcome:
    kernel, count = stretch.kernel, len(stretch.ids)
    with _lock:
        advance, tiling = _compiled(kernel), Tiling.of(kernel, native.register())
    ids = padded(stretch.ids, tiling.lanes)
    tiles = native.aligned(len(ids) // tiling.lanes, kernel.slots, tiling.lanes)
    tiles[:] = padded(stretch.state, tiling.lanes).reshape(kernel.slots, -1, tiling.lanes).swapaxes(0, 1)
    records = np.empty((len(stretch.stops) - 2, len(kernel.outputs), len(ids)))
    rows = tiling.chunk * Stream(kernel.source, kernel.draws).stride + 8 if kernel.source else 0
    buffer = native.aligned(rows, tiling.lanes)
    advance(
        tiles,
        ids,
        np.append(stretch.numbers, 0),  # data are read in pairs
        stretch.table,
        stretch.stops,
        records,
        buffer,
        len(ids),
        len(records),
        stretch.seed,
    )
    return Outcome(tiles.swapaxes(0, 1).reshape(kernel.slots, -1)[:, :count], records[..., :count])


def numbers(stream: Stream, seed: int, ids: Array, first: int, blocks: int) -> Array:
    """The random numbers of these blocks, as an array (numbers, paths)."""
    lanes = padded(ids, 4 * native.register())
    buffer = native.aligned(blocks * stream.per_block, len(lanes), dtype=f"float{stream.dtype[1:]}")
    _filler(stream.source)(buffer, lanes, len(lanes), first, blocks, seed)
    return buffer[:, : len(ids)]
