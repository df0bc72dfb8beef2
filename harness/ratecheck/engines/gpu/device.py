"""Whether there is a GPU that the `gpu` engine can use. What stands in the way becomes one clear message."""

import ctypes
import functools
import os
import sys
from dataclasses import dataclass

from ratecheck.errors import RunError, missing_extra

FULL = "the GPU's memory is full; free some, or choose another card with CUDA_VISIBLE_DEVICES"


class GpuError(RunError):
    """The GPU cannot be used."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"the gpu engine cannot run: {self.cause}. --engine cpu needs no GPU"


@functools.cache
def is_present() -> bool:
    """Whether the machine has NVIDIA's driver. It starts nothing, and does not import torch."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def place() -> str:
    """Where kernels run. Triton's interpreter, which TRITON_INTERPRET=1 turns on, works in host memory."""
    try:
        import torch
        import triton
    except ImportError:
        raise GpuError(str(missing_extra("it", "gpu"))) from None
    if triton.knobs.runtime.interpret:
        return "cpu"
    if not torch.cuda.is_available():
        cause = (
            "torch finds no CUDA device; its build may lack CUDA, or NVIDIA's driver may be too old for it"
        )
        raise GpuError(cause if is_present() else "this machine has no CUDA device")
    return "cuda"


@dataclass(frozen=True)
class Card:
    name: str
    float64: float  # its arithmetic in a cycle: multiprocessors times lanes


def card() -> Card:
    import torch

    if place() == "cpu":
        return Card("interpreter", 0)
    found = torch.cuda.get_device_properties(0)
    for_computing = found.minor == 0 and found.major in (7, 8, 9, 10)  # others have a 32nd of that, or less
    return Card(found.name, found.multi_processor_count * (32 if for_computing else 2))
