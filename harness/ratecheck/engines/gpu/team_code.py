"""LLVM code for a team of threads that share one path. Each has some coordinates of every vector.

Sums are taken in an order that does not depend on the size of the team, so that size changes no bit.
"""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import Any, TypeVar

from ratecheck.engines.codegen.rows import before_loop, means_in_turn
from ratecheck.engines.codegen.scalars import larger, strides
from ratecheck.engines.gpu.layout import instructions, share
from ratecheck.engines.gpu.thread_code import WARP, ThreadFunction
from ratecheck.expr import graph
from ratecheck.expr.graph import ROW, Node
from ratecheck.expr.ops import Op

# What has been printed: a node's registers in this thread, or under (node,) where it lies in shared memory.
Shares = dict[Any, Any]
T = TypeVar("T")

REDUCTIONS = {Op.SUM: (-0.0, operator.add), Op.TOP: (-math.inf, larger)}  # adding -0.0 changes no number
KEPT = 72  # fixed numbers that a thread holds in registers
WRITTEN_OUT = 256  # terms of a matrix product in one thread; more are a loop
ROWS_AT_ONCE = 800  # instructions in one turn of a loop over data rows


class TeamFunction(ThreadFunction):
    """Its caller sets `numbers`, and gives `evaluate` the other leaves."""

    def __init__(self, name: str, head: str, lanes: int) -> None:
        super().__init__(name, head)
        self.lanes, self.threads = lanes, max(lanes, WARP)
        self.thread = self.register("tid")
        self.team, self._lane = (self.count(how, self.thread, lanes) for how in ("udiv", "urem"))
        self.numbers = ""
        self.exchanged = 0  # doubles of shared memory that the block's teams use
        self.room = KEPT
        self._entry = self.lines
        self._kept: dict[Hashable, Any] = {}

    def end_entry(self) -> None:
        """What `once` prints from now on goes before this place."""
        self.lines = []

    def module(self) -> str:
        self.lines = self._entry + self.lines
        return super().module()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            body, self.lines = self.lines, self._entry
            self._kept[key], self.lines = make(), body
        return self._kept[key]

    def coordinates(self, size: int) -> Sequence[object]:
        """This thread's. Past the vector's end it repeats others and their values, so no store is masked."""
        count = share(size, self.lanes)
        if size == 1 or self.lanes == 1:
            return range(count)

        def make() -> list[str]:
            first = self.count("mul", self._lane, count)
            if size % count:
                return [self.extreme("min", self.count("add", first, k), size - 1) for k in range(count)]
            first = self.extreme("min", first, size - count)
            return [self.count("add", first, k) for k in range(count)]

        return self.once(size, make)

    def evaluate(self, roots: Sequence[Node], values: Shares) -> list[list[str]]:
        for row, need, means in means_in_turn(roots):
            self._means(row, need, means, values)
        return self._evaluate(roots, values)

    def _evaluate(self, roots: Sequence[Node], values: Shares) -> list[list[str]]:
        for node in graph.order(roots, known=values):
            if node.op != Op.NUMBER:  # a matrix or a data table is never loaded whole
                values[node] = self._node(node, values)
        return [self._get(root, values) for root in roots]

    def _get(self, node: Node, values: Shares) -> list[str]:
        if node not in values:
            own = self.coordinates(node.size)
            values[node] = self._fixed(
                node, len(own), lambda: [self.read(self.at(self.numbers, c), node.data) for c in own]
            )
        return values[node]

    def _fixed(self, key: Hashable, count: int, load: Callable[[], T]) -> T:
        """Loaded once, while there are registers to spare."""
        if key not in self._kept and count > self.room:
            return load()
        self.room -= 0 if key in self._kept else count
        return self.once(key, load)

    def _node(self, node: Node, values: Shares) -> list[str]:
        if node.op == Op.MATVEC:
            return self._product(node, values)
        if node.op == Op.LOOKUP:
            (table, row), (width, first) = node.args, node.data
            whole = (
                self.let(f"fptosi double {values[row][0]} to i32")
                if row.op != Op.EVERY_ROW
                else values[row][0]
            )
            start = self.at(self.numbers, self.index(whole, width, table.data + first))
            return [self.read(start, c) for c in self.coordinates(node.size)]
        args = [self._get(arg, values) for arg in node.args]
        match node.op:
            case Op.SUM | Op.TOP:
                return [self._reduce(node, args[0])]
            case Op.INDEX:
                return [self._coordinate(node.args[0], node.data, values)]
            case Op.STACK:
                return self._stack([arg[0] for arg in args])
            case Op.PREFIX:
                return self._prefix(node.args[0], values)
        count = share(node.size, self.lanes)
        return [self.instruction(node, [arg[k % len(arg)] for arg in args]) for k in range(count)]

    def _publish(self, registers: Sequence[str], places: Sequence[object], size: int) -> str:
        """Put values where the whole team can read them."""
        pitch = size + (2 - size) % 4  # teams then start on pairs, and in different banks
        start, self.exchanged = self.exchanged, self.exchanged + pitch * (self.threads // self.lanes)
        area = self.at(self.shared(), self.index(self.team, pitch, start))
        self._wait()  # for those who still read the last step's
        for register, place in zip(registers, places, strict=True):
            self.write(register, area, place)
        self._wait()
        return area

    def _wait(self) -> None:
        if self.lanes > 1:
            self.wait_for(self.threads)

    def _published(self, vector: Node, values: Shares) -> str:
        if (vector,) not in values:
            places = self.coordinates(vector.size)
            values[vector,] = self._publish(self._get(vector, values), places, vector.size)
        return values[vector,]

    def _coordinate(self, vector: Node, i: int | str, values: Shares) -> str:
        """In all of the team's threads. A loop's counter serves as i too."""
        if vector.size == 1 or (self.lanes == 1 and isinstance(i, int)):
            return self._get(vector, values)[i if isinstance(i, int) else 0]
        return self.read(self._published(vector, values), i, paired=isinstance(i, int) and i % 2 == 0)

    def _combine(self, how: Callable[[Node, Node], Node], a: str, b: str) -> str:
        first, second = graph.leaf(Op.CARRIED, 0), graph.leaf(Op.CARRIED, 1)
        return self.compute([how(first, second)], {first: a, second: b})[0]

    def _reduce(self, node: Node, terms: list[str]) -> str:
        """Neighbours first, then neighbouring pairs, and so on."""
        (nothing, how), size, count = REDUCTIONS[node.op], node.args[0].size, len(terms)

        def in_pairs(parts: list[str]) -> str:
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=False)
                parts = [self._combine(how, a, b) for a, b in pairs] + parts[len(parts) // 2 * 2 :]
            return parts[0]

        if size < count * self.lanes:
            own = (self.let(f"icmp slt i32 {self.index(self._lane, count, k)}, {size}") for k in range(count))
            terms = [
                self.select(real, term, self.constant(nothing)) for real, term in zip(own, terms, strict=True)
            ]
        total = in_pairs(terms)
        for bit in range(min(self.lanes, WARP).bit_length() - 1):
            total = self._combine(how, total, self.swapped(total, 1 << bit))
        if (warps := self.lanes // WARP) > 1:
            area = self._publish([total], [self.count("udiv", self._lane, WARP)], warps)
            total = in_pairs([self.read(area, i, paired=i % 2 == 0) for i in range(warps)])
        return total

    def _stack(self, scalars: list[str]) -> list[str]:
        if self.lanes == 1:
            return scalars
        own, result = self.coordinates(len(scalars)), []
        for k, coordinate in enumerate(own):
            value = scalars[-1]
            for i in range(k, len(scalars) - 1, len(own)):
                value = self.select(self.let(f"icmp eq i32 {coordinate}, {i}"), scalars[i], value)
            result.append(value)
        return result

    def _prefix(self, vector: Node, values: Shares) -> list[str]:
        if self.lanes == 1:
            terms = self._get(vector, values)
            return list(itertools.accumulate(terms, lambda a, b: self._combine(operator.add, a, b)))
        area, own = self._published(vector, values), self.coordinates(vector.size)
        total, *sums = carried = [[self.constant(-0.0)] for _ in range(len(own) + 1)]
        with self.loop(0, vector.size, carried=carried) as j:
            total.append(self._combine(operator.add, total[1], self.read(area, j)))
            for running, c in zip(sums, own, strict=True):
                running.append(self.select(self.let(f"icmp eq i32 {j}, {c}"), total[2], running[1]))
        return [running[1] for running in sums]

    def _product(self, node: Node, values: Shares) -> list[str]:
        """A long row is summed in four chains, since each addition must wait for the one before it."""
        (matrix, vector), (across, down), own = node.args, strides(node), self.coordinates(node.size)
        chains = 4 if vector.size > 12 else 1
        looped = vector.size // chains * chains if len(own) * vector.size > WRITTEN_OUT else 0
        sums = [[self.constant(-0.0)] * len(own) for _ in range(chains)]

        def column(j: int | str) -> list[str]:
            start = self.at(self.numbers, self.index(j, across, matrix.data))
            return [self.read(start, self.count("mul", c, down)) for c in own]

        def added(totals: list[str], entries: list[str], j: int | str) -> list[str]:
            x = self._coordinate(vector, j, values)
            return [
                self.intrinsic("fma", [entry, x, total]) for entry, total in zip(entries, totals, strict=True)
            ]

        if looped:
            self._published(vector, values)
            carried = [[[total] for total in chain] for chain in sums]
            with self.loop(0, looped, chains, list(itertools.chain(*carried))) as first:
                for i, chain in enumerate(carried):
                    j = self.count("add", first, i)
                    sums[i] = [running[1] for running in chain]
                    for running, total in zip(chain, added(sums[i], column(j), j), strict=True):
                        running.append(total)
        rest = range(looped, vector.size)
        columns = self._fixed(
            (matrix, node.size, across), len(own) * len(rest), lambda: list(map(column, rest))
        )
        for k, entries in zip(rest, columns, strict=True):
            sums[k % chains] = added(sums[k % chains], entries, k)
        while len(sums) > 1:
            sums = [
                [self._combine(operator.add, *pair) for pair in zip(a, b, strict=True)]
                for a, b in zip(sums[::2], sums[1::2], strict=True)
            ]
        return sums[0]

    def _means(self, row: Node, need: Node | None, means: list[Node], values: Shares) -> None:
        """One loop over a minibatch or all rows. Several rows in a turn hide each other's waits."""
        terms, count = [mean.args[0] for mean in means], row.args[0].size if row.args else row.data
        self._evaluate([node for node in before_loop(terms, ROW) if node.op != Op.NUMBER], values)
        each = instructions(graph.order(terms, known={**values, row: None}), self.lanes)
        at_once = max(1, min(count, 16 if row.args else 4, ROWS_AT_ONCE // each))
        looped = count // at_once * at_once if count >= 2 * at_once else 0

        def added(totals: list[str], i: int | str) -> list[str]:
            number = self._coordinate(row.args[0], i, values) if row.args else str(i)
            found = itertools.chain(*self._evaluate(terms, {**values, row: [number]}))
            return [self._combine(operator.add, *pair) for pair in zip(totals, found, strict=True)]

        sums = [self.constant(-0.0)] * sum(share(term.size, self.lanes) for term in terms)
        if row.args and (looped or need):
            self._published(row.args[0], values)
        with self.seldom(self.any(self._evaluate([need], values)[0][0]), sums) if need else nullcontext():
            if looped:
                carried = [[total] for total in sums]
                with self.loop(0, looped, at_once, carried) as first:
                    sums[:] = totals = [running[1] for running in carried]
                    for i in range(at_once):
                        totals = added(totals, self.count("add", first, i))
                    for running, total in zip(carried, totals, strict=True):
                        running.append(total)
            for i in range(looped, count):
                sums[:] = added(sums, i)
        scaled = (self._combine(operator.mul, total, self.constant(1 / count)) for total in sums)
        values |= {mean: list(itertools.islice(scaled, share(mean.size, self.lanes))) for mean in means}
