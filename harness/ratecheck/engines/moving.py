"""When "auto" leaves the CPU for the GPU.

It goes by counts of work and by the card's own figures, never by a clock, so that a seed has one result.
"""

from concurrent.futures import Executor

from ratecheck.engines.choice import cores
from ratecheck.engines.cpu import native
from ratecheck.engines.gpu import device
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import Kernel

PATIENCE = 10  # seconds: about what it takes to load torch and to compile a check's kernels with Triton
QUICK_TO_COMPILE = 3_500  # instructions of straight-line code
PER_LANE = 3.5e9  # of `Kernel.cost` that a core does in a second, for each double in its vector registers
GAIN = 4  # a card is worth the move if it has this many times the processor's lanes of float64


def may_move(engine: str, threads: int | None, executor: Executor | None = None) -> bool:
    return engine == "auto" and not (threads or executor) and device.is_present()


def _cpu_seconds(operations: float, paths: int) -> float:
    """For this many operations on each path."""
    return operations * 64 * -(-paths // (64 * cores())) / (PER_LANE * native.register())


class Patience:
    """The time that one check may spend on the CPU. One of many gets this share of it."""

    def __init__(self, share: float = 1) -> None:
        self._left = share * PATIENCE

    def runs_out(self, job: Job) -> bool:
        kernel = job.program.kernel
        operations = kernel.cost * (job.stop - job.start) + kernel.record_cost * len(job.checkpoints)
        self._left -= _cpu_seconds(operations, len(job.ids))
        return self._left < 0


def refuse_slow_card(kernel: Kernel) -> None:
    if kernel.length > QUICK_TO_COMPILE:
        raise device.GpuError("compiling so large an experiment for the GPU would take too long")
    if (card := device.card()).float64 < GAIN * cores() * native.register():
        raise device.GpuError(f"the {card.name} would be little or no faster")
