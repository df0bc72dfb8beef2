"""The GPU, through NVIDIA's driver. Whatever goes wrong there becomes one clear message."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ratecheck.errors import RunError, missing_extra
from ratecheck.expr.ops import Array

OLDEST = 12_000  # the driver's version of CUDA
STREAMS = 16  # launches of different kernels that can overlap
UPDATE = "NVIDIA's driver is too old; install one for CUDA 12 or later"
NO_CARD = "NVIDIA's driver found no CUDA device"
CAUSES = {
    "OUT_OF_MEMORY": "the GPU's memory is full; free some, or choose another card with CUDA_VISIBLE_DEVICES",
    "NO_DEVICE": NO_CARD,
    "STUB_LIBRARY": NO_CARD,
    "INSUFFICIENT_DRIVER": UPDATE,
    "UNSUPPORTED_PTX_VERSION": UPDATE,
    "CALL_REQUIRES_NEWER_DRIVER": UPDATE,
    "SYSTEM_DRIVER_MISMATCH": "NVIDIA's driver was changed while the machine ran; restart the machine",
    "DEVICE_UNAVAILABLE": "another process has the GPU to itself",
    "NOT_INITIALIZED": "a forked process cannot use its parent's GPU; start processes with 'spawn'",
    "LAUNCH_TIMEOUT": "the GPU also drives a screen, and stopped a launch that took too long",
}


class GpuError(RunError):
    """The GPU cannot be used."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"the gpu engine cannot run: {self.cause}. --engine cpu needs no GPU"


@functools.cache
def is_present() -> bool:
    """Whether the machine has NVIDIA's driver. It starts nothing."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Card:
    name: str
    schedulers: int  # each issues one warp's instruction in a cycle
    hertz: float
    slowness: int  # of float64 beside float32: 2 on cards for computing, up to 64 on others


class Device:
    """The first CUDA device, in the context that torch and other libraries use too."""

    def __init__(self, driver: Any) -> None:
        self._driver, self._lock = driver, threading.Lock()
        self.version: int = self._call("cuDriverGetVersion")
        if self.version < OLDEST:
            raise GpuError(UPDATE)
        self._call("cuInit", 0)
        device = self._call("cuDeviceGet", 0)

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return self._call("cuDeviceGetAttribute", which, device)

        self.card = Card(
            self._call("cuDeviceGetName", 128, device).partition(b"\0")[0].decode(),
            4 * attribute("MULTIPROCESSOR_COUNT"),
            1e3 * attribute("CLOCK_RATE"),
            attribute("SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO"),
        )
        if attribute("COMPUTE_CAPABILITY_MAJOR") < 7:
            raise GpuError(f"the {self.card.name} is too old; it takes compute capability 7.0 or more")
        self._context = self._call("cuDevicePrimaryCtxRetain", device)
        self._call("cuCtxSetCurrent", self._context)
        self._streams = [self._call("cuStreamCreate", 0) for _ in range(STREAMS)]
        self._memory, self._size = 0, 0

    def _call(self, name: str, *args: Any) -> Any:
        try:
            status, *results = getattr(self._driver, name)(*args)
        except RuntimeError:  # the driver lacks the function
            raise GpuError(UPDATE) from None
        if status:
            code = status.name.removeprefix("CUDA_ERROR_")
            raise GpuError(CAUSES.get(code, f"NVIDIA's driver reports {status.name} in {name}"))
        return results[0] if results else None

    def load(self, ptx: bytes, name: str) -> Any:
        """The function, in machine code. Several threads can wait for the driver's compiler at once."""
        self._call("cuCtxSetCurrent", self._context)
        text = ctypes.create_string_buffer(ptx)
        module = self._call("cuModuleLoadData", ctypes.addressof(text))
        return self._call("cuModuleGetFunction", module, name.encode())

    @contextmanager
    def holding(self, given: Array, more: int = 0) -> Iterator[int]:
        """The address of a copy of the array, with this many bytes after it. Threads take turns."""
        with self._lock:
            self._call("cuCtxSetCurrent", self._context)
            if (size := given.nbytes + more) > self._size:
                old, self._memory, self._size = self._memory, 0, 0
                if old:
                    self._call("cuMemFree", old)
                size = max(size, 1 << 24)
                self._memory, self._size = int(self._call("cuMemAlloc", size)), size
            self._call("cuMemcpyHtoD", self._memory, given.ctypes.data, given.nbytes)
            yield self._memory

    def launch(
        self, function: Any, shape: tuple[int, int, int], pointers: Sequence[int], integers: Sequence[int]
    ) -> None:
        """The shape is the blocks, and each one's threads and bytes of shared memory."""
        (blocks, threads, shared), self._streams = shape, self._streams[1:] + self._streams[:1]
        args = (*pointers, *integers), (ctypes.c_void_p,) * len(pointers) + (ctypes.c_int32,) * len(integers)
        self._call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, shared, self._streams[0], args, 0)

    def fetch(self, address: int, into: Array) -> None:
        """It waits for all launches."""
        self._call("cuMemcpyDtoH", into.ctypes.data, address, into.nbytes)


_opening = threading.Lock()
opened: Device | None = None


def device() -> Device:
    global opened
    with _opening:
        if opened is None:
            opened = Device(_driver())
        return opened


def _driver() -> Any:
    if not is_present():
        raise GpuError("this machine has no CUDA device")
    try:
        from cuda.bindings import driver
    except ImportError:
        raise GpuError(str(missing_extra("it", "gpu"))) from None
    return driver


def _forget() -> None:
    """A forked child has neither the context nor the threads that held the locks."""
    global _opening, opened
    _opening, opened = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
