"""A kernel as Triton code: one path for each thread, with its state in registers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from harness.engines import philox
from harness.engines.elementary import expand
from harness.engines.lowering import Kernel
from harness.engines.philox import Stream
from harness.engines.printer import Printer, Values, before_loop, means_in_turn
from harness.engines.scalars import scalarise
from harness.model import graph
from harness.model.graph import Node

BLOCK = 32  # paths in one program: one warp
# What a program reads about its stretch: sizes, and offsets into the three buffers.
FIELDS = (
    "paths",
    "first_program",
    "records",
    "block",
    "seed",
    "ids",
    "stops",
    "state",
    "numbers",
    "table",
    "out",
)
NUMBERS_IN_REGISTERS = 40

TYPES = {"f64": "float64", "f32": "float32", "i64": "int64", "i32": "int32", "word": "uint32", "bool": "int1"}
INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}
INFIX |= {"and": "&", "or": "|", "mask": "&", "xor": "^", "shl": "<<"}
NATIVE = ("exp", "log")
CALLS = {name: name for name in (*NATIVE, "abs", "sqrt", "floor", "fma", "where")}


def _whole(name: str) -> str:
    """A value for each path, also where all paths have the same."""
    return f"tl.broadcast_to({name}, ({BLOCK},))"


def _assembly(code: str, constraints: str, args: str, result: str) -> str:
    return f'tl.inline_asm_elementwise("{code}", "{constraints}", [{args}], tl.{result}, False, 1)'


class _Function(Printer):
    def __init__(self, header: str, interpreted: bool = True) -> None:
        super().__init__()
        self._interpreted = interpreted
        self.lines = [
            "import triton",
            "import triton.language as tl",
            "",
            "",
            "@triton.jit",
            f"def {header}:",
        ]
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
        for row, means in means_in_turn(roots):
            terms = [mean.args[0] for mean in means]
            self.compute(before_loop(terms, graph.ROW), values)
            sums = [self.let(f"tl.full(({BLOCK},), 0.0, tl.float64)") for _ in terms]
            i = self.let("tl.full((), 0, tl.int32)")
            with self.under(f"while {i} < {row.data}"):
                added = self.compute(terms, {**values, row: i})
                self.line(
                    *(f"{total} += {term}" for total, term in zip(sums, added, strict=True)), f"{i} += 1"
                )
            for mean, total in zip(means, sums, strict=True):
                values[mean] = self.compute([graph.var(total) / row.data], {graph.var(total): total})[0]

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
                cells = f"numbers + {a}.to(tl.int32) * {width} + {place}"
                return self.let(f"tl.load({cells})") if node.args[0].op == "every_row" else self.read(cells)
            case "rarely":
                value, some = self.let(_whole(b)), f"tl.max({_whole(a)}.to(tl.int32)) > 0"
                with self.under(f"if {'True' if self._interpreted else some}"):
                    self.line(f"{value} = tl.where({a}, tl.{node.data}({args[1]}), {value})")
                return value
        raise AssertionError(f"cannot print {node.op}")

    def random_block(self, source: str, counter: str) -> list[str]:
        """The numbers of one block, for the paths `path` and the key `seed`."""
        words = (counter, f"({counter}) >> 32", "seed", "seed >> 32")
        inputs = ["path", *(self.let(f"({word}).to(tl.uint32)") for word in words)]
        load, self.load = self.load, lambda node: inputs[philox.INPUTS.index(node)]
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
    f.line(
        *(f"tl.store(buffer + (block * {len(names)} + {i}) * lanes + lane, {v})" for i, v in enumerate(names))
    )
    return f.text()


def period(kernel: Kernel) -> int:
    return Stream(kernel.source, kernel.draws).period if kernel.source else 1


def kernel_source(kernel: Kernel, interpreted: bool) -> str:
    """kernel: program p runs its paths of the stretch that `integers[p]` points to.

    `t` counts steps from the first one of the period in which the stretch starts.
    """
    f = _Function("kernel(integers, floats, results)", interpreted)
    f.line("job = integers + tl.load(integers + tl.program_id(0))")
    f.line(*(f"{name}_ = tl.load(job + {i})" for i, name in enumerate(FIELDS)))
    f.line(
        f"lane = (tl.program_id(0) - first_program_).to(tl.int32) * {BLOCK} + tl.arange(0, {BLOCK})",
        "path = tl.load(integers + ids_ + lane).to(tl.uint32)",
        "seed, stops, numbers, table = seed_, integers + stops_, floats + numbers_, floats + table_",
        "state, out = floats + state_ + lane, results + out_ + lane",
        "t, k = tl.load(stops).to(tl.int32), tl.full((), 0, tl.int32)",
    )
    for i in range(kernel.slots):
        f.line(f"s{i} = {f.read(f'state + {i} * paths_')}")
    update, outputs = (expand(scalarise(roots), NATIVE) for roots in (kernel.update, kernel.outputs))
    numbers, kept = [node for node in graph.order(update) if node.op == "number"], Values()
    f.load = _Leaves(f, kernel).at("table")
    f.compute(numbers if len(numbers) <= NUMBERS_IN_REGISTERS else [], kept)
    with f.under("while k <= records_"):
        f.line("target = tl.load(stops + k + 1).to(tl.int32)")
        with f.under("while t < target"):
            _turn(f, kernel, update, kept)
        with f.under("if k < records_"):
            f.load, values = _Leaves(f, kernel).at(f.let(f"table + target * {kernel.columns}")), dict(kept)
            f.compute_means(outputs, values)
            for i, name in enumerate(f.compute(outputs, values)):
                f.write(f"out + (k * {len(outputs)} + {kernel.slots + i}) * paths_", _whole(name))
            for slot, empty in kernel.restarts:
                f.line(f"s{slot} = {_whole(f.constant(empty, 'f64'))}")
        f.line("k += 1")
    for i in range(kernel.slots):
        f.write(f"out + {i} * paths_", f"s{i}")
    return f.text()


class _Leaves:
    """Prints a kernel's leaves. Each random block is made when it is first needed."""

    def __init__(self, f: _Function, kernel: Kernel) -> None:
        self.f, self.stream = f, Stream(kernel.source or "", kernel.draws)
        self._blocks: dict[int, list[str]] = {}

    def number(self, place: int) -> str:
        block, slot = divmod(place, self.stream.per_block)
        if block not in self._blocks:
            self._blocks[block] = self.f.random_block(self.stream.source, f"block + {block}")
        return self._blocks[block][slot]

    def at(self, row: str, phase: int = 0) -> Callable[[Node], str]:
        """For the step with this row of the table, which is this one among those that share a block."""

        def load(node: Node) -> str:
            if node.op == "state":
                return self.f.let(f"s{node.data}")
            if node.op == "draws":
                return self.f.let(f"{self.number(phase * self.stream.stride + node.data)}.to(tl.float64)")
            return self.f.let(f"tl.load({'numbers' if node.op == 'number' else row} + {node.data})")

        return load


def _turn(f: _Function, kernel: Kernel, update: Sequence[Node], kept: Values) -> None:
    """One period's steps, which take whole random blocks."""
    group, leaves = period(kernel), _Leaves(f, kernel)
    blocks = group * leaves.stream.stride // leaves.stream.per_block if kernel.source else 0
    f.line(f"turn = t >> {group.bit_length() - 1}", f"block = block_ + turn.to(tl.int64) * {blocks}")
    # The whole turn's schedule is loaded first, so that the generator hides the wait.
    columns, steps = [node for node in graph.order(update) if node.op == "column"], []
    for phase in range(group):
        f.load = leaves.at(f.let(f"table + (turn * {group} + {phase}) * {kernel.columns}"), phase)
        f.compute(columns, values := dict(kept))
        steps.append((f.load, values))
    for block in range(blocks * (group > 1)):
        leaves.number(block * leaves.stream.per_block)
    for phase, (load, values) in enumerate(steps):
        f.load = load
        with f.under(f"if ((t & {group - 1}) == {phase}) & (t < target)") if group > 1 else nullcontext():
            f.compute_means(update, values)
            f.line(*(f"s{i} = {_whole(name)}" for i, name in enumerate(f.compute(update, values))), "t += 1")
