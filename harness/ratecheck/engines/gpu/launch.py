"""The `gpu` engine's back end: Triton. Stretches that share a kernel go in one launch."""

import functools
import hashlib
import linecache
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.gpu.device import FULL, GpuError, place
from ratecheck.engines.gpu.triton_code import BLOCK
from ratecheck.engines.gpu.triton_source import FIELDS, fill_source, kernel_source, period
from ratecheck.engines.jobs import Outcome, Stretch, padded
from ratecheck.engines.lowering import Kernel
from ratecheck.errors import missing_extra
from ratecheck.expr.ops import Array

try:
    import torch
except ImportError:
    raise missing_extra("the gpu engine", "gpu") from None

OPTIONS = {"num_warps": BLOCK // 32, "enable_fp_fusion": True}  # Triton 3.10 stops fusing unless asked


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    """Most of compiling runs outside Python, and a thread that only waits for it can be interrupted."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="ratecheck-compiler")


if hasattr(os, "register_at_fork"):  # a forked child has the pool, but not its threads
    os.register_at_fork(after_in_child=_compilers.cache_clear)


def function(source: str) -> Any:
    """The Triton function `kernel` of generated source. Triton keeps what it compiles in its own cache."""
    name = f"<ratecheck kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {"__name__": "ratecheck_kernel"}
    exec(compile(source, name, "exec"), scope)  # only numbers and fixed words: no text of a user's
    return scope["kernel"]


@functools.lru_cache(maxsize=512)
def _compiled(kernel: Kernel, where: str) -> Any:
    advance = function(kernel_source(kernel, interpreted=where == "cpu"))
    if where == "cuda":
        advance.warmup(torch.int64, torch.float64, torch.float64, grid=(1,), **OPTIONS)
    return advance


@functools.cache
def _filler(stream: Stream, where: str) -> Any:
    return function(fill_source(stream))


def run(stretches: Sequence[Stretch]) -> list[Outcome]:
    try:
        return _run(stretches)
    except torch.OutOfMemoryError:
        raise GpuError(FULL) from None


def _run(stretches: Sequence[Stretch]) -> list[Outcome]:
    groups: dict[Kernel, list[int]] = defaultdict(list)
    for i, stretch in enumerate(stretches):
        groups[stretch.kernel].append(i)
    list(_compilers().map(_compiled, groups, [place()] * len(groups)))
    launches = [_Launch([stretches[i] for i in members]) for members in groups.values()]
    found = {
        i: done
        for members, launch in zip(groups.values(), launches, strict=True)
        for i, done in zip(members, launch.outcomes(), strict=True)
    }
    return [found[i] for i in range(len(stretches))]


class _Buffer:
    """Arrays laid end to end, to reach the device in one copy."""

    def __init__(self, dtype: Any) -> None:
        self.dtype, self.size = dtype, 0
        self._parts: list[tuple[int, Array]] = []

    def add(self, array: Array) -> int:
        self._parts.append((self.size, array))
        self.size += array.size
        return self._parts[-1][0]

    def send(self) -> Any:
        host = torch.empty(self.size, dtype=self.dtype, pin_memory=place() == "cuda")
        for offset, array in self._parts:
            host.numpy()[offset : offset + array.size].reshape(array.shape)[...] = array
        return host.to(place(), non_blocking=True)


class _Launch:
    """One launch, on a stream of its own, so that small ones of different kernels overlap."""

    def __init__(self, stretches: list[Stretch]) -> None:
        self._stretches, self._kernel = stretches, stretches[0].kernel
        integers, floats = _Buffer(torch.int64), _Buffer(torch.float64)
        programs = np.cumsum([0, *(-(-len(stretch.ids) // BLOCK) for stretch in stretches)])
        directory = np.empty(programs[-1], np.int64)
        integers.add(directory)
        self._ends = [0]
        for stretch, first, last in zip(stretches, programs, programs[1:], strict=False):
            job = self._describe(stretch, integers, floats) | {"first_program": first, "out": self._ends[-1]}
            directory[first:last] = integers.add(np.array([job[name] for name in FIELDS]))
            rows = self._kernel.slots + job["records"] * len(self._kernel.outputs)
            self._ends.append(self._ends[-1] + rows * job["paths"])
        advance = _compiled(self._kernel, place())
        self._stream = torch.cuda.Stream() if place() == "cuda" else None
        with torch.cuda.stream(self._stream), np.errstate(all="ignore"):
            results = torch.empty(self._ends[-1], dtype=torch.float64, device=place())
            advance[(len(directory),)](integers.send(), floats.send(), results, **OPTIONS)
            self._results = results.to("cpu", non_blocking=True)

    def _describe(self, stretch: Stretch, integers: _Buffer, floats: _Buffer) -> dict[str, int]:
        kernel, start = self._kernel, int(stretch.stops[0])
        group, ids = period(kernel), padded(stretch.ids, BLOCK)
        early = (start - 1) % group
        return {
            "paths": len(ids),
            "records": len(stretch.stops) - 2,
            "turn": (start - 1) // group,
            "seed": int(np.uint64(stretch.seed).astype(np.int64)),
            "ids": integers.add(ids),
            "stops": integers.add(stretch.stops - start + early),
            "state": floats.add(padded(stretch.state, BLOCK)),
            "numbers": floats.add(stretch.numbers),
            "table": floats.add(np.pad(stretch.table, ((early, group), (0, 0)))),
        }

    def outcomes(self) -> list[Outcome]:
        if self._stream:
            self._stream.synchronize()
        outcomes, slots = [], self._kernel.slots
        for stretch, start, end in zip(self._stretches, self._ends, self._ends[1:], strict=False):
            count = len(stretch.ids)
            rows = self._results.numpy()[start:end].reshape(-1, count + -count % BLOCK)[:, :count]
            outcomes.append(Outcome(rows[:slots], rows[slots:].reshape(-1, len(self._kernel.outputs), count)))
        return outcomes


def numbers(stream: Stream, seed: int, ids: Array, first: int, blocks: int) -> Any:
    """The random numbers of these blocks, as a tensor (numbers, paths) on the device."""
    lanes, where = padded(ids, BLOCK), place()
    job = np.array([len(lanes), first, seed], np.uint64).astype(np.int64)
    dtype = torch.float32 if stream.dtype == "f32" else torch.float64
    buffer = torch.empty((blocks * stream.per_block, len(lanes)), dtype=dtype, device=where)
    with np.errstate(all="ignore"):
        _filler(Stream(stream.source, 1, stream.number), where)[(blocks * len(lanes) // BLOCK,)](
            buffer, torch.from_numpy(lanes).to(where), torch.from_numpy(job).to(where), **OPTIONS
        )
    return buffer[:, : len(ids)]
