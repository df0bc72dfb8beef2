"""NVIDIA's driver, played by the host. It runs a kernel's own LLVM code, with a thread for each of a block's.

Only the intrinsics are replaced: the numbers of the thread and the block, barriers, shuffles, votes and the
four approximate functions. The kernel's text takes the place of its PTX.
"""

import ctypes
import enum
import re
import threading
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np

Status = enum.IntEnum("Status", ["CUDA_SUCCESS", "CUDA_ERROR_OUT_OF_MEMORY", "CUDA_ERROR_NO_DEVICE"], start=0)
OK, GUARD = Status.CUDA_SUCCESS, 64
libc = ctypes.CDLL(None)
RUNTIME = """
@barrier = global [16 x i64] zeroinitializer
@posted = global [1024 x i32] zeroinitializer
@shared = global [6208 x double] zeroinitializer, align 16
declare i32 @pthread_barrier_wait(ptr)
define void @wait() noinline {
  call i32 @pthread_barrier_wait(ptr @barrier)
  ret void
}
define i32 @shuffle(i32 %me, i32 %mask, i32 %value, i32 %bit, i32 %clamp) noinline {
  %mine = getelementptr i32, ptr @posted, i32 %me
  store volatile i32 %value, ptr %mine
  call void @wait()
  %you = xor i32 %me, %bit
  %yours = getelementptr i32, ptr @posted, i32 %you
  %got = load volatile i32, ptr %yours
  call void @wait()
  ret i32 %got
}
define i1 @vote(i32 %me, i32 %mask, i1 %holds) noinline {
  %v0 = zext i1 %holds to i32
VOTES
  %any = icmp ne i32 %v5, 0
  ret i1 %any
}
""".replace(
    "VOTES",
    "\n".join(
        f"%o{i} = call i32 @shuffle(i32 %me, i32 0, i32 %v{i}, i32 {1 << i}, i32 0)\n"
        f"%v{i + 1} = or i32 %v{i}, %o{i}"
        for i in range(5)
    ),
)
STAND_INS = {
    r"declare .*@llvm\.nvvm\.(read|bar|shfl|vote).*|@shared = .*| addrspace\(\d\)|convergent": "",
    r"ptx_kernel (void @\w+\()": r"\1i32 %tid, i32 %ctaid, ",
    r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)": r"add i32 %\1, 0",
    r"@llvm\.nvvm\.bar.*": "@wait()",
    r"@llvm\.nvvm\.shfl\.sync\.bfly\.i32\(": "@shuffle(i32 %tid, ",
    r"@llvm\.nvvm\.vote\.any\.sync\(": "@vote(i32 %tid, ",
    r"nvvm\.lg2\.approx\.ftz\.f": "log2.f32",
    r"nvvm\.(\w+)\.approx\.ftz\.f": r"\1.f32",
}


class Driver:
    """A small card, on which few paths already fill the blocks."""

    CUdevice_attribute = type("Names", (), {"__getattr__": lambda _, name: name[20:]})()

    def __init__(self):
        self.version, self.free, self.launches, self._memory = 13_000, 1 << 30, [], {}
        self.attributes = {
            "MULTIPROCESSOR_COUNT": 1,
            "CLOCK_RATE": 10**6,
            "SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO": 2,
            "COMPUTE_CAPABILITY_MAJOR": 9,
        }

    def __getattr__(self, name):
        assert name in (
            "cuInit",
            "cuDeviceGet",
            "cuDevicePrimaryCtxRetain",
            "cuCtxSetCurrent",
            "cuStreamCreate",
        )
        return lambda *_: (OK, 0)

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetName(self, *_):
        return OK, b"Emulator\0 "

    def cuDeviceGetAttribute(self, name, _):
        return OK, self.attributes[name]

    def cuMemAlloc(self, size):
        if size > self.free:
            return Status.CUDA_ERROR_OUT_OF_MEMORY, None
        block = np.full(size, 255, np.uint8)
        self._memory[block.ctypes.data] = block
        return OK, block.ctypes.data

    def cuMemFree(self, address):
        del self._memory[address]
        return (OK,)

    def cuMemcpyHtoD(self, to, source, size):
        ctypes.memmove(to, source, size)
        return (OK,)

    cuMemcpyDtoH = cuMemcpyHtoD

    def cuModuleLoadData(self, address):
        text = ctypes.string_at(address).decode()
        for pattern, replacement in STAND_INS.items():
            text = re.sub(pattern, replacement, text)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(
            llvm.get_host_cpu_name(), opt=1, jit=True
        )
        module = llvm.create_mcjit_compiler(llvm.parse_assembly(text + RUNTIME), machine)
        module.finalize_object()
        return OK, module

    def cuModuleGetFunction(self, module, name):
        return OK, SimpleNamespace(module=module, address=module.get_function_address(name.decode()))

    def cuLaunchKernel(self, function, blocks, _y, _z, threads, _ty, _tz, shared, _stream, args, _extra):
        assert shared <= 48 << 10
        self.launches.append((blocks, threads))
        barrier, memory = map(function.module.get_global_value_address, ("barrier", "shared"))
        kernel = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.c_int32, *args[1])(function.address)
        libc.pthread_barrier_init(ctypes.c_void_p(barrier), None, threads)
        ctypes.memset(memory, 255, shared + GUARD)  # what is read before it is written is NaN

        def thread(number):
            for block in range(blocks):
                kernel(number, block, *args[0])
                libc.pthread_barrier_wait(ctypes.c_void_p(barrier))

        team = [threading.Thread(target=thread, args=[number]) for number in range(threads)]
        for action in (threading.Thread.start, threading.Thread.join):
            for member in team:
                action(member)
        assert ctypes.string_at(memory + shared, GUARD) == b"\xff" * GUARD, (
            "it wrote beyond its shared memory"
        )
        return (OK,)
