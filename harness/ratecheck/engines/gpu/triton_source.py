"""A kernel as Triton code: one path for each thread, with its state in registers.

The step, the record and the generator are functions of their own. Triton translates a loop's body twice for
each loop around it, in Python, but a function only once; it inlines them afterwards.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

from ratecheck.engines.codegen import philox
from ratecheck.engines.codegen.elementary import expand
from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.codegen.printer import Values
from ratecheck.engines.codegen.scalars import scalarise
from ratecheck.engines.gpu.triton_code import BLOCK, NATIVE, TritonFunction, module, whole
from ratecheck.engines.lowering import Kernel
from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Op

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


def _generator(source: str) -> TritonFunction:
    """generate: the numbers of one block."""
    f = TritonFunction("generate(path, seed, block)")
    words = ("block", "block >> 32", "seed", "seed >> 32")
    inputs = ["path", *(f.let(f"({word}).to(tl.uint32)") for word in words)]
    return f.give(f.compute(philox.block(source), dict(zip(philox.INPUTS, inputs, strict=True))))


def fill_source(source: str) -> str:
    """kernel: one block's numbers for some paths, as rows of the buffer. `job` is (lanes, first, seed)."""
    f = TritonFunction("kernel(buffer, ids, job)")
    f.line(
        "lanes, seed = tl.load(job), tl.load(job + 2)",
        f"block, lane = tl.program_id(0) // (lanes // {BLOCK}), tl.program_id(0) % (lanes // {BLOCK})",
        f"lane = lane * {BLOCK} + tl.arange(0, {BLOCK})",
        "path = tl.load(ids + lane).to(tl.uint32)",
    )
    names = f.call("generate", ["path", "seed", "tl.load(job + 1) + block"], len(philox.block(source)))
    f.line(
        *(f"tl.store(buffer + (block * {len(names)} + {i}) * lanes + lane, {v})" for i, v in enumerate(names))
    )
    return module(_generator(source), f)


def period(kernel: Kernel) -> int:
    return Stream(kernel.source, kernel.draws).period if kernel.source else 1


def kernel_source(kernel: Kernel, interpreted: bool) -> str:
    """kernel: program p runs its paths of the stretch that `integers[p]` points to.

    `t` counts steps from the first one of the period in which the stretch starts.
    """
    f = TritonFunction("kernel(integers, floats, results)", interpreted)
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
    numbers, kept = [node for node in graph.order(update) if node.op == Op.NUMBER], Values()
    f.load = _Leaves(f, kernel).at("table")
    f.compute(numbers if len(numbers) <= NUMBERS_IN_REGISTERS else [], kept)
    step = _Part("step", kernel, update, kept, interpreted)
    record = _Part("record", kernel, outputs, kept, interpreted)
    with f.under("while k <= records_"):
        f.line("target = tl.load(stops + k + 1).to(tl.int32)")
        with f.under("while t < target"):
            _turn(f, kernel, step, kept)
        with f.under("if k < records_"):
            f.load = _Leaves(f, kernel).at(f.let(f"table + target * {kernel.columns}"))
            for i, name in enumerate(record.call(f, dict(kept), "block_")):
                f.write(f"out + (k * {len(outputs)} + {kernel.slots + i}) * paths_", name)
            for slot, empty in kernel.restarts:
                f.line(f"s{slot} = {whole(f.constant(empty, 'f64'))}")
        f.line("k += 1")
    for i in range(kernel.slots):
        f.write(f"out + {i} * paths_", f"s{i}")
    return module(*([_generator(kernel.source)] if kernel.source else []), step.function, record.function, f)


class _Part:
    """Some roots as a function. It is handed what its caller holds, and loads or draws the other leaves."""

    def __init__(
        self, name: str, kernel: Kernel, roots: Sequence[Node], kept: Values, interpreted: bool
    ) -> None:
        held = (Op.STATE, Op.COLUMN, Op.DRAWS) if period(kernel) > 1 else (Op.STATE, Op.COLUMN)
        self.given = [node for node in graph.order(roots) if node.op in held or node in kept]
        self._name, self._count = name, len(roots)
        values = {leaf: f"{leaf.op}{leaf.data}" for leaf in self.given}
        f = TritonFunction(
            f"{name}({', '.join(['numbers, path, seed, block', *values.values()])})", interpreted
        )
        f.load = _Leaves(f, kernel).at("")
        f.compute_means(roots, values)
        self.function = f.give(f.compute(roots, values))

    def call(self, f: TritonFunction, values: Values, block: str) -> list[str]:
        return f.call(self._name, ["numbers, path, seed", block, *f.compute(self.given, values)], self._count)


class _Leaves:
    """Prints a kernel's leaves. Each random block is made when it is first needed."""

    def __init__(self, f: TritonFunction, kernel: Kernel) -> None:
        self.f, self.stream = f, Stream(kernel.source or "", kernel.draws)
        self._blocks: dict[int, list[str]] = {}

    def number(self, place: int) -> str:
        block, slot = divmod(place, size := self.stream.per_block)
        if block not in self._blocks:
            self._blocks[block] = self.f.call("generate", ["path", "seed", f"block + {block}"], size)
        return self._blocks[block][slot]

    def at(self, row: str, phase: int = 0) -> Callable[[Node], str]:
        """For the step with this row of the table, which is this one among those that share a block."""

        def load(node: Node) -> str:
            if node.op == Op.STATE:
                return f"s{node.data}"
            if node.op == Op.DRAWS:
                return self.f.let(f"{self.number(phase * self.stream.stride + node.data)}.to(tl.float64)")
            return self.f.let(f"tl.load({'numbers' if node.op == Op.NUMBER else row} + {node.data})")

        return load


def _turn(f: TritonFunction, kernel: Kernel, step: _Part, kept: Values) -> None:
    """One period's steps, which take whole random blocks."""
    group, leaves = period(kernel), _Leaves(f, kernel)
    blocks = group * leaves.stream.stride // leaves.stream.per_block if kernel.source else 0
    f.line(f"turn = t >> {group.bit_length() - 1}", f"block = block_ + turn.to(tl.int64) * {blocks}")
    # The whole turn's schedule is loaded first, so that the generator hides the wait.
    columns, steps = [node for node in step.given if node.op == Op.COLUMN], []
    for phase in range(group):
        f.load = leaves.at(f.let(f"table + (turn * {group} + {phase}) * {kernel.columns}"), phase)
        f.compute(columns, values := dict(kept))
        steps.append((f.load, values))
    for block in range(blocks * (group > 1)):
        leaves.number(block * leaves.stream.per_block)
    for phase, (load, values) in enumerate(steps):
        f.load = load
        with f.under(f"if ((t & {group - 1}) == {phase}) & (t < target)") if group > 1 else nullcontext():
            f.line(*(f"s{i} = {name}" for i, name in enumerate(step.call(f, values, "block"))), "t += 1")
