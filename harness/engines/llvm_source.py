"""A kernel as LLVM code, with one path in each vector lane.

Paths go in tiles whose state stays in the first-level cache. For each tile the code alternates between
filling a small buffer with random numbers and taking the steps that use them.
"""

from dataclasses import dataclass

from harness.engines import philox
from harness.engines.elementary import expand
from harness.engines.llvm_code import module
from harness.engines.llvm_tile import Rows, TileFunction
from harness.engines.lowering import Kernel
from harness.engines.philox import Stream
from harness.engines.printer import before_loop
from harness.engines.scalars import scalarise
from harness.model import graph
from harness.model.graph import PATH, STEP

LONGEST = 4  # a longer vector or minibatch is a loop
LANES = 64  # the most paths in a tile
BUFFER = 4096  # random numbers made at a time


@dataclass(frozen=True)
class Code:
    text: str
    lanes: int  # paths in a tile
    scratch: int  # the doubles that it needs for its own use


def fill_source(source: str, register: int) -> Code:
    fill = _fill(source, register, LANES)
    return Code(module([fill]), LANES, fill.scratch_rows * LANES)


def kernel_source(kernel: Kernel, register: int) -> Code:
    """For vector registers of this many doubles."""
    lanes = max(
        4 * register, LANES if kernel.slots <= 12 else LANES // 2 if kernel.slots <= 48 else LANES // 4
    )
    functions = [_fill(kernel.source, register, lanes)] if kernel.source else []
    functions.append(_advance(kernel, register, lanes))
    rows = _buffer_rows(kernel, lanes) + max(f.scratch_rows for f in functions)
    return Code(module(functions), lanes, rows * lanes)


def _chunk(kernel: Kernel, lanes: int) -> int:
    """The steps for each filling of the buffer."""
    if not kernel.source:
        return 1 << 30
    steps = max(1, BUFFER // (lanes * Stream(kernel.source, kernel.draws).stride))
    return steps // 4 * 4 or steps


def _buffer_rows(kernel: Kernel, lanes: int) -> int:
    """The first and the last block may reach beyond the steps."""
    return _chunk(kernel, lanes) * Stream(kernel.source, kernel.draws).stride + 8 if kernel.source else 0


def _fill(source: str, register: int, lanes: int) -> TileFunction:
    """fill: the numbers of `blocks` blocks for `paths` paths, as rows of the buffer."""
    pointers = ", ".join(f"ptr noalias %{name}" for name in ("buffer", "ids", "scratch"))
    f = TileFunction(
        f"@fill({pointers}, i64 %paths, i64 %first, i64 %blocks, i64 %seed)", register, lanes, wide=True
    )
    numbers, end = philox.block(source), f.let("add i64 %first, %blocks")
    places = [graph.leaf("out", i) for i in range(len(numbers))]
    f.shared[philox.KEY_LOW] = f.splat("%seed", "word")
    f.shared[philox.KEY_HIGH] = f.splat(f.let("lshr i64 %seed, 32"), "word")
    # While the counter's high word stays, most of the first three rounds is the same for all blocks.
    with f.loop(0, "%paths", lanes) as path, f.loop(f.let("and i64 %first, -4294967296"), end, 2**32) as era:
        f.rows[philox.PATH_ID] = Rows("%ids", path, "word")
        f.shared[philox.BLOCK_HIGH] = f.splat(f.let(f"lshr i64 {era}, 32"), "word")
        fixed = before_loop(numbers, STEP)
        f.compute([node for node in fixed if node.args and not node.varies & PATH], f.shared)
        f.hold(fixed)
        with f.loop(
            f.extreme("max", era, "%first"), f.extreme("min", f.let(f"add i64 {era}, {2**32}"), end)
        ) as block:
            f.shared[philox.BLOCK_LOW] = f.splat(block, "word")
            row = f.let(f"mul i64 {f.let(f'sub i64 {block}, %first')}, {len(numbers)}")
            for i, (place, number) in enumerate(zip(places, numbers, strict=True)):
                offset = f.let(f"mul i64 {f.let(f'add i64 {row}, {i}')}, %paths")
                f.rows[place] = Rows(f.at("%buffer", path, number.dtype), offset, number.dtype)
            f.sweep(list(zip(places, numbers, strict=True)))
    return f


def _advance(kernel: Kernel, register: int, lanes: int) -> TileFunction:
    """advance: step from each of `stops` to the next, and record at all but the first and the last."""
    pointers = ", ".join(
        f"ptr noalias %{name}" for name in ("state", "ids", "numbers", "table", "stops", "out", "buffer")
    )
    f = TileFunction(f"@advance({pointers}, i64 %paths, i64 %records, i64 %seed)", register, lanes)
    f.lines.append(f"%scratch = getelementptr double, ptr %buffer, i64 {_buffer_rows(kernel, lanes) * lanes}")
    state, chunk = scalarise(kernel.state, LONGEST), _chunk(kernel, lanes)
    update, outputs = (expand(scalarise(roots, LONGEST)) for roots in (kernel.update, kernel.outputs))
    drawn = [node for node in graph.order(update) if node.op == "draws"]

    def stop(k: object) -> str:
        return f.let(f"load i64, ptr {f.at('%stops', k, 'i64')}")

    def enter(n: str) -> None:
        f.schedule = f.at("%table", f.let(f"mul i64 {f.let(f'sub i64 {n}, {start}')}, {kernel.columns}"))
        f.rows = {slot: Rows(tile, slot.data * lanes) for slot in state}

    start = stop(0)
    with f.loop(0, "%paths", lanes) as path, f.loop(0, f.let("add i64 %records, 1")) as k:
        tile = f.at("%state", f.let(f"mul i64 {path}, {kernel.slots}"))
        target = stop(f.let(f"add i64 {k}, 1"))
        with f.loop(stop(k), target, chunk) as begin:
            end = f.extreme("min", f.let(f"add i64 {begin}, {chunk}"), target)
            noise = kernel.source and _Noise(f, Stream(kernel.source, kernel.draws), path, begin, end)
            with f.loop(begin, end) as n:
                enter(n)
                f.rows |= noise.at(n, drawn) if noise else {}
                f.hold_means(update)
                f.sweep(list(zip(state, update, strict=True)))
        with f.loop(
            k, f.extreme("min", f.let(f"add i64 {k}, 1"), "%records")
        ):  # once, or at the last stop never
            enter(target)
            first, places = (
                f.let(f"mul i64 {k}, {len(outputs)}"),
                [graph.leaf("out", i) for i in range(len(outputs))],
            )
            for place in places:
                offset = f.let(f"mul i64 {f.let(f'add i64 {first}, {place.data}')}, %paths")
                f.rows[place] = Rows(f.at("%out", path), offset)
            f.hold_means(outputs)
            restarts = [(graph.leaf("state", slot), graph.const(empty)) for slot, empty in kernel.restarts]
            f.sweep([*zip(places, outputs, strict=True), *restarts])
    return f


class _Noise:
    """Fills the buffer for the steps from begin to end."""

    def __init__(self, f: TileFunction, stream: Stream, path: str, begin: str, end: str) -> None:
        self._f, self._stream, size = f, stream, stream.per_block
        first = f.let(f"udiv i64 {self._place(begin)}, {size}")
        last = f.let(f"udiv i64 {f.let(f'add i64 {self._place(end)}, {size - 1}')}, {size}")
        ids, blocks = f.at("%ids", path, "word"), f.let(f"sub i64 {last}, {first}")
        sizes = f"i64 {f.lanes}, i64 {first}, i64 {blocks}"
        f.lines.append(f"call void @fill(ptr %buffer, ptr {ids}, ptr %scratch, {sizes}, i64 %seed)")
        self._base = f.let(f"mul i64 {first}, {size}")

    def _place(self, n: str) -> str:
        return self._f.let(f"mul i64 {self._f.let(f'sub i64 {n}, 1')}, {self._stream.stride}")

    def at(self, n: str, drawn: list[graph.Node]) -> dict[graph.Node, Rows]:
        """Where step n finds its numbers."""
        f, stream = self._f, self._stream
        row = f.let(f"mul i64 {f.let(f'sub i64 {self._place(n)}, {self._base}')}, {f.lanes}")
        first = f.at("%buffer", row, stream.dtype)
        return {leaf: Rows(first, leaf.data * f.lanes, stream.dtype) for leaf in drawn}
