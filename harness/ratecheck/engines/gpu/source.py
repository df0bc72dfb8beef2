"""A kernel as LLVM code for a GPU, with each path's state in the registers of its team of threads.

A block alternates between two things. All its threads put the random numbers and the schedule of some steps
into shared memory, and then its teams take those steps. With few paths a block has fewer teams than would
fit, and the spare threads make the random numbers nearly free.
"""

import itertools
from dataclasses import dataclass

from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.gpu.layout import prepared
from ratecheck.engines.gpu.team_code import Shares, TeamFunction
from ratecheck.engines.gpu.thread_code import GLOBAL, ThreadFunction, kernel_head
from ratecheck.engines.lowering import Kernel
from ratecheck.expr import graph
from ratecheck.expr.graph import STEP
from ratecheck.expr.ops import Op

# What a block reads about its stretch: sizes, places in `%given`, the place in `%found`, and the noise.
SIZES = ("first_block", "paths", "records")
PLACES = ("ids", "stops", "state", "numbers", "table")
FIELDS = (*SIZES, *PLACES, "found", "seed")  # and then each stream's first block


@dataclass(frozen=True)
class Code:
    text: str
    name: str
    threads: int  # in a block
    exchanged: int = 0  # doubles of shared memory that its teams use


def period(kernel: Kernel) -> int:
    """The fewest steps that take whole blocks of every stream."""
    return max((stream.period for stream in kernel.streams), default=1)


def kernel_source(kernel: Kernel, lanes: int) -> Code:
    """advance: each block takes `%teams` paths of the stretch that `%given[%directory + block]` points to.

    It finds the last state and then the records. Steps are counted from the start of the random numbers'
    period in which the stretch starts, and are prepared `%chunk` at a time. In shared memory the schedule
    starts at the double `%table`, and the paths' numbers of stream i at `%noise{i}`, `%pitch{i}` apart.
    """
    noise = "".join(f" noise{i} pitch{i}" for i in range(len(kernel.streams)))
    head = kernel_head("advance", "given found", f"directory teams chunk table{noise}")
    f = TeamFunction("advance", head, lanes)
    job, (update, outputs) = _Stretch(f, kernel), prepared(kernel)
    cells = [f.count("add", c, node.data) for node in kernel.state for c in f.coordinates(node.size)]
    state = [[f.read(job.state, f.index(cell, job.paths, job.path))] for cell in cells]
    f.end_entry()

    def leaves(carried: list[list[str]], schedule: str) -> Shares:
        now = (running[1] for running in carried)
        own = {node: list(itertools.islice(now, len(f.coordinates(node.size)))) for node in kernel.state}
        columns = (graph.leaf(Op.COLUMN, i, varies=STEP) for i in range(kernel.columns))
        return own | {column: [f.read(schedule, column.data)] for column in columns}

    def hand_on(carried: list[list[str]], values: list[str]) -> None:
        for running, value in zip(carried, values, strict=True):
            running.append(value)

    def inner(outer: list[list[str]]) -> list[list[str]]:
        return [[running[1]] for running in outer]

    with f.loop(0, f.count("add", job.records, 1), carried=state) as k:
        start, target = job.stop(k), job.stop(following := f.count("add", k, 1))
        with f.loop(
            f.count("and", start, -period(kernel)), target, "%chunk", chunks := inner(state)
        ) as begin:
            end = f.extreme("min", f.count("add", begin, "%chunk"), target)
            job.prepare(begin, count := f.count("sub", end, begin))
            with f.loop(
                f.extreme("max", f.count("sub", start, begin), 0), count, 1, steps := inner(chunks)
            ) as t:
                values = leaves(steps, f.at(job.schedule, f.index(t, kernel.columns))) | job.draws(t)
                hand_on(steps, list(itertools.chain(*f.evaluate(update, values))))
            hand_on(chunks, [running[1] for running in steps])
        with f.loop(k, f.extreme("min", following, job.records), 1, once := inner(chunks)):  # not at the end
            f.room, values = 0, leaves(once, f.at(job.table, f.index(target, kernel.columns)))
            for i, (value,) in enumerate(f.evaluate(outputs, values)):
                job.give(value, f.index(k, len(outputs), kernel.slots + i))
            values |= {graph.leaf(Op.STATE, slot): [f.constant(empty)] for slot, empty in kernel.restarts}
            hand_on(once, [register for node in kernel.state for register in values[node]])
        hand_on(state, [running[1] for running in once])
    for cell, running in zip(cells, state, strict=True):
        job.give(running[1], cell)
    return Code(f.module(), f.name, f.threads, f.exchanged)


class _Stretch:
    """A block's part of a stretch. Spare teams repeat the work of others."""

    def __init__(self, f: TeamFunction, kernel: Kernel) -> None:
        self._f, self._kernel, given = f, kernel, f"{GLOBAL} %given"
        number = f.register("ctaid")
        job = f.at(given, self._small(given, f.count("add", "%directory", number)))
        first, self.paths, self.records = (self._small(job, FIELDS.index(name)) for name in SIZES)
        ids, self._stops, self.state, f.numbers, self.table = (
            f.at(given, self._small(job, FIELDS.index(name))) for name in PLACES
        )
        self._found = f.at(f"{GLOBAL} %found", self._small(job, FIELDS.index("found")))
        self._seed = f.read(job, FIELDS.index("seed"), "i64")
        self._blocks = [f.read(job, len(FIELDS) + i, "i64") for i in range(len(kernel.streams))]
        self.schedule = f.at(f.shared(), "%table")

        def assigned(turn: str) -> tuple[str, list[str]]:
            """A path, and where its random numbers lie."""
            slot = f.count("urem", turn, "%teams")
            path = f.index(f.count("sub", number, first), "%teams", slot)
            noise = [
                f.at(f.at(f.shared(), f"%noise{i}"), f.index(slot, f"%pitch{i}"), stream.dtype)
                for i, stream in enumerate(kernel.streams)
            ]
            return f.extreme("min", path, f.count("sub", self.paths, 1)), noise

        self.path, self._noise = assigned(f.team)
        served, self._filled = assigned(f.thread)
        self._id = f.read(ids, served, "i64")
        self._first_fill, self._fillers = (f.count("udiv", each, "%teams") for each in (f.thread, f.threads))

    def _small(self, pointer: str, index: object) -> str:
        return self._f.cast(self._f.read(pointer, index, "i64"), "i64", "i32")

    def stop(self, k: str) -> str:
        return self._small(self._stops, k)

    def give(self, value: str, row: str) -> None:
        self._f.write(value, self._found, self._f.index(row, self.paths, self.path))

    def prepare(self, begin: str, count: str) -> None:
        """Put the schedule and the random numbers of these steps into shared memory."""
        f, columns = self._f, self._kernel.columns
        f.wait_for(f.threads)
        rows = f.at(self.table, f.index(begin, columns))
        with f.loop(f.thread, f.index(count, columns), f.threads) as i:
            f.write(f.read(rows, i), self.schedule, i)
        for stream, block, filled in zip(self._kernel.streams, self._blocks, self._filled, strict=True):
            size = stream.per_block
            before = f.count("udiv", f.index(begin, stream.stride), size)
            blocks = f.count("udiv", f.index(count, stream.stride, size - 1), size)
            first = f.let(f"add i64 {block}, {f.cast(before, 'i32', 'i64')}")
            with f.loop(self._first_fill, blocks, self._fillers) as i:
                counter = f.let(f"add i64 {first}, {f.cast(i, 'i32', 'i64')}")
                for j, value in enumerate(f.random_block(stream, self._id, counter, self._seed)):
                    f.write(value, filled, f.index(i, size, j), stream.dtype)
        f.wait_for(f.threads)

    def draws(self, t: str) -> Shares:
        """Of this step among those that are prepared."""
        f, found = self._f, Shares()
        for stream, noise in zip(self._kernel.streams, self._noise, strict=True):
            for leaf in self._kernel.drawn(stream):
                row = f.at(noise, f.index(t, stream.stride, leaf.data.index), stream.dtype)
                found[leaf] = [f.read(row, c, stream.dtype) for c in f.coordinates(leaf.size)]
                if stream.dtype == "f32":
                    found[leaf] = [f.let(f"fpext float {value} to double") for value in found[leaf]]
        return found


def fill_source(stream: Stream) -> Code:
    """fill: each thread writes one block of one path into the buffer, which is (numbers, paths).

    `%given` has the first block, the seed and the paths' ids.
    """
    f = ThreadFunction("fill", kernel_head("fill", "given buffer", "paths blocks"))
    threads, given = 128, f"{GLOBAL} %given"
    last = f.index("%paths", "%blocks", -1)
    thread = f.extreme("min", f.index(f.register("ctaid"), threads, f.register("tid")), last)
    row, path = (f.count(how, thread, "%paths") for how in ("udiv", "urem"))
    counter = f.let(f"add i64 {f.read(given, 0, 'i64')}, {f.cast(row, 'i32', 'i64')}")
    drawn = f.random_block(stream, f.read(f.at(given, 2), path, "i64"), counter, f.read(given, 1, "i64"))
    for i, value in enumerate(drawn):
        place = f.index(f.index(row, stream.per_block, i), "%paths", path)
        f.write(value, f"{GLOBAL} %buffer", place, stream.dtype)
    return Code(f.module(), f.name, threads)
