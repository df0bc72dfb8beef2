"""The random numbers in LLVM code: the function that fills a buffer, and a kernel's use of it."""

from collections.abc import Iterable, Sequence

from ratecheck.engines.codegen import philox
from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.codegen.rows import before_loop
from ratecheck.engines.cpu.llvm_tile import Code, Rows, TileFunction
from ratecheck.expr import graph
from ratecheck.expr.graph import PATH, STEP, Node
from ratecheck.expr.ops import Op

AT_ONCE = 4096  # numbers in a kernel's buffer, which must stay in the first-level cache
ERA = 2**32  # blocks with the same high word in their counter


def fill_source(source: str, stream: int, register: int, lanes: int) -> Code:
    """fill: the numbers of `blocks` blocks for `paths` paths, as rows of the buffer."""
    f = TileFunction("fill", "buffer ids", "paths first blocks seed", register, lanes, wide=True)
    numbers, end = philox.block(source, stream), f.let("add i64 %first, %blocks")
    places = [graph.leaf(Op.OUT, i) for i in range(len(numbers))]
    f.shared[philox.KEY_LOW] = f.splat("%seed", "word")
    f.shared[philox.KEY_HIGH] = f.splat(f.let("lshr i64 %seed, 32"), "word")
    with f.loop(0, "%paths", lanes) as path, f.loop(f.let(f"and i64 %first, {-ERA}"), end, ERA) as era:
        f.rows[philox.PATH_ID] = Rows("%ids", path, "word")
        f.shared[philox.BLOCK_HIGH] = f.splat(f.let(f"lshr i64 {era}, 32"), "word")
        fixed = before_loop(numbers, STEP)  # most of the first three rounds is the same for a whole era
        f.compute([node for node in fixed if node.args and not node.varies & PATH], f.shared)
        f.hold(fixed)
        stop = f.extreme("min", f.let(f"add i64 {era}, {ERA}"), end)
        with f.loop(f.extreme("max", era, "%first"), stop) as block:
            f.shared[philox.BLOCK_LOW] = f.splat(block, "word")
            row = f.let(f"mul i64 {f.let(f'sub i64 {block}, %first')}, {len(numbers)}")
            for i, (place, number) in enumerate(zip(places, numbers, strict=True)):
                offset = f.let(f"mul i64 {f.let(f'add i64 {row}, {i}')}, %paths")
                f.rows[place] = Rows(f.at("%buffer", path, number.dtype), offset, number.dtype)
            f.sweep(list(zip(places, numbers, strict=True)))
    return f.code()


def buffers(f: TileFunction, streams: Sequence[Stream]) -> tuple[list["Buffer"], int, int]:
    """One for each stream, the steps that one filling lasts for, and the doubles that all of them take."""
    steps = max(1, AT_ONCE // (f.lanes * sum(stream.stride for stream in streams))) if streams else 1 << 30
    steps, found, size = steps // 4 * 4 or steps, [], 0
    for i, stream in enumerate(streams):
        found.append(Buffer(f, stream, f.at("%buffer", size), f.let(f"load ptr, ptr {f.at('%fills', i)}")))
        size += (steps * stream.stride + 2 * stream.per_block) * f.lanes  # the end blocks may reach further
    return found, steps, size


class Buffer:
    """A stream's part of a kernel's `%buffer`, with the function that fills it."""

    def __init__(self, f: TileFunction, stream: Stream, start: str, filler: str) -> None:
        self._f, self._stream, self._start, self._filler, self._base = f, stream, start, filler, ""

    def _place(self, n: str) -> str:
        return self._f.let(f"mul i64 {self._f.let(f'sub i64 {n}, 1')}, {self._stream.stride}")

    def fill(self, path: str, begin: str, end: str) -> None:
        """For the tile that starts at this path, and these steps."""
        f, size = self._f, self._stream.per_block
        first = f.let(f"udiv i64 {self._place(begin)}, {size}")
        last = f.let(f"udiv i64 {f.let(f'add i64 {self._place(end)}, {size - 1}')}, {size}")
        pointers = f"ptr {self._start}, ptr {f.at('%ids', path, 'word')}, ptr %scratch"
        sizes = f"i64 {f.lanes}, i64 {first}, i64 {f.let(f'sub i64 {last}, {first}')}"
        f.lines.append(f"call void {self._filler}({pointers}, {sizes}, i64 %seed)")
        self._base = f.let(f"mul i64 {first}, {size}")

    def at(self, n: str, drawn: Iterable[Node]) -> dict[Node, Rows]:
        """Where step n finds those of these leaves that are the stream's."""
        f, dtype = self._f, self._stream.dtype
        row = f.let(f"mul i64 {f.let(f'sub i64 {self._place(n)}, {self._base}')}, {f.lanes}")
        own = (leaf for leaf in drawn if leaf.data.stream == self._stream.number)
        return {leaf: Rows(f.at(self._start, row, dtype), leaf.data.index * f.lanes, dtype) for leaf in own}
