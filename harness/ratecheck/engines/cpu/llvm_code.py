"""A function in LLVM's language whose values are vectors, with one path in each lane."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ratecheck.engines.codegen import llvm
from ratecheck.expr.ops import Op

# A 32-bit word lies in a 64-bit lane with junk above it: x86 then multiplies words with no shuffling.
TYPES = llvm.TYPES | {"word": "i64"}


class VectorFunction(llvm.LlvmFunction):
    counter, fusing = "i64", "contract"

    def __init__(self, name: str, pointers: str, integers: str, width: int) -> None:
        parameters = [f"ptr noalias %{pointer}" for pointer in pointers.split()]
        parameters += [f"i64 %{integer}" for integer in integers.split()]
        # Unless told, LLVM spills vectors wherever the caller's stack lies, which can halve the speed.
        super().__init__(name, f"void @{name}({', '.join(parameters)}) nounwind alignstack(64)")
        self.width = width

    def kind(self, dtype: str) -> str:
        return f"<{self.width} x {TYPES[dtype]}>"

    def suffix(self, dtype: str) -> str:
        return f"v{self.width}{dtype}"

    def literal(self, number: str, dtype: str) -> str:
        return f"splat ({TYPES[dtype]} {number})"

    def at(self, pointer: str, index: object, dtype: str = "f64") -> str:
        return self.let(f"getelementptr inbounds {TYPES[dtype]}, ptr {pointer}, i64 {index}")

    def read(self, pointer: str, index: object, dtype: str = "f64") -> str:
        return self.let(f"load {self.kind(dtype)}, ptr {self.at(pointer, index, dtype)}, align 4")

    def write(self, value: str, pointer: str, index: object, dtype: str = "f64") -> None:
        self.lines.append(f"store {self.kind(dtype)} {value}, ptr {self.at(pointer, index, dtype)}, align 4")

    def splat(self, scalar: str, dtype: str) -> str:
        vector = self.kind(dtype)
        one = self.let(f"insertelement {vector} poison, {TYPES[dtype]} {scalar}, i32 0")
        return self.let(f"shufflevector {vector} {one}, {vector} poison, {self.kind('i32')} zeroinitializer")

    def broadcast(self, pointer: str, index: object) -> str:
        return self.splat(self.let(f"load double, ptr {self.at(pointer, index)}"), "f64")

    def widen(self, value: str) -> str:
        return self.let(f"fpext {self.kind('f32')} {value} to {self.kind('f64')}")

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
        return self.call(f"vector.reduce.or.v{self.width}i1", "i1", [(self.kind("bool"), condition)])

    def cast(self, value: str, given: str, wanted: str) -> str:
        if wanted == "word":
            return value
        if wanted == "i64":
            return self.let(f"and {self.kind(given)} {value}, {self.constant(2**32 - 1, given)}")
        return self.let(f"trunc {self.kind(given)} {value} to {self.kind(wanted)}")

    def rarely(self, function: Op, condition: str, x: str, usual: str) -> str:
        """It calls the C library for each lane, so that is printed only once."""
        kind, each, value = self.kind("f64"), f"{function}.{self.suffix('f64')}", [usual]
        self.declarations |= {
            f"declare {kind} @llvm.{each}({kind})",
            f"define internal {kind} @rarely.{each}({kind} %x) nounwind "
            f"{{ %y = call {kind} @llvm.{each}({kind} %x) ret {kind} %y }}",
        }
        with self.seldom(self.any(condition), value):
            value[0] = self.select(condition, self.let(f"call {kind} @rarely.{each}({kind} {x})"), usual)
        return value[0]
