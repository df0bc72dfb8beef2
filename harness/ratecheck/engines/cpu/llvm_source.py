"""A kernel as LLVM code, with one path in each vector lane.

Paths go in tiles whose state stays in the first-level cache. For each tile the code alternates between
filling a small buffer with random numbers and taking the steps that use them.
"""

from ratecheck.engines.codegen.elementary import expand
from ratecheck.engines.codegen.scalars import scalarise
from ratecheck.engines.cpu.llvm_noise import buffers
from ratecheck.engines.cpu.llvm_tile import Code, Rows, TileFunction
from ratecheck.engines.lowering import Kernel
from ratecheck.expr import graph
from ratecheck.expr.ops import Op
from ratecheck.model.method.draws import drawn_in

LONGEST = 4  # a longer vector or minibatch is a loop
LANES = 64  # the most paths in a tile


def kernel_source(kernel: Kernel, register: int) -> Code:
    """advance: step from each of `stops` to the next, and record at all but the first and the last.

    `register` is the number of doubles in a vector register.
    """
    lanes = _lanes(kernel, register)
    pointers = "state ids numbers table stops out fills buffer"
    f = TileFunction("advance", pointers, "paths records seed", register, lanes)
    (noise, chunk, size), state = buffers(f, kernel.streams), scalarise(kernel.state, LONGEST)
    update = expand(scalarise(kernel.update, LONGEST))
    drawn = drawn_in(update)

    def stop(k: object) -> str:
        return f.let(f"load i64, ptr {f.at('%stops', k, 'i64')}")

    def enter(n: str) -> None:
        f.schedule = f.at("%table", f.let(f"mul i64 {f.let(f'sub i64 {n}, {start}')}, {kernel.columns}"))
        f.rows = {slot: Rows(tile, slot.data * lanes) for slot in state}

    start = stop(0)
    with f.loop(0, "%paths", lanes) as path, f.loop(0, f.let("add i64 %records, 1")) as k:
        tile = f.at("%state", f.let(f"mul i64 {path}, {kernel.slots}"))
        target = stop(following := f.let(f"add i64 {k}, 1"))
        with f.loop(stop(k), target, chunk) as begin:
            end = f.extreme("min", f.let(f"add i64 {begin}, {chunk}"), target)
            for buffer in noise:
                buffer.fill(path, begin, end)
            with f.loop(begin, end) as n:
                enter(n)
                for buffer in noise:
                    f.rows |= buffer.at(n, drawn)
                f.hold_means(update)
                f.sweep(list(zip(state, update, strict=True)))
        with f.loop(k, f.extreme("min", following, "%records")):  # once, but not at the last stop
            enter(target)
            _record(f, kernel, k, path)
    return f.code(size)


def _lanes(kernel: Kernel, register: int) -> int:
    """Fewer where the state is large. Without noise there is only one path, and its twins."""
    share = 1 if kernel.slots <= 12 else 2 if kernel.slots <= 48 else 4
    return max(4 * register, LANES // share) if kernel.streams else register


def _record(f: TileFunction, kernel: Kernel, k: str, path: str) -> None:
    outputs = expand(scalarise(kernel.outputs, LONGEST))
    places = [graph.leaf(Op.OUT, i) for i in range(len(outputs))]
    first = f.let(f"mul i64 {k}, {len(outputs)}")
    for place in places:
        offset = f.let(f"mul i64 {f.let(f'add i64 {first}, {place.data}')}, %paths")
        f.rows[place] = Rows(f.at("%out", path), offset)
    f.hold_means(outputs)
    restarts = [(graph.leaf(Op.STATE, slot), graph.const(empty)) for slot, empty in kernel.restarts]
    f.sweep([*zip(places, outputs, strict=True), *restarts])
