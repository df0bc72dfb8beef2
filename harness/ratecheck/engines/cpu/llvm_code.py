"""A function in LLVM's language whose values are vectors, with one path in each lane."""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ratecheck.engines.codegen.printer import Printer
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op

# A 32-bit word lies in a 64-bit lane with junk above it: x86 then multiplies words with no shuffling.
TYPES = {"f64": "double", "f32": "float", "i64": "i64", "i32": "i32", "word": "i64", "bool": "i1"}
FLOAT = {Op.ADD: "fadd contract", Op.SUB: "fsub contract", Op.MUL: "fmul contract", Op.DIV: "fdiv"}
FLOAT |= {Op.LT: "fcmp olt", Op.LE: "fcmp ole", Op.EQ: "fcmp oeq"}
INTEGER = {
    Op.ADD: "add",
    Op.SUB: "sub",
    Op.MUL: "mul",
    Op.SHL: "shl",
    Op.SHR: "lshr",
    Op.MASK: "and",
    Op.XOR: "xor",
}
INTEGER |= {Op.AND: "and", Op.OR: "or"}
INTRINSICS = {Op.ABS: "fabs", Op.SQRT: "sqrt", Op.FLOOR: "floor", Op.FMA: "fma"}


class LlvmFunction(Printer):
    """It prints any node but a leaf."""

    def __init__(self, name: str, pointers: str, integers: str, width: int) -> None:
        super().__init__()
        self.name, self.width, self.block = name, width, "entry"
        self._parameters = [f"ptr noalias %{pointer}" for pointer in pointers.split()]
        self._parameters += [f"i64 %{integer}" for integer in integers.split()]
        self.declarations: set[str] = set()
        self.helpers: dict[str, LlvmFunction] = {}

    def module(self) -> str:
        functions = [self, *self.helpers.values()]
        declarations = sorted(set().union(*(function.declarations for function in functions)))
        weights = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        return "\n".join([*(function._text() for function in functions), *declarations, weights, ""])

    def _text(self) -> str:
        # Unless told, LLVM spills vectors wherever the caller's stack lies, which can halve the speed.
        head = f"define void @{self.name}({', '.join(self._parameters)}) nounwind alignstack(64) {{"
        return "\n".join([head, "entry:", *self.lines, "ret void", "}"])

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

    def widen(self, value: str) -> str:
        return self.let(f"fpext {self.vector('f32')} {value} to {self.vector('f64')}")

    def constant(self, value: float, dtype: str) -> str:
        if dtype[0] == "f":
            exact = float(np.float32(value)) if dtype == "f32" else value
            return f"splat ({TYPES[dtype]} 0x{struct.pack('>d', exact).hex()})"
        return f"splat ({TYPES[dtype]} {int(value)})"

    def call(self, name: str, result: str, args: Sequence[tuple[str, str]]) -> str:
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in args)})")
        return self.let(f"call {result} @llvm.{name}({', '.join(map(' '.join, args))})")

    def extreme(self, which: str, a: str, b: str) -> str:
        """The "min" or "max" of two counts."""
        return self.call(f"s{which}.i64", "i64", [("i64", a), ("i64", b)])

    @contextmanager
    def loop(
        self, start: object, stop: object, step: int = 1, carried: Sequence[list[str]] = ()
    ) -> Iterator[str]:
        """Each of `carried` holds a first value, and gets its running one; the body appends the next."""
        name, before, i = self.fresh("loop"), self.block, self.fresh("%i")
        self.lines.append(f"br label %{name}")
        self.label(name)
        self.lines.append(f"{i} = phi i64 [{start}, %{before}], [{i}.next, %{name}.latch]")
        place = len(self.lines)
        for running in carried:
            running.append(self.fresh("%sum"))
        self.lines.append(
            f"br i1 {self.let(f'icmp slt i64 {i}, {stop}')}, label %{name}.body, label %{name}.end"
        )
        self.label(f"{name}.body")
        yield i
        self.lines[place:place] = [
            f"{now} = phi {self.vector('f64')} [{first}, %{before}], [{then}, %{name}.latch]"
            for first, now, then in carried
        ]
        self.lines.append(f"br label %{name}.latch")
        self.label(f"{name}.latch")
        self.lines += [f"{i}.next = add nsw i64 {i}, {step}", f"br label %{name}"]
        self.label(f"{name}.end")

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Print the body as a function of its own: LLVM's time grows faster than a function's length.

        The body may use pointers and counts from outside, and nothing outside may use its values.
        """
        outside, block, self.lines, self.block = self.lines, self.block, [], "entry"
        yield
        text = "\n".join(self.lines)
        own = set(re.findall(r"^(%\S+) =", text, re.M))
        given = {name: kind for kind, name in re.findall(r"\b(ptr|i64) (%[\w.]+)", text) if name not in own}
        args, name = ", ".join(f"{kind} {name}" for name, kind in given.items()), self.fresh("part")
        head = f"define internal void @{name}({args}) nounwind alignstack(64)"
        self.declarations.add(f"{head} {{\nentry:\n{text}\nret void\n}}")
        self.lines, self.block = [*outside, f"call void @{name}({args})"], block

    def any(self, condition: str) -> str:
        return self.call(f"vector.reduce.or.v{self.width}i1", "i1", [(self.vector("bool"), condition)])

    def instruction(self, node: Node, args: list[str]) -> str:
        if node.op == Op.CONST:
            return self.constant(node.data, node.dtype)
        if node.op in (Op.COPY, Op.SPREAD):
            return args[0]
        dtype = node.args[-1].dtype
        kind, result = self.vector(dtype), self.vector(node.dtype)
        if node.op in (table := FLOAT if dtype[0] == "f" else INTEGER):
            return self.let(f"{table[node.op]} {kind} {args[0]}, {args[1]}")
        if node.op in INTRINSICS:
            return self.call(
                f"{INTRINSICS[node.op]}.v{self.width}{dtype}", kind, [(kind, arg) for arg in args]
            )
        match node.op:
            case Op.NEG:
                return self.let(f"fneg {kind} {args[0]}")
            case Op.WHERE:
                return self._select(args[0], args[1], args[2], dtype)
            case Op.MIN | Op.MAX:  # a NaN in the first argument stays
                beyond = self.let(f"fcmp {'olt' if node.op == Op.MIN else 'ogt'} {kind} {args[1]}, {args[0]}")
                return self._select(beyond, args[1], args[0], dtype)
            case Op.CAST if node.dtype == "word":
                return args[0]
            case Op.CAST if node.dtype == "i64":
                return self.let(f"and {kind} {args[0]}, {self.constant(2**32 - 1, dtype)}")
            case Op.CAST | Op.BITCAST:
                how = "bitcast" if node.op == Op.BITCAST else "trunc" if dtype == "word" else "sitofp"
                return self.let(f"{how} {kind} {args[0]} to {result}")
            case Op.RARELY:
                return self._rarely(node.data, *args)
        raise AssertionError(f"cannot print {node.op}")

    def _select(self, condition: str, then: str, otherwise: str, dtype: str = "f64") -> str:
        kind = self.vector(dtype)
        return self.let(f"select {self.vector('bool')} {condition}, {kind} {then}, {kind} {otherwise}")

    def _rarely(self, function: str, condition: str, x: str, usual: str) -> str:
        """The usual value, but the C library's in the lanes where the condition holds."""
        name, before, kind = self.fresh("rare"), self.block, self.vector("f64")
        self.lines.append(f"br i1 {self.any(condition)}, label %{name}, label %{name}.end, !prof !0")
        self.label(name)
        each = f"{function}.v{self.width}f64"  # it becomes a call for each lane, so it is printed only once
        self.declarations |= {
            f"declare {kind} @llvm.{each}({kind})",
            f"define internal {kind} @rarely.{each}({kind} %x) nounwind "
            f"{{ %y = call {kind} @llvm.{each}({kind} %x) ret {kind} %y }}",
        }
        mixed = self._select(condition, self.let(f"call {kind} @rarely.{each}({kind} {x})"), usual)
        self.lines.append(f"br label %{name}.end")
        self.label(f"{name}.end")
        return self.let(f"phi {kind} [{usual}, %{before}], [{mixed}, %{name}]")
