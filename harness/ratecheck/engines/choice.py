"""Choosing an engine, and the sizes that suit each."""

import functools
import os
from concurrent.futures import Executor, ThreadPoolExecutor

from ratecheck.engines.engine import Engine
from ratecheck.engines.gpu.device import GpuError, place
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import Kernel
from ratecheck.errors import InputError

NAMES = ("auto", "cpu", "gpu", "torch", "exact")
LONGEST = 100_000  # instructions of a GPU's straight-line code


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
    """The engine of this name. "auto" gives the one to start on; `moving.py` says when to leave it.

    With `once`, each run has a kernel of its own, so compiling does not pay.
    """
    if name == "torch" or (name == "auto" and kernel.opaque):
        from ratecheck.engines.eager import tensors

        return _whole("cpu" if executor else tensors.best_device(), executor)
    if kernel.opaque:
        raise InputError(f"the {name} engine needs a formula as the loss; use the torch engine")
    if name == "gpu":
        if kernel.length > LONGEST:
            raise GpuError("this experiment is too large for its kernels, and may suit the torch engine")
        if not executor:
            place()
        return _gpu(executor)
    return _whole(None, executor) if once else _cpu(threads or cores(), executor)


@functools.cache
def _local_cpu(threads: int) -> Engine:
    return _cpu_on(_threads(threads), threads, 1)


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


@functools.cache
def _gpu(executor: Executor | None) -> Engine:
    from ratecheck.engines.gpu import launch as gpu

    def span(job: Job, paths: int) -> float:
        return 1e12 / (job.program.kernel.cost * max(paths, 1 << 16))

    return Engine(
        "gpu", gpu.run, executor, lambda _: 1 << 18, span, paths=4096, budget=2**36, memory=2**30, together=32
    )


if hasattr(os, "register_at_fork"):  # a forked child has the pools, but not their threads
    for _pools in (_threads, _local_cpu):
        os.register_at_fork(after_in_child=_pools.cache_clear)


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
