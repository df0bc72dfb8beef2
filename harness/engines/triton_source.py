"""A kernel as Triton code: one path for each thread, with its state in registers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from harness.engines import philox
from harness.engines.elementary import expand
from harness.engines.lowering import Kernel
from harness.engines.philox import Stream
from harness.engines.printer import Printer, Values
from harness.engines.scalars import scalarise
from harness.model import graph
from harness.model.graph import Node

BLOCK = 128  # paths in one program
# What a program reads about its stretch: sizes, and offsets into the three buffers.
FIELDS = ("paths", "first_program", "records", "block", "seed", "ids", "stops", "state", "numbers", "table", "out")
NUMBERS_IN_REGISTERS = 40

TYPES = {"f64": "float64", "f32": "float32", "i64": "int64", "i32": "int32", "word": "uint32", "bool": "int1"}
INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
INFIX |= {"and": "&", "or": "|", "mask": "&", "xor": "^", "shl": "<<"}
NATIVE = ("sin", "cos", "exp", "log")
CALLS = {name: name for name in (*NATIVE, "abs", "sqrt", "floor", "fma", "where")} | {"mulhi": "umulhi"}


class _Function(Printer):
    def __init__(self, header: str) -> None:
        super().__init__()
        self.lines = ["import triton", "import triton.language as tl", "", "", "@triton.jit", f"def {header}:"]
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

    def constant(self, value: float, dtype: str) -> str:
        """Typed, since Triton would round a bare number to float32."""
        text = repr(value) if abs(value) < float("inf") else f'float("{value}")'
        return self.let(f"tl.full(({BLOCK},), {text}, tl.{TYPES[dtype]})")

    def sums_over_rows(self, row: Node, terms: list[Node], values: Values) -> list[str]:
        sums, i = [self.constant(0.0, "f64") for _ in terms], self.let("tl.full((), 0, tl.int32)")
        with self.under(f"while {i} < {row.data}"):
            added = self.compute(terms, {**values, row: i})
            self.line(*(f"{total} += {term}" for total, term in zip(sums, added, strict=True)), f"{i} += 1")
        return sums

    def instruction(self, node: Node, args: list[str]) -> str:
        if node.op == "const":
            return self.constant(node.data, node.dtype)
        if not node.args:
            return self.load(node)
        a, b, dtype = args[0], args[-1], f"tl.{TYPES[node.dtype]}"
        if node.op in INFIX:
            return self.let(f"{a} {INFIX[node.op]} {b}")
        if node.op in CALLS:
            return self.let(f"tl.{CALLS[node.op]}({', '.join(args)})")
        match node.op:
            case "neg":
                return self.let(f"{a} * -1")  # Triton prints -a as 0 - a, which costs an instruction
            case "min" | "max":
                return self.let(f"tl.where({b} {'<' if node.op == 'min' else '>'} {a}, {b}, {a})")
            case "shr":
                return self.let(f"({a}.to(tl.u{TYPES[node.dtype]}) >> {node.args[1].data}).to({dtype})")
            case "cast" | "bitcast":
                return self.let(f"{a}.to({dtype}, bitcast={node.op == 'bitcast'})")
            case "cell":
                place, width = node.data
                return self.let(f"tl.load(numbers + {a}.to(tl.int32) * {width} + {place}) + zero")
        raise AssertionError(f"cannot print {node.op}")

    def random_block(self, source: str, counter: str) -> list[str]:
        """The numbers of one block, for the paths `path` and the key `seed`."""
        words = [f"({word}).to(tl.uint32)" for word in (counter, f"({counter}) >> 32", "seed", "seed >> 32")]
        inputs = ["path", *(self.let(f"tl.broadcast_to({word}, ({BLOCK},))") for word in words)]
        load, self.load = self.load, lambda node: inputs[philox.INPUTS.index(node.data)]
        names = self.compute(philox.block(source), {})
        self.load = load
        return names

    def text(self) -> str:
        return "\n".join([*self.lines, ""])


def fill_source(source: str) -> str:
    """kernel: one block's numbers for some paths, as rows of the buffer. `job` is (lanes, first, seed)."""
    f = _Function("kernel(buffer, ids, job)")
    f.line(
        "lanes, seed = tl.load(job), tl.load(job + 2)",
        f"block, lane = tl.program_id(0) // (lanes // {BLOCK}), tl.program_id(0) % (lanes // {BLOCK})",
        f"lane = lane * {BLOCK} + tl.arange(0, {BLOCK})",
        "path = tl.load(ids + lane).to(tl.uint32)",
    )
    names = f.random_block(source, f.let("tl.load(job + 1) + block"))
    f.line(*(f"tl.store(buffer + (block * {len(names)} + {i}) * lanes + lane, {v})" for i, v in enumerate(names)))
    return f.text()


def steps_per_block(kernel: Kernel) -> int:
    stream = kernel.source and Stream(kernel.source, kernel.draws)
    return max(1, stream.per_block // stream.stride) if stream else 1


def kernel_source(kernel: Kernel) -> str:
    """kernel: program p runs its paths of the stretch that `integers[p]` points to.

    `t` counts steps from the first one of the random block in which the stretch starts.
    """
    f = _Function("kernel(integers, floats, results)")
    f.line("job = integers + tl.load(integers + tl.program_id(0))")
    f.line(*(f"{name}_ = tl.load(job + {i})" for i, name in enumerate(FIELDS)))
    f.line(
        f"lane = (tl.program_id(0) - first_program_).to(tl.int32) * {BLOCK} + tl.arange(0, {BLOCK})",
        "path = tl.load(integers + ids_ + lane).to(tl.uint32)",
        "seed, stops, numbers, table = seed_, integers + stops_, floats + numbers_, floats + table_",
        f"zero = tl.full(({BLOCK},), 0x80000000 << 32, tl.uint64).to(tl.float64, bitcast=True)  # x + -0 is x",
    )
    f.line(*(f"s{i} = tl.load(floats + state_ + {i} * paths_ + lane)" for i in range(kernel.slots)))
    update, outputs = (expand(scalarise(roots), NATIVE) for roots in (kernel.update, kernel.outputs))
    row, noise = "", {}

    def load(node: Node) -> str:
        if node.op == "state":
            return f.let(f"s{node.data}")
        if node.op == "draws":
            return f.let(f"{draw(node.data)}.to(tl.float64)")
        return f.let(f"tl.load({'numbers' if node.op == 'number' else row} + {node.data}) + zero")

    def draw(place: int) -> str:
        assert kernel.source
        stream = Stream(kernel.source, kernel.draws)
        block, slot = divmod(phase * stream.stride + place, stream.per_block)
        if block not in noise:
            noise[block] = f.random_block(kernel.source, f"block + {block}")
        return noise[block][slot]

    f.load = load
    leaves = [node for node in graph.order(update) if not node.args]
    numbers = [node for node in leaves if node.op == "number"]
    kept: Values = {}
    f.compute(numbers if len(numbers) <= NUMBERS_IN_REGISTERS else [], kept)
    group, phase = steps_per_block(kernel), 0
    blocks = -(-kernel.draws // len(philox.block(kernel.source))) if kernel.source else 0
    f.line("t, k = tl.load(stops).to(tl.int32), tl.full((), 0, tl.int32)")
    with f.under("while k <= records_"):
        f.line("target = tl.load(stops + k + 1).to(tl.int32)")
        with f.under("while t < target"):
            f.line(f"turn = t >> {group.bit_length() - 1}", f"block = block_ + turn.to(tl.int64) * {blocks}")
            # Load the schedule for the whole turn first, so that the generator hides the wait.
            ahead: list[Values] = [dict(kept) for _ in range(group)]
            for phase in range(group):
                row = f.let(f"table + (turn * {group} + {phase}) * {kernel.columns}")
                f.compute([node for node in leaves if node.op == "column"], ahead[phase])
            if group == 1:
                _step(f, update, ahead[0])
            else:
                phase = 0
                draw(0)
                for phase in range(group):
                    with f.under(f"if ((t & {group - 1}) == {phase}) & (t < target)"):
                        _step(f, update, ahead[phase])
        with f.under("if k < records_"):
            row, values = f.let(f"table + target * {kernel.columns}"), dict(kept)
            f.compute_means(outputs, values)
            for i, name in enumerate(f.compute(outputs, values)):
                f.line(f"tl.store(results + out_ + (k * {len(outputs)} + {kernel.slots + i}) * paths_ + lane, {name})")
            for slot, empty in kernel.restarts:
                f.line(f"s{slot} = {f.constant(empty, 'f64')}")
        f.line("k += 1")
    f.line(*(f"tl.store(results + out_ + {i} * paths_ + lane, s{i})" for i in range(kernel.slots)))
    return f.text()


def _step(f: _Function, update: Sequence[Node], values: Values) -> None:
    f.compute_means(update, values)
    f.line(*(f"s{i} = {name}" for i, name in enumerate(f.compute(update, values))), "t += 1")
