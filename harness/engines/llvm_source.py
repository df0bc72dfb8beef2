"""A kernel as LLVM code, with one path in each vector lane.

Paths go in tiles whose state stays in the first-level cache. For each tile the code alternates between
filling a small buffer with random numbers and taking the steps that use them.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from harness.engines import philox
from harness.engines.elementary import expand
from harness.engines.lowering import Kernel
from harness.engines.philox import Stream
from harness.engines.printer import Printer, Values
from harness.engines.scalars import scalarise
from harness.model import graph
from harness.model.graph import Node

# A 32-bit word lies in a 64-bit lane with junk above it: x86 then multiplies words with no shuffling.
TYPES = {"f64": "double", "f32": "float", "i64": "i64", "i32": "i32", "word": "i64", "bool": "i1"}
FLOAT = {"add": "fadd contract", "sub": "fsub contract", "mul": "fmul contract", "div": "fdiv"}
FLOAT |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq"}
INTEGER = {"add": "add", "sub": "sub", "mul": "mul", "shl": "shl", "shr": "lshr", "mask": "and", "xor": "xor"}
INTEGER |= {"and": "and", "or": "or"}
INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "fma": "fma"}
LONGEST_PRODUCT = 5  # a matrix with longer rows is multiplied in a loop, whose sums stay in registers


@dataclass(frozen=True)
class Tiling:
    width: int  # paths in one vector value, which may take several registers
    lanes: int  # paths in a tile
    chunk: int  # steps for each filling of the buffer

    @classmethod
    def of(cls, kernel: Kernel, register: int) -> "Tiling":
        """For vector registers of this many doubles."""
        if not kernel.source:
            return cls(register, register, 1 << 30)
        products = any(
            n.op == "matvec" and n.args[1].size > LONGEST_PRODUCT for n in graph.order(kernel.update)
        )
        width = min(4 * register, 16) if kernel.length < 2000 and not products else max(2 * register, 8)
        stride = Stream(kernel.source, kernel.draws).stride
        lanes = max(width, 64 if kernel.slots + stride <= 32 else 32 if kernel.slots + stride <= 64 else 16)
        return cls(width, lanes, max(1, 4096 // (lanes * stride) // 4 * 4 or 4096 // (lanes * stride)))


class _Function(Printer):
    """One function. `load` prints the leaves, which differ from place to place."""

    def __init__(self, header: str, width: int) -> None:
        super().__init__()
        self.header, self.width, self.block = header, width, "entry"
        self.declarations: set[str] = set()
        self.entry: list[str] = []  # what the function does first
        self.helpers: dict[str, _Function] = {}
        self._pairs: dict[tuple[str, int], list[str]] = {}
        self.load: Callable[[Node], str] = str

    def text(self) -> str:
        return "\n".join(
            [f"define void {self.header} nounwind {{", "entry:", *self.entry, *self.lines, "ret void", "}"]
        )

    def let(self, expression: str) -> str:
        self.lines.append(f"{(name := self.fresh('%v'))} = {expression}")
        return name

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def vector(self, dtype: str) -> str:
        return f"<{self.width} x {TYPES[dtype]}>"

    def at(self, pointer: str, index: object, dtype: str = "f64") -> str:
        return self.let(f"getelementptr inbounds {TYPES[dtype]}, ptr {pointer}, i64 {index}")

    def read(self, pointer: str, index: object, dtype: str = "f64") -> str:
        return self.let(f"load {self.vector(dtype)}, ptr {self.at(pointer, index, dtype)}, align 4")

    def write(self, value: str, pointer: str, index: object, dtype: str = "f64") -> None:
        self.lines.append(
            f"store {self.vector(dtype)} {value}, ptr {self.at(pointer, index, dtype)}, align 4"
        )

    def splat(self, scalar: str, dtype: str) -> str:
        vector = self.vector(dtype)
        one = self.let(f"insertelement {vector} poison, {TYPES[dtype]} {scalar}, i32 0")
        return self.let(
            f"shufflevector {vector} {one}, {vector} poison, {self.vector('i32')} zeroinitializer"
        )

    def broadcast(self, pointer: str, index: object) -> str:
        return self.splat(self.let(f"load double, ptr {self.at(pointer, index)}"), "f64")

    def constant(self, value: float, dtype: str) -> str:
        if dtype[0] == "f":
            exact = float(np.float32(value)) if dtype == "f32" else value
            return f"splat ({TYPES[dtype]} 0x{struct.pack('>d', exact).hex()})"
        return f"splat ({TYPES[dtype]} {int(value)})"

    def call(self, name: str, result: str, args: Sequence[tuple[str, str]]) -> str:
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in args)})")
        return self.let(f"call {result} @llvm.{name}({', '.join(map(' '.join, args))})")

    @contextmanager
    def loop(
        self, start: object, stop: object, step: int = 1, sums: Sequence[list[str]] = ()
    ) -> Iterator[str]:
        """A counted loop. Each of `sums` gets a running value's name, and the body appends the next."""
        name, before, i = self.fresh("loop"), self.block, self.fresh("%i")
        self.lines.append(f"br label %{name}")
        self.label(name)
        self.lines.append(f"{i} = phi i64 [{start}, %{before}], [{i}.next, %{name}.latch]")
        place = len(self.lines)
        for running in sums:
            running.append(self.fresh("%sum"))
        self.lines.append(
            f"br i1 {self.let(f'icmp slt i64 {i}, {stop}')}, label %{name}.body, label %{name}.end"
        )
        self.label(f"{name}.body")
        yield i
        self.lines[place:place] = [
            f"{now} = phi {self.vector('f64')} [zeroinitializer, %{before}], [{then}, %{name}.latch]"
            for now, then in sums
        ]
        self.lines.append(f"br label %{name}.latch")
        self.label(f"{name}.latch")
        self.lines += [f"{i}.next = add nsw i64 {i}, {step}", f"br label %{name}"]
        self.label(f"{name}.end")

    def sums_over_rows(self, row: Node, terms: list[Node], values: Values) -> list[str]:
        sums: list[list[str]] = [[] for _ in terms]
        with self.loop(0, row.data, sums=sums) as i:
            for running, term in zip(sums, self.compute(terms, {**values, row: i}), strict=True):
                running.append(self.let(f"fadd contract {self.vector('f64')} {running[0]}, {term}"))
        return [running[0] for running in sums]

    def instruction(self, node: Node, args: list[str]) -> str:
        if node.op == "const":
            return self.constant(node.data, node.dtype)
        if not node.args:
            return self.load(node)
        if node.op == "cell":
            return self._cell(node, args[0])
        if node.op == "product":
            return self._product(args, *node.data)
        if node.op == "entry":
            return self.read(args[0], node.data * self.width)
        dtype = node.args[-1].dtype
        kind, result = self.vector(dtype), self.vector(node.dtype)
        if node.op in (table := FLOAT if dtype[0] == "f" else INTEGER):
            return self.let(f"{table[node.op]} {kind} {args[0]}, {args[1]}")
        if node.op in INTRINSICS:
            return self.call(
                f"{INTRINSICS[node.op]}.v{self.width}{dtype}", kind, [(kind, arg) for arg in args]
            )
        match node.op:
            case "neg":
                return self.let(f"fneg {kind} {args[0]}")
            case "where":
                return self._select(args[0], args[1], args[2], dtype)
            case "min" | "max":  # a NaN in the first argument stays
                beyond = self.let(f"fcmp {'olt' if node.op == 'min' else 'ogt'} {kind} {args[1]}, {args[0]}")
                return self._select(beyond, args[1], args[0], dtype)
            case "cast" if node.dtype == "word":
                return args[0]
            case "cast" if node.dtype == "i64":
                return self.let(f"and {kind} {args[0]}, {self.constant(2**32 - 1, dtype)}")
            case "cast" | "bitcast":
                how = "bitcast" if node.op == "bitcast" else "trunc" if dtype == "word" else "sitofp"
                return self.let(f"{how} {kind} {args[0]} to {result}")
            case "rarely":
                return self._rarely(node.data, *args)
        raise AssertionError(f"cannot print {node.op}")

    def _select(self, condition: str, then: str, otherwise: str, dtype: str = "f64") -> str:
        kind = self.vector(dtype)
        return self.let(f"select {self.vector('bool')} {condition}, {kind} {then}, {kind} {otherwise}")

    def _rarely(self, function: str, condition: str, x: str, usual: str) -> str:
        """The usual value, but the C library's in the lanes where the condition holds."""
        name, before, kind = self.fresh("rare"), self.block, self.vector("f64")
        some = self.call(f"vector.reduce.or.v{self.width}i1", "i1", [(self.vector("bool"), condition)])
        self.lines.append(f"br i1 {some}, label %{name}, label %{name}.end, !prof !0")
        self.label(name)
        mixed = self._select(condition, self.call(f"{function}.v{self.width}f64", kind, [(kind, x)]), usual)
        self.lines.append(f"br label %{name}.end")
        self.label(f"{name}.end")
        return self.let(f"phi {kind} [{usual}, %{before}], [{mixed}, %{name}]")

    def _product(self, vector: list[str], offset: int, rows: int, across: int, down: int) -> str:
        """Where the product's entries lie. In a function of its own, its sums are never spilled."""
        given, product = self.fresh("%vector"), self.fresh("%vector")
        for name, count in ((given, len(vector)), (product, rows)):
            self.entry.append(f"{name} = alloca {self.vector('f64')}, i32 {count}, align 64")
        for j, value in enumerate(vector):
            self.write(value, given, j * self.width)
        name = f"@product.{rows}.{len(vector)}.{across}"
        self.helpers[name] = _multiply(name, self.width, rows, len(vector), across, down)
        self.lines.append(f"call void {name}(ptr {self.at('%numbers', offset)}, ptr {given}, ptr {product})")
        return product

    def _cell(self, node: Node, row: str) -> str:
        place, width = node.data
        if node.args[0].op == "every_row":
            return self.broadcast(self.at("%numbers", place), self.let(f"mul i64 {row}, {width}"))
        if (row, place // 2) not in self._pairs:
            self._pairs[row, place // 2] = self._two_columns(row, place - place % 2, width)
        return self._pairs[row, place // 2][place % 2]

    def _two_columns(self, row: str, place: int, width: int) -> list[str]:
        """Of each lane's own data row. Loading pairs and transposing them beats a gather for each."""
        integers, column, pairs = self.vector("i32"), self.at("%numbers", place), []
        rows = self.let(f"fptosi {self.vector('f64')} {row} to {integers}")
        offsets = self.let(f"mul {integers} {rows}, {self.constant(width, 'i32')}")
        for lane in range(self.width):
            offset = self.let(
                f"zext i32 {self.let(f'extractelement {integers} {offsets}, i32 {lane}')} to i64"
            )
            pairs.append(self.let(f"load <2 x double>, ptr {self.at(column, offset)}, align 8"))

        def shuffle(a: str, b: str, size: int, picks: Sequence[int]) -> str:
            mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
            return self.let(f"shufflevector <{size} x double> {a}, <{size} x double> {b}, {mask}")

        size, parts = 2, pairs[::2] + pairs[1::2]
        while len(parts) > 2:
            parts = [
                shuffle(a, b, size, range(2 * size)) for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
            size *= 2
        even, odd = parts
        return [shuffle(even, odd, size, [i - i % 2 + i % 2 * size + k for i in range(size)]) for k in (0, 1)]


def _multiply(name: str, width: int, rows: int, columns: int, across: int, down: int) -> _Function:
    f = _Function(f"{name}(ptr noalias %matrix, ptr noalias %given, ptr noalias %product)", width)
    kind = f.vector("f64")
    for block in np.array_split(np.arange(rows), -(-rows // max(1, 48 // width))):  # 12 registers of sums
        sums: list[list[str]] = [[] for _ in block]
        with f.loop(0, columns, sums=sums) as j:
            value = f.read("%given", f.let(f"mul i64 {j}, {width}"))
            column = f.at("%matrix", f.let(f"mul i64 {j}, {across}"))
            for i, running in zip(block, sums, strict=True):
                args = (f.broadcast(column, i * down), value, running[0])
                running.append(f.call(f"fma.v{width}f64", kind, [(kind, arg) for arg in args]))
        for i, running in zip(block, sums, strict=True):
            f.write(running[0], "%product", i * width)
    return f


def _fill(source: str, width: int) -> _Function:
    """fill: the numbers of `blocks` blocks for `lanes` paths, as rows of the buffer."""
    header = "@fill(ptr noalias %buffer, ptr noalias %ids, i64 %lanes, i64 %first, i64 %blocks, i64 %seed)"
    f, numbers = _Function(header, width), philox.block(source)
    path, low, high, *key = (graph.leaf("input", name, dtype="word") for name in philox.INPUTS)
    per_block = {low, high}
    for node in graph.order(numbers):
        if per_block.intersection(node.args):
            per_block.add(node)
    with f.loop(0, "%lanes", width) as lane:
        halves = (f.splat(half, "word") for half in ("%seed", f.let("lshr i64 %seed, 32")))
        values = {path: f.read("%ids", lane, "word"), **dict(zip(key, halves, strict=True))}
        f.compute([node for node in graph.order(numbers) if node not in per_block], values)
        with f.loop(0, "%blocks") as block:
            counter = f.let(f"add i64 %first, {block}")
            values[low], values[high] = (
                f.splat(counter, "word"),
                f.splat(f.let(f"lshr i64 {counter}, 32"), "word"),
            )
            row = f.let(f"mul i64 {block}, {len(numbers)}")
            for i, value in enumerate(f.compute(numbers, values)):
                place = f.let(f"mul i64 {f.let(f'add i64 {row}, {i}')}, %lanes")
                f.write(value, "%buffer", f.let(f"add i64 {place}, {lane}"), numbers[i].dtype)
    return f


def _advance(kernel: Kernel, tiling: Tiling) -> _Function:
    """advance: step from each of `stops` to the next, and record at all but the first and the last."""
    pointers = ", ".join(
        f"ptr noalias %{name}" for name in ("state", "ids", "numbers", "table", "stops", "out", "buffer")
    )
    f = _Function(f"@advance({pointers}, i64 %paths, i64 %records, i64 %seed)", tiling.width)
    stream, lanes = kernel.source and Stream(kernel.source, kernel.draws), tiling.lanes

    def stop(k: object) -> str:
        return f.let(f"load i64, ptr {f.at('%stops', k, 'i64')}")

    def enter(tile: str, lane: str, n: str, noise: str = "") -> str:
        state = f.at(tile, lane)
        row = f.at("%table", f.let(f"mul i64 {f.let(f'sub i64 {n}, {start}')}, {kernel.columns}"))

        def load(node: Node) -> str:
            if node.op == "state":
                return f.read(state, node.data * lanes)
            if node.op != "draws" or not stream:
                return f.broadcast("%numbers" if node.op == "number" else row, node.data)
            value = f.read(f.at(noise, lane, stream.dtype), node.data * lanes, stream.dtype)
            return (
                value
                if stream.dtype == "f64"
                else f.let(f"fpext {f.vector('f32')} {value} to {f.vector('f64')}")
            )

        f.load = load
        return state

    update, outputs = (
        expand(scalarise(kernel.update, LONGEST_PRODUCT)),
        expand(scalarise(kernel.outputs, LONGEST_PRODUCT)),
    )
    start = stop(0)
    with f.loop(0, "%paths", lanes) as path, f.loop(0, f.let("add i64 %records, 1")) as k:
        tile = f.at("%state", f.let(f"mul i64 {path}, {kernel.slots}"))
        target = stop(f.let(f"add i64 {k}, 1"))
        with f.loop(stop(k), target, tiling.chunk) as begin:
            end = f.call(
                "smin.i64", "i64", [("i64", f.let(f"add i64 {begin}, {tiling.chunk}")), ("i64", target)]
            )
            noise_of = _refill(f, stream, lanes, path, begin, end) if stream else str
            with f.loop(begin, end) as n, f.loop(0, lanes, tiling.width) as lane:
                state, values = enter(tile, lane, n, noise_of(n)), Values()
                f.compute_means(update, values)
                for old, new in zip(scalarise(kernel.state), update, strict=True):
                    value, _ = f.compute([new, old], values)  # later updates may need the old value
                    f.write(value, state, old.data * lanes)
        recorded = f.let(f"select i1 {f.let(f'icmp slt i64 {k}, %records')}, i64 {lanes}, i64 0")
        with f.loop(0, recorded, tiling.width) as lane:
            state, values = enter(tile, lane, target), Values()
            f.compute_means(outputs, values)
            first, out = f.let(f"mul i64 {k}, {len(outputs)}"), f.at(f.at("%out", path), lane)
            for i, value in enumerate(f.compute(outputs, values)):
                f.write(value, out, f.let(f"mul i64 {f.let(f'add i64 {first}, {i}')}, %paths"))
            for slot, empty in kernel.restarts:
                f.write(f.constant(empty, "f64"), state, slot * lanes)
    return f


def _refill(
    f: _Function, stream: Stream, lanes: int, path: str, begin: str, end: str
) -> Callable[[str], str]:
    """Fill the buffer for the steps from begin to end. Return where a step finds its numbers."""

    def place(n: str) -> str:
        return f.let(f"mul i64 {f.let(f'sub i64 {n}, 1')}, {stream.stride}")

    first = f.let(f"udiv i64 {place(begin)}, {stream.per_block}")
    last = f.let(f"udiv i64 {f.let(f'add i64 {place(end)}, {stream.per_block - 1}')}, {stream.per_block}")
    ids, blocks = f.at("%ids", path, "word"), f.let(f"sub i64 {last}, {first}")
    f.lines.append(
        f"call void @fill(ptr %buffer, ptr {ids}, i64 {lanes}, i64 {first}, i64 {blocks}, i64 %seed)"
    )
    base = f.let(f"mul i64 {first}, {stream.per_block}")
    return lambda n: f.at(
        "%buffer", f.let(f"mul i64 {f.let(f'sub i64 {place(n)}, {base}')}, {lanes}"), stream.dtype
    )


def _module(functions: Sequence[_Function]) -> str:
    functions = [*functions, *(helper for function in functions for helper in function.helpers.values())]
    declarations = sorted(set().union(*(function.declarations for function in functions)))
    weights = '!0 = !{!"branch_weights", i32 1, i32 100000}'
    return "\n".join([*(function.text() for function in functions), *declarations, weights, ""])


def fill_source(source: str, register: int) -> str:
    return _module([_fill(source, 4 * register)])


def kernel_source(kernel: Kernel, register: int) -> str:
    fill = (
        [_fill(kernel.source, min(4 * register, Tiling.of(kernel, register).lanes))] if kernel.source else []
    )
    return _module([*fill, _advance(kernel, Tiling.of(kernel, register))])
