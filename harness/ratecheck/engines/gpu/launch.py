"""The `gpu` engine's back end. Stretches that share a kernel go in one launch."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from ratecheck.engines.cache import cached
from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.gpu.device import Device, GpuError, device
from ratecheck.engines.gpu.layout import TYPICAL, best_team
from ratecheck.engines.gpu.source import FIELDS, Code, fill_source, kernel_source, period
from ratecheck.engines.gpu.thread_code import WARP
from ratecheck.engines.jobs import Outcome, Stretch
from ratecheck.engines.lowering import Kernel
from ratecheck.expr.ops import Array

TARGET = "nvptx64-nvidia-cuda", "sm_70", "+ptx70"  # the driver compiles it for any later card
NOISE, SCHEDULE, MOST_SHARED = 4096, 2048, 48 << 10  # bytes of shared memory: for each warp, block and block
CROWD = 1  # warps for each scheduler before blocks take more paths
TOO_LARGE = "this experiment is too large for a GPU's threads"


def ptx(text: str) -> bytes:
    def make() -> bytes:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        machine = llvm.Target.from_triple(TARGET[0]).create_target_machine(*TARGET[1:], opt=2)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = TARGET[0], str(machine.target_data)
        module.verify()
        return machine.emit_assembly(module).encode()

    return cached(f"{llvmlite.__version__} {llvm.llvm_version_info} {TARGET} {text}", make)


@functools.lru_cache(maxsize=2048)
def _compiled(gpu: Device, kernel: Kernel, lanes: int) -> tuple[Any, Code]:
    code = kernel_source(kernel, lanes)
    if 8 * code.exchanged > MOST_SHARED:
        raise GpuError(TOO_LARGE)
    return gpu.load(ptx(code.text), code.name), code


@functools.cache
def _filler(gpu: Device, stream: Stream) -> tuple[Any, Code]:
    code = fill_source(stream)
    return gpu.load(ptx(code.text), code.name), code


def seconds(kernel: Kernel, paths: int, here: bool = True) -> float:
    """About how long a step of this many paths takes: on this machine's card, or else on a typical one."""
    return best_team(kernel, paths, device().card if here else TYPICAL)[1]


def run(stretches: Sequence[Stretch]) -> list[Outcome]:
    gpu, buffer = device(), _Buffer()
    groups: dict[Kernel, list[int]] = defaultdict(list)
    for i, stretch in enumerate(stretches):
        groups[stretch.kernel].append(i)
    paths = [sum(len(stretches[i].ids) for i in members) for members in groups.values()]
    lanes = [best_team(kernel, count, gpu.card)[0] for kernel, count in zip(groups, paths, strict=True)]
    with ThreadPoolExecutor(8, "ratecheck-compiler") as pool:
        each = pool.map if len(groups) > 1 else map
        loaded = list(each(functools.partial(_compiled, gpu), groups, lanes))
    rows = [one.kernel.slots + (len(one.stops) - 2) * len(one.kernel.outputs) for one in stretches]
    ends = np.cumsum([0, *(count * len(one.ids) for count, one in zip(rows, stretches, strict=True))])
    launches = []
    for members, count, size, (function, code) in zip(groups.values(), paths, lanes, loaded, strict=True):
        wanted = count * code.threads / WARP / (CROWD * gpu.card.schedulers)
        teams = min(code.threads // size, 1 << int(np.ceil(np.log2(max(wanted, 1)))))
        teams, shared, places = _shared_memory(stretches[members[0]].kernel, code, teams)
        directory = buffer.directory([(stretches[i], ends[i]) for i in members], teams)
        integers = (buffer.add(directory), teams, *places)
        launches.append((function, (len(directory), code.threads, shared), integers))
    given, found = buffer.joined(), np.empty(ends[-1])
    with gpu.holding(given, found.nbytes) as address:
        for function, shape, integers in launches:
            gpu.launch(function, shape, (address, address + given.nbytes), integers)
        gpu.fetch(address + given.nbytes, found)
    return [_outcome(one, found[a:b]) for one, a, b in zip(stretches, ends, ends[1:], strict=False)]


def _outcome(stretch: Stretch, found: Array) -> Outcome:
    kernel, rows = stretch.kernel, found.reshape(-1, len(stretch.ids))
    return Outcome(rows[: kernel.slots], rows[kernel.slots :].reshape(-1, len(kernel.outputs), rows.shape[1]))


def _shared_memory(kernel: Kernel, code: Code, teams: int) -> tuple[int, int, list[int]]:
    """The teams that fit, their bytes, and the kernel's `chunk`, `table`, and each `noise` and `pitch`."""
    room = min(NOISE * code.threads // WARP, MOST_SHARED - SCHEDULE - 8 * (code.exchanged + 4 * teams))
    for_noise = room // max(1, teams * sum(stream.stride * stream.size for stream in kernel.streams))
    chunk = max(1, min(for_noise, SCHEDULE // max(8 * kernel.columns, 1)) // period(kernel)) * period(kernel)
    places, doubles = [chunk, code.exchanged], code.exchanged + chunk * kernel.columns
    for stream in kernel.streams:
        places += [doubles, pitch := chunk * stream.stride | 1]  # odd, for the memory's banks
        doubles += -(-teams * pitch * stream.size // 8)
    if 8 * doubles <= MOST_SHARED:
        return teams, 8 * doubles, places
    if teams == 1:
        raise GpuError(TOO_LARGE)
    return _shared_memory(kernel, code, teams // 2)


class _Buffer:
    """Arrays of 8-byte numbers laid end to end, to reach the card in one copy."""

    def __init__(self) -> None:
        self._size = 0
        self._parts: dict[int, tuple[int, Array]] = {}

    def add(self, array: Array) -> int:
        if id(array) not in self._parts:
            self._parts[id(array)] = self._size, array
            self._size += array.size
        return self._parts[id(array)][0]

    def joined(self) -> Array:
        whole = np.empty(self._size)
        for start, array in self._parts.values():
            whole[start : start + array.size].view(array.dtype).reshape(array.shape)[...] = array
        return whole

    def directory(self, stretches: Sequence[tuple[Stretch, int]], teams: int) -> Array:
        """For each block, where its stretch is described. Each comes with the place for its outcome."""
        blocks = [-(-len(stretch.ids) // teams) for stretch, _ in stretches]
        firsts = np.cumsum([0, *blocks])
        jobs = [self._describe(*pair, first) for pair, first in zip(stretches, firsts, strict=False)]
        return np.repeat(np.array(jobs, np.int64), blocks)

    def _describe(self, stretch: Stretch, found: int, first_block: int) -> int:
        kernel, start = stretch.kernel, int(stretch.stops[0])
        early = (start - 1) % period(kernel)
        job = {
            "first_block": first_block,
            "paths": len(stretch.ids),
            "records": len(stretch.stops) - 2,
            "ids": self.add(stretch.ids),
            "stops": self.add(np.asarray(stretch.stops - start + early, np.int64)),
            "state": self.add(np.asarray(stretch.state, float)),
            "numbers": self.add(stretch.numbers),
            "table": self.add(np.vstack([np.zeros((early, kernel.columns)), stretch.table])),
            "found": found,
            "seed": stretch.seed,
        }
        blocks = [stream.blocks(start - early, start)[0] for stream in kernel.streams]
        return self.add(np.array([*(int(job[name]) for name in FIELDS), *blocks], np.uint64))


def fill(address: int, stream: Stream, seed: int, ids: Array, first: int, blocks: int) -> None:
    """Write the random numbers of these blocks to an array (numbers, paths) on the card."""
    gpu = device()
    function, code = _filler(gpu, dataclasses.replace(stream, count=1))
    given = np.concatenate([np.array([first, seed], np.uint64), ids.astype(np.uint64)])
    with gpu.holding(given) as held:
        shape = -(-len(ids) * blocks // code.threads), code.threads, 0
        gpu.launch(function, shape, (held, address), (len(ids), blocks))
