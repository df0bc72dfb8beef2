"""A function in LLVM's language: all that the CPU's and the GPU's printers share."""

import itertools
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op

Values = dict[Node, str]  # the nodes that have been printed, each with its name in the code

TYPES = {"f64": "double", "f32": "float", "i64": "i64", "i32": "i32", "bool": "i1"}
FUSABLE = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul"}
FLOAT = {Op.DIV: "fdiv", Op.LT: "fcmp olt", Op.LE: "fcmp ole", Op.EQ: "fcmp oeq"}
INTEGER = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.SHL: "shl", Op.SHR: "lshr"}
INTEGER |= {Op.MASK: "and", Op.XOR: "xor", Op.AND: "and", Op.OR: "or"}
INTRINSICS = {Op.ABS: "fabs", Op.SQRT: "sqrt", Op.FLOOR: "floor", Op.FMA: "fma"}


class LlvmFunction(ABC):
    """It prints any elementwise node. A subclass says what a value is, and where the leaves are."""

    counter: str  # the type that loops count in
    fusing: str  # the flag that lets LLVM fuse a product with a sum, or none

    def __init__(self, name: str, head: str, returns: str = "void") -> None:
        self.name, self.block, self._head, self.returns = name, "entry", head, returns
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.helpers: dict[str, LlvmFunction] = {}
        self._count = itertools.count()

    @abstractmethod
    def kind(self, dtype: str) -> str:
        """A value's type."""

    @abstractmethod
    def suffix(self, dtype: str) -> str:
        """The same in the name of an intrinsic."""

    @abstractmethod
    def literal(self, number: str, dtype: str) -> str: ...

    @abstractmethod
    def cast(self, value: str, given: str, wanted: str) -> str: ...

    @abstractmethod
    def rarely(self, function: Op, condition: str, x: str, usual: str) -> str:
        """The usual value, but where the condition holds, the function of x by a slow and exact way."""

    def module(self) -> str:
        functions = [self, *self.helpers.values()]
        declarations = sorted(set().union(*(function.declarations for function in functions)))
        weights = '!0 = !{!"branch_weights", i32 1, i32 100000}'
        return "\n".join([*(function._text() for function in functions), *declarations, weights, ""])

    def _text(self) -> str:
        return "\n".join([f"define {self._head} {{", "entry:", *self.lines, f"ret {self.returns}", "}"])

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._count)}"

    def let(self, expression: str) -> str:
        self.lines.append(f"{(name := self.fresh('%v'))} = {expression}")
        return name

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def constant(self, value: float, dtype: str = "f64") -> str:
        if dtype[0] != "f":
            return self.literal(str(int(value)), dtype)
        exact = float(np.float32(value)) if dtype == "f32" else value
        return self.literal(f"0x{struct.pack('>d', exact).hex()}", dtype)

    def call(self, name: str, result: str, args: Sequence[tuple[str, str]]) -> str:
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in args)})")
        return self.let(f"call {result} @llvm.{name}({', '.join(map(' '.join, args))})")

    def intrinsic(self, name: str, args: Sequence[str], dtype: str = "f64") -> str:
        kind = self.kind(dtype)
        return self.call(f"{name}.{self.suffix(dtype)}", kind, [(kind, arg) for arg in args])

    def select(self, condition: str, then: str, otherwise: str, dtype: str = "f64") -> str:
        kind = self.kind(dtype)
        return self.let(f"select {self.kind('bool')} {condition}, {kind} {then}, {kind} {otherwise}")

    def extreme(self, which: str, a: object, b: object) -> str:
        """The "min" or "max" of two counts."""
        kind = self.counter
        return self.call(f"s{which}.{kind}", kind, [(kind, str(a)), (kind, str(b))])

    @contextmanager
    def loop(
        self, start: object, stop: object, step: object = 1, carried: Sequence[list[str]] = ()
    ) -> Iterator[str]:
        """Each of `carried` holds a first value, and gets its running one; the body appends the next."""
        name, before, i, kind = self.fresh("loop"), self.block, self.fresh("%i"), self.counter
        self.lines.append(f"br label %{name}")
        self.label(name)
        self.lines.append(f"{i} = phi {kind} [{start}, %{before}], [{i}.next, %{name}.latch]")
        place = len(self.lines)
        for running in carried:
            running.append(self.fresh("%sum"))
        self.lines.append(
            f"br i1 {self.let(f'icmp slt {kind} {i}, {stop}')}, label %{name}.body, label %{name}.end"
        )
        self.label(f"{name}.body")
        yield i
        self.lines[place:place] = [
            f"{now} = phi {self.kind('f64')} [{first}, %{before}], [{then}, %{name}.latch]"
            for first, now, then in carried
        ]
        self.lines.append(f"br label %{name}.latch")
        self.label(f"{name}.latch")
        self.lines += [f"{i}.next = add nsw {kind} {i}, {step}", f"br label %{name}"]
        self.label(f"{name}.end")

    @contextmanager
    def seldom(self, condition: str, values: list[str]) -> Iterator[None]:
        """Under a condition that seldom holds, the body replaces some of these values."""
        name, before, usual = self.fresh("rare"), self.block, list(values)
        self.lines.append(f"br i1 {condition}, label %{name}, label %{name}.end, !prof !0")
        self.label(name)
        yield
        last = self.block
        self.lines.append(f"br label %{name}.end")
        self.label(f"{name}.end")
        values[:] = [
            self.let(f"phi {self.kind('f64')} [{old}, %{before}], [{new}, %{last}]")
            for old, new in zip(usual, values, strict=True)
        ]

    def compute(self, roots: Sequence[Node], values: Values) -> list[str]:
        """Print whatever the roots need that is not among the values yet."""
        for node in graph.order(roots, known=values):
            values[node] = self.instruction(node, [values[arg] for arg in node.args])
        return [values[root] for root in roots]

    def instruction(self, node: Node, args: list[str]) -> str:
        """Print one node, and return the name of its value."""
        if node.op == Op.CONST:
            return self.constant(node.data, node.dtype)
        if node.op in (Op.COPY, Op.SPREAD):
            return args[0]
        dtype = node.args[-1].dtype
        kind = self.kind(dtype)
        if dtype[0] == "f" and node.op in FUSABLE:
            return self.let(f"{FUSABLE[node.op]} {self.fusing} {kind} {args[0]}, {args[1]}")
        if node.op in (table := FLOAT if dtype[0] == "f" else INTEGER):
            return self.let(f"{table[node.op]} {kind} {args[0]}, {args[1]}")
        if node.op in INTRINSICS:
            return self.intrinsic(INTRINSICS[node.op], args, dtype)
        match node.op:
            case Op.NEG:
                return self.let(f"fneg {kind} {args[0]}")
            case Op.WHERE:
                return self.select(args[0], args[1], args[2], dtype)
            case Op.MIN | Op.MAX:  # a NaN in the first argument stays
                beyond = self.let(f"fcmp {'olt' if node.op == Op.MIN else 'ogt'} {kind} {args[1]}, {args[0]}")
                return self.select(beyond, args[1], args[0], dtype)
            case Op.BITCAST:
                return self.let(f"bitcast {kind} {args[0]} to {self.kind(node.dtype)}")
            case Op.CAST if node.dtype[0] == "f":
                return self.let(f"sitofp {kind} {args[0]} to {self.kind(node.dtype)}")
            case Op.CAST:
                return self.cast(args[0], dtype, node.dtype)
            case Op.RARELY:
                return self.rarely(node.data, *args)
        raise AssertionError(f"cannot print {node.op}")
