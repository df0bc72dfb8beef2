"""A function in LLVM's language for one thread of a GPU. Its values are single numbers.

A pointer is written with its type, which says whether it is into the card's memory or a block's shared one.
"""

import functools
import math
from collections.abc import Sequence

import mpmath

from ratecheck.engines.codegen import llvm, philox
from ratecheck.engines.codegen.elementary import reduced_sine
from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op

WARP = 32  # threads that can exchange registers
GLOBAL, SHARED = "ptr addrspace(1)", "ptr addrspace(3)"
TYPES = llvm.TYPES | {"word": "i32"}
APPROXIMATE = {Op.LOG2: "lg2", Op.SQRT: "sqrt", Op.SIN: "sin", Op.COS: "cos"}  # only normals are float32
PLACES = 2047 - 1075 + 255  # binary places of 1/pi: enough for 255 in the turns of the largest float


class ThreadFunction(llvm.LlvmFunction):
    # No fusing is left to the compilers, whose choices would differ from one layout to the next.
    counter, fusing = "i32", ""

    def kind(self, dtype: str) -> str:
        return TYPES[dtype]

    def suffix(self, dtype: str) -> str:
        return dtype

    def literal(self, number: str, dtype: str) -> str:
        return str((int(number) + 2**31) % 2**32 - 2**31) if TYPES[dtype] == "i32" else number

    def cast(self, value: str, given: str, wanted: str) -> str:
        old, new = TYPES[given], TYPES[wanted]
        return (
            value if old == new else self.let(f"{'zext' if new == 'i64' else 'trunc'} {old} {value} to {new}")
        )

    def instruction(self, node: Node, args: list[str]) -> str:
        if node.dtype == "f32" and node.op in APPROXIMATE:
            return self.call(f"nvvm.{APPROXIMATE[node.op]}.approx.ftz.f", "float", [("float", args[0])])
        return super().instruction(node, args)

    def rarely(self, function: Op, condition: str, x: str, usual: str) -> str:
        value, name = [usual], f"far_{function}"
        if name not in self.helpers:
            self.helpers[name] = _far_wave(name, function)
        with self.seldom(condition, value):
            value[0] = self.let(f"call double @{name}(double {x})")
        return value[0]

    def count(self, operation: str, a: object, b: object) -> str:
        return self.let(f"{operation}{' nsw' if operation in ('add', 'sub', 'mul') else ''} i32 {a}, {b}")

    def index(self, a: object, b: object, c: object = 0) -> str:
        """a*b + c."""
        return self.count("add", self.count("mul", a, b), c)

    def register(self, name: str) -> str:
        return self.call(f"nvvm.read.ptx.sreg.{name}.x", "i32", [])

    def at(self, pointer: str, index: object, dtype: str = "f64") -> str:
        space = pointer.rpartition(" ")[0]
        return f"{space} {self.let(f'getelementptr {TYPES[dtype]}, {pointer}, i32 {index}')}"

    def read(self, pointer: str, index: object, dtype: str = "f64", paired: bool = False) -> str:
        """The card's memory is only read where no thread writes. A pair starts on a multiple of 16 bytes."""
        marks = ", !invariant.load !{}" if pointer.startswith(GLOBAL) else ""
        aligned = ", align 16" if paired else ""
        return self.let(f"load {TYPES[dtype]}, {self.at(pointer, index, dtype)}{aligned}{marks}")

    def write(self, value: str, pointer: str, index: object, dtype: str = "f64") -> None:
        self.lines.append(f"store {TYPES[dtype]} {value}, {self.at(pointer, index, dtype)}")

    def shared(self) -> str:
        self.declarations.add("@shared = external addrspace(3) global [0 x double], align 16")
        return f"{SHARED} @shared"

    def wait_for(self, threads: int) -> None:
        """Until all of the block's threads are here, and see what the others wrote."""
        name, given = ("bar.warp.sync", ["i32", "-1"]) if threads == WARP else ("barrier0", [])
        self.declarations.add(f"declare void @llvm.nvvm.{name}({''.join(given[:1])})")
        self.lines.append(f"call void @llvm.nvvm.{name}({' '.join(given)})")

    def any(self, condition: str) -> str:
        """Whether it holds in some thread of the warp."""
        return self.call("nvvm.vote.any.sync", "i1", [("i32", "-1"), ("i1", condition)])

    def swapped(self, value: str, bit: int) -> str:
        """The value of the thread whose number differs from this one's in this bit."""
        halves, whole = self.let(f"bitcast double {value} to <2 x i32>"), "poison"
        for i in range(2):
            half = self.let(f"extractelement <2 x i32> {halves}, i32 {i}")
            other = self.call(
                "nvvm.shfl.sync.bfly.i32", "i32", [("i32", v) for v in ("-1", half, str(bit), "31")]
            )
            whole = self.let(f"insertelement <2 x i32> {whole}, i32 {other}, i32 {i}")
        return self.let(f"bitcast <2 x i32> {whole} to double")

    def random_block(self, stream: philox.Stream, path: str, block: str, seed: str) -> Sequence[str]:
        """The numbers of one block. All three are 64-bit integers."""
        high_block, high_seed = (self.let(f"lshr i64 {value}, 32") for value in (block, seed))
        words = [self.cast(value, "i64", "word") for value in (path, block, high_block, seed, high_seed)]
        return self.compute(
            philox.block(stream.source, stream.number, native=True),
            dict(zip(philox.INPUTS, words, strict=True)),
        )


def kernel_head(name: str, pointers: str, integers: str) -> str:
    parameters = [f"{GLOBAL} noalias %{pointer}" for pointer in pointers.split()]
    parameters += [f"i32 %{integer}" for integer in integers.split()]
    return f"ptx_kernel void @{name}({', '.join(parameters)}) convergent nounwind"


@functools.cache
def _one_over_pi() -> str:
    with mpmath.workprec(PLACES + 64):
        whole = int(mpmath.ldexp(1 / mpmath.pi, PLACES))
    words = ", ".join(f"i32 {((whole >> 32 * i) + 2**31) % 2**32 - 2**31}" for i in range(40))
    return f"@one_over_pi = internal addrspace(1) constant [40 x i32] [{words}]"


def _far_wave(name: str, function: Op) -> ThreadFunction:
    """The sine or cosine of a huge angle, by Payne and Hanek's reduction.

    |x|/pi modulo 2 is the product of x's digits with the 256 binary places of 1/pi that its exponent picks.
    """
    f = ThreadFunction(name, f"internal double @{name}(double %x) noinline nounwind")
    f.declarations.add(_one_over_pi())
    bits = f.let(f"bitcast double {f.intrinsic('fabs', ['%x'])} to i64")
    unused = f.count("sub", 2047, f.cast(f.let(f"lshr i64 {bits}, 52"), "i64", "i32"))  # of the places
    word = f.count("lshr", f.count("add", unused, 31), 5)
    window = f.let(f"load i256, {f.at(f'{GLOBAL} @one_over_pi', word, 'i32')}, align 4")
    digits = f.let(f"or i64 {f.let(f'and i64 {bits}, {2**52 - 1}')}, {2**52}")
    product = f.let(f"mul i256 {f.let(f'zext i64 {digits} to i256')}, {window}")
    shift = f.let(f"zext i32 {f.count('and', f.count('sub', 0, unused), 31)} to i256")
    turns = f.let(f"add i256 {f.let(f'shl i256 {product}, {shift}')}, {2**254 if function is Op.COS else 0}")
    rest = f.let(f"trunc i256 {f.let(f'lshr i256 {turns}, 127')} to i128")  # from the nearest whole number
    size = f.call("abs.i128", "i128", [("i128", rest), ("i1", "false")])
    high, low = (
        f.let(f"uitofp i64 {f.let(f'trunc i128 {part} to i64')} to double")
        for part in (f.let(f"lshr i128 {size}, 64"), size)
    )
    x, a, b = (graph.leaf(Op.CARRIED, i) for i in range(3))
    angle = graph.apply(Op.FMA, b, 2.0**-64, a) * (math.pi * 2.0**-64) + (x - x)  # NaN for an infinite x
    (sine,) = f.compute([reduced_sine(angle)], {x: "%x", a: high, b: low})
    negative = f.let(f"icmp slt i256 {turns}, 0")
    if function is Op.SIN:
        negative = f.let(f"xor i1 {negative}, {f.let('fcmp olt double %x, 0.0')}")
    f.returns = f"double {f.select(negative, f.let(f'fneg double {sine}'), sine)}"
    return f
