"""Choosing an engine, and the sizes that suit each."""

import ctypes
import functools
import importlib.util
import os
import sys
from concurrent.futures import Executor, ThreadPoolExecutor

from ratecheck.engines.engine import Engine
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import Kernel
from ratecheck.errors import InputError

NAMES = ("auto", "cpu", "gpu", "torch", "exact")
# docs/performance.md has the measurements behind these.
QUICK_TO_COMPILE, LONGEST = 3_500, 100_000  # instructions of a GPU's straight-line code
TORCH_STEP = 3_000  # what a core does for each of 512 paths while torch launches one step on a GPU


@functools.cache
def has_gpu() -> bool:
    """Look for the driver first, so that a machine without one never pays for importing torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("triton")):
        return False
    import torch

    return bool(torch.cuda.is_available())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _threads(count: int) -> Executor:
    return ThreadPoolExecutor(count, thread_name_prefix="ratecheck")


def simulator(
    name: str,
    kernel: Kernel,
    threads: int | None = None,
    executor: Executor | None = None,
    once: bool = False,
) -> Engine:
    """The engine of this name, or for "auto" the fastest that can simulate the kernel.

    With `once`, each run has a kernel of its own, so compiling does not pay.
    """
    if name == "auto":
        name = _fastest(kernel, threads or cores(), not executor and not once and has_gpu())
    if name == "torch":
        return _whole("cuda" if has_gpu() and not executor else "cpu", executor)
    if kernel.opaque:
        raise InputError(f"the {name} engine needs a formula as the loss; use the torch engine")
    if name == "cpu":
        return _whole(None, executor) if once else _cpu(threads or cores(), executor)
    if kernel.length > LONGEST:
        raise InputError("this experiment is too large for the gpu engine's kernels; use the torch engine")
    return _gpu(executor)


def _fastest(kernel: Kernel, threads: int, gpu: bool) -> str:
    if kernel.opaque or not gpu:
        return "torch" if kernel.opaque else "cpu"
    if kernel.length <= QUICK_TO_COMPILE:
        return "gpu"
    return "torch" if kernel.cost > TORCH_STEP * threads else "cpu"


@functools.cache
def _local_cpu(threads: int) -> Engine:
    return _cpu_on(_threads(threads), threads, 1)


if hasattr(os, "register_at_fork"):  # a forked child has the pools, but not their threads
    os.register_at_fork(after_in_child=_threads.cache_clear)
    os.register_at_fork(after_in_child=_local_cpu.cache_clear)


def _cpu(threads: int, executor: Executor | None) -> Engine:
    # Each task on a cluster costs milliseconds, so its stretches are longer.
    return _cpu_on(executor, 16, 8) if executor else _local_cpu(threads)


def _cpu_on(executor: Executor, workers: int, patience: int) -> Engine:
    from ratecheck.engines.cpu import launch as cpu

    work = patience * 10**9  # operations in one stretch

    def piece(job: Job) -> int:
        """Whole tiles, in as many pieces for each worker."""
        kernel, tiles = job.program.kernel, -(-len(job.ids) // 64)
        most = max(1, min(64, work // (64 * (kernel.cost + kernel.record_cost))))
        return 64 * -(-tiles // (workers * -(-tiles // (workers * most))))

    def span(job: Job, paths: int) -> float:
        return work / (job.program.kernel.cost * max(paths, 64))

    return Engine("cpu", cpu.run, executor, piece, span, paths=512, budget=2**32, memory=2**27, together=4)


def _gpu(executor: Executor | None) -> Engine:
    from ratecheck.engines.gpu import launch as gpu

    if gpu.device() == "cuda" and not executor and not has_gpu():
        raise InputError("the gpu engine found no CUDA device; use the cpu engine")
    return _gpu_on(executor)


@functools.cache
def _gpu_on(executor: Executor | None) -> Engine:
    from ratecheck.engines.gpu import launch as gpu

    def span(job: Job, paths: int) -> float:
        return 1e12 / (job.program.kernel.cost * max(paths, 1 << 16))

    return Engine(
        "gpu", gpu.run, executor, lambda _: 1 << 18, span, paths=4096, budget=2**36, memory=2**30, together=32
    )


@functools.cache
def _whole(device: str | None, executor: Executor | None) -> Engine:
    """On whole arrays: torch's on this device, or with none NumPy's."""
    from ratecheck.engines.eager import arrays

    values, work = (1 << 27, 1e11) if device == "cuda" else (1 << 19, 2e9)

    def piece(job: Job) -> int:
        # The same with and without a cluster: the last bits of a matrix product depend on its shape.
        kernel = job.program.kernel
        return max(1, values // max(kernel.slots, kernel.widest))

    def span(job: Job, paths: int) -> float:
        kernel = job.program.kernel
        cost = kernel.cost * (20 + job.program.system.noise.batch if kernel.opaque else 1)
        return min(work / (cost * paths), 1e4 / kernel.operations)

    name, run = "cpu", arrays.run
    if device:
        from ratecheck.engines.eager import tensors

        name, run = "torch", functools.partial(tensors.run, device)
    return Engine(name, run, executor, piece, span, paths=512, budget=2**26, memory=2**30, together=1)
