"""From LLVM code to a function that Python can call, on this machine's processor."""

import contextlib
import ctypes
import functools
import os
import signal
import threading
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ratecheck.engines.cache import cached

OPTIONS = {"opt": 2, "jit": True}

_lock = threading.Lock()
_llvm = llvm.ffi.lib._lock  # llvmlite holds its `_lock` through every call into LLVM


def _before_fork() -> None:
    """Wait for the call in progress: LLVM has locks of its own, which a child cannot renew."""
    try:
        _llvm._lock.acquire()
    except KeyboardInterrupt:  # Python drops what a hook raises, so it is sent again after the fork
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()


def _in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # not held, after an interrupt
        _llvm._lock.release()


def _in_child() -> None:
    global _lock
    _lock, _llvm._lock = threading.Lock(), threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)


@functools.cache
def processor() -> tuple[str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def register() -> int:
    """The doubles in one vector register."""
    features = processor()[1].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx2" in features else 2


def _machine() -> Any:
    name, features = processor()
    return llvm.Target.from_default_triple().create_target_machine(name, features, **OPTIONS)


def _key(source: str) -> str:
    """All that fixes the object code."""
    compiler = llvmlite.__version__, llvm.llvm_version_info, OPTIONS
    return f"{compiler} {llvm.get_default_triple()} {processor()} {source}"


def _compile(source: str) -> bytes:
    module = llvm.parse_assembly(source)
    module.verify()
    return _machine().emit_object(module)


class Compiled:
    """A compiled function of arrays and 64-bit integers. A call releases the interpreter's lock."""

    def __init__(self, source: str, name: str) -> None:
        with _lock:
            code = cached(_key(source), lambda: _compile(source))
            self._owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
            self._owner.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._owner.finalize_object()
            self.address: int = self._owner.get_function_address(name)
            self._call = ctypes.CFUNCTYPE(None)(self.address)

    def __call__(self, *args: np.ndarray | int) -> None:
        self._call(
            *(
                ctypes.c_void_p(a.ctypes.data) if isinstance(a, np.ndarray) else ctypes.c_uint64(a)
                for a in args
            )
        )


def aligned(*shape: int, dtype: Any = float) -> np.ndarray:
    """An empty array that starts on a cache line."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
