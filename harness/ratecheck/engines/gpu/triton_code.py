"""A function in Triton's language whose values are vectors, with one path in each thread."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ratecheck.engines.codegen.printer import Printer, Values
from ratecheck.engines.codegen.rows import before_loop, means_in_turn
from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op

BLOCK = 32  # paths in one program: one warp

TYPES = {"f64": "float64", "f32": "float32", "i64": "int64", "i32": "int32", "word": "uint32", "bool": "int1"}
INFIX = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/", Op.LT: "<", Op.LE: "<=", Op.EQ: "=="}
INFIX |= {Op.AND: "&", Op.OR: "|", Op.MASK: "&", Op.XOR: "^", Op.SHL: "<<"}
NATIVE = (Op.EXP, Op.LOG)
CALLS = {name: name for name in (*NATIVE, Op.ABS, Op.SQRT, Op.FLOOR, Op.FMA, Op.WHERE)}


def whole(name: str) -> str:
    """A value for each path, also where all paths have the same."""
    return f"tl.broadcast_to({name}, ({BLOCK},))"


def _assembly(code: str, constraints: str, args: str, result: str) -> str:
    return f'tl.inline_asm_elementwise("{code}", "{constraints}", [{args}], tl.{result}, False, 1)'


class TritonFunction(Printer):
    """It prints any node; its caller says how to `load` the leaves."""

    def __init__(self, header: str, interpreted: bool = True) -> None:
        super().__init__()
        self._interpreted = interpreted
        self.lines = ["", "", "@triton.jit", f"def {header}:"]
        self._depth = 1
        self.load: Callable[[Node], str] = str

    def line(self, *lines: str) -> None:
        self.lines += ["    " * self._depth + line for line in lines]

    def let(self, expression: str) -> str:
        self.line(f"{(name := self.fresh('v'))} = {expression}")
        return name

    @contextmanager
    def under(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    # Triton's coalescing pass walks the whole kernel for each vector load and store, which takes a minute
    # at 32 dimensions. These need no coalescing, so on a device they are single instructions that it skips.

    def read(self, pointers: str) -> str:
        if self._interpreted:
            return self.let(f"tl.load({pointers})")
        return self.let(_assembly("ld.global.f64 $0, [$1];", "=d,l", f"({pointers}).to(tl.int64)", "float64"))

    def write(self, pointers: str, value: str) -> None:
        if self._interpreted:
            self.line(f"tl.store({pointers}, {value})")
        else:
            self.line(
                _assembly("st.global.f64 [$1], $2;", "=r,l,d", f"({pointers}).to(tl.int64), {value}", "int32")
            )

    def constant(self, value: float, dtype: str) -> str:
        """Typed, since Triton would round a bare number to float32."""
        text = repr(value) if abs(value) < float("inf") else f'float("{value}")'
        return self.let(f"tl.full((), {text}, tl.{TYPES[dtype]})")

    def compute_means(self, roots: Sequence[Node], values: Values) -> None:
        """Print the means over all data rows that the roots need."""
        for row, need, means in means_in_turn(roots):
            terms = [mean.args[0] for mean in means]
            self.compute(before_loop(terms, graph.ROW), values)
            sums = [self.let(f"tl.full(({BLOCK},), 0.0, tl.float64)") for _ in terms]
            i = self.let("tl.full((), 0, tl.int32)")
            count = row.data
            if need and not self._interpreted:  # no row is read unless some path needs the mean
                count = self.let(f"tl.max({whole(self.compute([need], values)[0])}.to(tl.int32)) * {count}")
            with self.under(f"while {i} < {count}"):
                added = self.compute(terms, {**values, row: i})
                self.line(
                    *(f"{total} += {term}" for total, term in zip(sums, added, strict=True)), f"{i} += 1"
                )
            for mean, total in zip(means, sums, strict=True):
                values[mean] = self.compute([graph.var(total) / row.data], {graph.var(total): total})[0]

    def instruction(self, node: Node, args: list[str]) -> str:
        if node.op == Op.CONST:
            return self.constant(node.data, node.dtype)
        if not node.args:
            return self.load(node)
        a, b, dtype = args[0], args[-1], f"tl.{TYPES[node.dtype]}"
        if node.op in INFIX:
            return self.let(f"{a} {INFIX[node.op]} {b}")
        if node.op in CALLS:
            return self.let(f"tl.{CALLS[node.op]}({', '.join(args)})")
        match node.op:
            case Op.NEG:
                return self.let(f"{a} * -1")  # Triton prints -a as 0 - a, which costs an instruction
            case Op.MIN | Op.MAX:
                return self.let(f"tl.where({b} {'<' if node.op == Op.MIN else '>'} {a}, {b}, {a})")
            case Op.SHR:
                return self.let(f"({a}.to(tl.u{TYPES[node.dtype]}) >> {node.args[1].data}).to({dtype})")
            case Op.CAST | Op.BITCAST:
                return self.let(f"{a}.to({dtype}, bitcast={node.op == Op.BITCAST})")
            case Op.CELL:
                place, width = node.data
                cells = f"numbers + {a}.to(tl.int32) * {width} + {place}"
                return self.let(f"tl.load({cells})") if node.args[0].op == Op.EVERY_ROW else self.read(cells)
            case Op.RARELY:
                value, some = self.let(whole(b)), f"tl.max({whole(a)}.to(tl.int32)) > 0"
                with self.under(f"if {'True' if self._interpreted else some}"):
                    self.line(f"{value} = tl.where({a}, tl.{node.data}({args[1]}), {value})")
                return value
        raise AssertionError(f"cannot print {node.op}")

    def call(self, function: str, args: Sequence[str], count: int) -> list[str]:
        """The values that another function of the module returns."""
        names = [self.fresh("v") for _ in range(count)]
        self.line(f"{', '.join(names)}, = {function}({', '.join(args)})")
        return names

    def give(self, names: Sequence[str]) -> "TritonFunction":
        self.line(f"return {', '.join(map(whole, names))},")
        return self


def module(*functions: TritonFunction) -> str:
    lines = [line for function in functions for line in function.lines]
    return "\n".join(["import triton", "import triton.language as tl", *lines, ""])
