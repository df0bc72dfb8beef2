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

# What a program reads about its stretch: sizes, and offsets into the three buffers, and the turns before it.
FIELDS = (
    "paths",
    "first_program",
    "records",
    "seed",
    "ids",
    "stops",
    "state",
    "numbers",
    "table",
    "out",
    "turn",
)
NUMBERS_IN_REGISTERS = 40


def _generator(stream: Stream) -> TritonFunction:
    """generate: the numbers of one block of the stream."""
    f = TritonFunction(f"generate{stream.number}(path, seed, block)")
    words = ("block", "block >> 32", "seed", "seed >> 32")
    inputs = ["path", *(f.let(f"({word}).to(tl.uint32)") for word in words)]
    return f.give(
        f.compute(philox.block(stream.source, stream.number), dict(zip(philox.INPUTS, inputs, strict=True)))
    )


def fill_source(stream: Stream) -> str:
    """kernel: one block's numbers for some paths, as rows of the buffer. `job` is (lanes, first, seed)."""
    f = TritonFunction("kernel(buffer, ids, job)")
    f.line(
        "lanes, seed = tl.load(job), tl.load(job + 2)",
        f"block, lane = tl.program_id(0) // (lanes // {BLOCK}), tl.program_id(0) % (lanes // {BLOCK})",
        f"lane = lane * {BLOCK} + tl.arange(0, {BLOCK})",
        "path = tl.load(ids + lane).to(tl.uint32)",
    )
    names = f.call(f"generate{stream.number}", ["path", "seed", "tl.load(job + 1) + block"], stream.per_block)
    f.line(
        *(f"tl.store(buffer + (block * {len(names)} + {i}) * lanes + lane, {v})" for i, v in enumerate(names))
    )
    return module(_generator(stream), f)


def period(kernel: Kernel) -> int:
    """The steps of a turn: the fewest that take whole blocks of every stream."""
    return max((stream.period for stream in kernel.streams), default=1)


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
            for i, name in enumerate(record.call(f, dict(kept), "turn_")):
                f.write(f"out + (k * {len(outputs)} + {kernel.slots + i}) * paths_", name)
            for slot, empty in kernel.restarts:
                f.line(f"s{slot} = {whole(f.constant(empty, 'f64'))}")
        f.line("k += 1")
    for i in range(kernel.slots):
        f.write(f"out + {i} * paths_", f"s{i}")
    return module(*map(_generator, kernel.streams), step.function, record.function, f)


class _Part:
    """Some roots as a function. It is handed what its caller holds, and loads or draws the other leaves."""

    def __init__(
        self, name: str, kernel: Kernel, roots: Sequence[Node], kept: Values, interpreted: bool
    ) -> None:
        held = (Op.STATE, Op.COLUMN, Op.DRAWS) if period(kernel) > 1 else (Op.STATE, Op.COLUMN)
        self.given = [node for node in graph.order(roots) if node.op in held or node in kept]
        self._name, self._count = name, len(roots)
        values = {leaf: f"{leaf.op}{i}" for i, leaf in enumerate(self.given)}
        f = TritonFunction(
            f"{name}({', '.join(['numbers, path, seed, turns', *values.values()])})", interpreted
        )
        f.load = _Leaves(f, kernel).at("")
        f.compute_means(roots, values)
        self.function = f.give(f.compute(roots, values))

    def call(self, f: TritonFunction, values: Values, turns: str) -> list[str]:
        return f.call(self._name, ["numbers, path, seed", turns, *f.compute(self.given, values)], self._count)


class _Leaves:
    """Prints a kernel's leaves. Each random block is made when it is first needed."""

    def __init__(self, f: TritonFunction, kernel: Kernel) -> None:
        self.f, self._streams, self._period = f, {one.number: one for one in kernel.streams}, period(kernel)
        self._blocks: dict[tuple[int, int], list[str]] = {}

    def number(self, stream: Stream, place: int) -> str:
        """By its place among the numbers of this turn."""
        block, slot = divmod(place, size := stream.per_block)
        if (key := (stream.number, block)) not in self._blocks:
            counter = f"turns * {self._period * stream.stride // size} + {block}"
            self._blocks[key] = self.f.call(f"generate{stream.number}", ["path", "seed", counter], size)
        return self._blocks[key][slot]

    def at(self, row: str, phase: int = 0) -> Callable[[Node], str]:
        """For the step with this row of the table, which is this one among those that share a block."""

        def load(node: Node) -> str:
            if node.op == Op.STATE:
                return f"s{node.data}"
            if node.op == Op.DRAWS:
                stream = self._streams[node.data.stream]
                return self.f.let(
                    f"{self.number(stream, phase * stream.stride + node.data.index)}.to(tl.float64)"
                )
            return self.f.let(f"tl.load({'numbers' if node.op == Op.NUMBER else row} + {node.data})")

        return load


def _turn(f: TritonFunction, kernel: Kernel, step: _Part, kept: Values) -> None:
    """One period's steps, which take whole random blocks."""
    group, leaves = period(kernel), _Leaves(f, kernel)
    f.line(f"turn = t >> {group.bit_length() - 1}", "turns = turn_ + turn.to(tl.int64)")
    # The whole turn's schedule is loaded first, so that the generator hides the wait.
    columns, steps = [node for node in step.given if node.op == Op.COLUMN], []
    for phase in range(group):
        f.load = leaves.at(f.let(f"table + (turn * {group} + {phase}) * {kernel.columns}"), phase)
        f.compute(columns, values := dict(kept))
        steps.append((f.load, values))
    for stream in kernel.streams if group > 1 else ():
        for place in range(0, group * stream.stride, stream.per_block):
            leaves.number(stream, place)
    for phase, (load, values) in enumerate(steps):
        f.load = load
        with f.under(f"if ((t & {group - 1}) == {phase}) & (t < target)") if group > 1 else nullcontext():
            f.line(*(f"s{i} = {name}" for i, name in enumerate(step.call(f, values, "turns"))), "t += 1")
