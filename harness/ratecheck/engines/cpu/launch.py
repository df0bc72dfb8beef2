"""The `cpu` engine's back end: vector code from LLVM."""

import functools
import os
import sys
import threading
from collections.abc import Sequence

import numpy as np

from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.cpu import native
from ratecheck.engines.cpu.llvm_noise import fill_source
from ratecheck.engines.cpu.llvm_source import LANES, kernel_source
from ratecheck.engines.cpu.llvm_tile import Code
from ratecheck.engines.jobs import Outcome, Stretch, padded
from ratecheck.engines.lowering import Kernel
from ratecheck.expr.ops import Array

_lock = threading.Lock()  # threads that need the same kernel wait for one compilation


def _renew_locks() -> None:
    """A forked child has the locks, but not the threads that held them."""
    global _lock
    _lock = threading.Lock()
    if sys.version_info < (3, 12):  # where each cached_property has one
        package = __name__.partition(".")[0]
        modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == package]
        for kind in (v for module in modules for v in vars(module).values() if isinstance(v, type)):
            for member in vars(kind).values():
                if isinstance(member, functools.cached_property):
                    vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


@functools.lru_cache(maxsize=512)
def _compiled(kernel: Kernel) -> tuple[native.Compiled, Code]:
    return _loaded(kernel_source(kernel, native.register()))


@functools.cache
def _filler(source: str, stream: int, register: int, lanes: int) -> tuple[native.Compiled, Code]:
    return _loaded(fill_source(source, stream, register, lanes))


def _loaded(code: Code) -> tuple[native.Compiled, Code]:
    return native.Compiled(code.text, code.name), code


def run(stretches: Sequence[Stretch]) -> list[Outcome]:
    return [_run(stretch) for stretch in stretches]


def _run(stretch: Stretch) -> Outcome:
    kernel, count = stretch.kernel, len(stretch.ids)
    with _lock:
        advance, code = _compiled(kernel)
        fills = [_filler(one.source, one.number, native.register(), code.lanes) for one in kernel.streams]
    ids = padded(stretch.ids, code.lanes)
    tiles = native.aligned(len(ids) // code.lanes, kernel.slots, code.lanes)
    tiles[:] = padded(stretch.state, code.lanes).reshape(kernel.slots, -1, code.lanes).swapaxes(0, 1)
    records = np.empty((len(stretch.stops) - 2, len(kernel.outputs), len(ids)))
    advance(
        tiles,
        ids,
        stretch.numbers,
        stretch.table,
        stretch.stops,
        records,
        np.array([fill.address for fill, _ in fills], np.uint64),
        native.aligned(code.buffer),
        native.aligned(max([code.scratch, *(filling.scratch for _, filling in fills)])),
        len(ids),
        len(records),
        stretch.seed,
    )
    return Outcome(tiles.swapaxes(0, 1).reshape(kernel.slots, -1)[:, :count], records[..., :count])


def numbers(stream: Stream, seed: int, ids: Array, first: int, blocks: int) -> Array:
    """The random numbers of these blocks, as an array (numbers, paths)."""
    register = native.register()
    fill, code = _filler(stream.source, stream.number, register, LANES if len(ids) >= LANES else 4 * register)
    lanes = np.ascontiguousarray(padded(ids, code.lanes), np.int64)
    buffer = native.aligned(blocks * stream.per_block, len(lanes), dtype=f"float{stream.dtype[1:]}")
    fill(buffer, lanes, native.aligned(code.scratch), len(lanes), first, blocks, seed)
    return buffer[:, : len(ids)]
