"""LLVM code that works on a tile of paths, whose values lie in the cache as rows of lanes."""

import math
import operator
from collections import ChainMap
from collections.abc import Collection, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from ratecheck.engines.codegen.printer import Values
from ratecheck.engines.codegen.rows import before_loop, means_in_turn
from ratecheck.engines.codegen.scalars import larger, strides
from ratecheck.engines.cpu import llvm_matrices
from ratecheck.engines.cpu.llvm_code import LlvmFunction
from ratecheck.engines.cpu.passes import REDUCTIONS, Pass, Store, same_in_all_lanes, split
from ratecheck.expr import graph
from ratecheck.expr.graph import PATH, ROW, Node
from ratecheck.expr.ops import Op

# What a loop over coordinates carries: its first value, and how it takes in the next coordinate.
CARRIED = {Op.SUM: (0.0, operator.add), Op.PREFIX: (0.0, operator.add), Op.TOP: (-math.inf, larger)}


LONG = 1500  # operations; longer code is printed so as to compile quickly


@dataclass(frozen=True)
class Rows:
    """Where a value lies: a row of the tile's lanes for each coordinate, from this offset on."""

    pointer: str
    offset: object = 0
    dtype: str = "f64"


@dataclass(frozen=True)
class _Spot:
    """A place in the code: the lanes and the coordinate that it is at, and what has been printed there."""

    values: Values
    lane: str
    coordinate: object = 0


@dataclass(frozen=True)
class Code:
    text: str
    name: str
    lanes: int  # paths in a tile
    scratch: int  # the doubles that it needs for its own use
    buffer: int  # and for random numbers


class TileFunction(LlvmFunction):
    """A function of these pointers, of `%scratch` for its own use, and of these integers.

    Its caller says where the leaves are: in `rows`, or if they are the same in all lanes, in `shared`.
    """

    def __init__(
        self, name: str, pointers: str, integers: str, register: int, lanes: int, wide: bool = False
    ) -> None:
        """If `wide`, all values take four registers, so that `shared` can hold vectors."""
        super().__init__(name, f"{pointers} scratch", integers, 4 * register)
        self.register, self.lanes, self._wide = register, lanes, wide
        self.rows: dict[Node, Rows] = {}
        self.shared = Values()
        self.schedule = ""  # this step's row of the table
        self._scratch_rows = self._held = 0
        self._pairs: dict[tuple[str, int], list[str]] = {}  # of data, fetched in this pass

    def code(self, buffer: int = 0) -> Code:
        return Code(self.module(), self.name, self.lanes, self._scratch_rows * self.lanes, buffer)

    def hold(self, nodes: Iterable[Node]) -> None:
        """Work these out now, for every later sweep."""
        wanted = [node for node in nodes if node.varies & PATH and node.args and node.dtype != "bool"]
        stores = [(self._new_place(node), node) for node in wanted if node not in self.rows]
        self.sweep(stores)
        self.rows |= {node: self.rows[place] for place, node in stores}

    def hold_means(self, roots: Sequence[Node]) -> None:
        """Work out the means over data rows that the roots need."""
        for row, need, means in means_in_turn(roots):
            terms, count = [mean.args[0] for mean in means], row.args[0].size if row.args else row.data
            self.hold(before_loop(terms, ROW))
            sums = [self._new_place(mean) for mean in means]
            self.sweep([(total, graph.spread(graph.ZERO, total.size)) for total in sums])
            with self.loop(0, self._if_any(need, count) if need else count) as i:
                if row.args:
                    self.rows[row] = Rows(self._address(self.rows[row.args[0]], "0", i))
                else:
                    self.shared[row] = i
                self.sweep([(total, total + term) for total, term in zip(sums, terms, strict=True)])
            self.sweep([(total, total / count) for total in sums])
            self.rows |= {mean: self.rows[total] for mean, total in zip(means, sums, strict=True)}

    def _if_any(self, condition: Node, count: int) -> str:
        """The count, or 0 if the condition holds in no lane."""
        self.sweep([(place := self._new_place(graph.ONE), graph.where(condition, 1, 0))])
        self.width, holding = self.lanes, self._address(self.rows[place], "0", 0)
        lanes = self.let(f"fcmp one {self.vector('f64')} {self.read(holding, 0)}, zeroinitializer")
        return self.let(f"select i1 {self.any(lanes)}, i64 {count}, i64 0")

    def sweep(self, stores: Sequence[Store]) -> None:
        """Make the stores in all lanes."""
        before = dict(self.rows)
        passes, rows = split(stores, before)
        self._scratch_rows = max(self._scratch_rows, self._held + rows)
        is_long = not self._wide and sum(len(one.work) for one in passes) > LONG
        for one in passes:
            keeps = {node: self._scratch(self._held + row, node.dtype) for node, row in one.keeps.items()}
            self._pairs.clear()
            registers = 4 if self._wide else 1 if is_long and one.size == 1 else one.registers
            self.width = min(self.lanes, self.register * registers)
            if one.size:
                with self.apart() if is_long else nullcontext():
                    self._pass(one, keeps)
            else:
                self._matrix_pass(*next(iter(keeps.items())))
            self.rows |= keeps
        self.rows = before

    def _scratch(self, row: int, dtype: str) -> Rows:
        return Rows("%scratch", row * self.lanes * (2 if dtype in ("f32", "i32") else 1), dtype)

    def _new_place(self, like: Node) -> Node:
        place = graph.leaf(Op.HELD, self._held, like.size, like.dtype)
        self.rows[place], self._held = self._scratch(self._held, like.dtype), self._held + like.size
        return place

    def _address(self, rows: Rows, lane: str, coordinate: object) -> str:
        row = self.at(rows.pointer, self.let(f"mul i64 {coordinate}, {self.lanes}"), rows.dtype)
        return self.at(self.at(row, lane, rows.dtype), rows.offset, rows.dtype)

    def _put(self, value: str, rows: Rows, spot: _Spot) -> None:
        self.write(value, self._address(rows, spot.lane, spot.coordinate), 0, rows.dtype)

    def _pass(self, one: Pass, keeps: dict[Node, Rows]) -> None:
        needed = graph.order([*keeps, *(value for _, value in one.stores)], self.rows)
        read = {arg: None for node in needed for arg in node.args}
        values, shared = dict(self.shared), same_in_all_lanes(needed)
        for node in (node for node in needed if node in shared and node.args and node.op != Op.CELL):
            self._value(node, _Spot(values, ""))
        with self.loop(0, self.lanes, self.width) as lane:
            spot = _Spot(values, lane)
            for node in (node for node in one.work if node.op == Op.INDEX):
                values[node] = self._value(node.args[0], _Spot(dict(self.shared), lane, node.data))
            if one.size == 1:
                self._body(one, keeps, read, spot)
            else:
                self._over_coordinates(one, keeps, read, spot)

    def _over_coordinates(
        self, one: Pass, keeps: dict[Node, Rows], read: Collection[Node], spot: _Spot
    ) -> None:
        for node in (node for node in read if node.size == 1):
            self._value(node, spot)
        carried = {n: [self.constant(CARRIED[n.op][0], "f64")] for n in one.work if n.op in CARRIED}
        with self.loop(0, one.size, carried=list(carried.values())) as j:
            inner = _Spot(dict(spot.values), spot.lane, j)
            for i, (node, names) in enumerate(carried.items()):
                inner.values[so_far := graph.leaf(Op.CARRIED, i)] = names[1]
                inner.values[node] = self._value(CARRIED[node.op][1](so_far, node.args[0]), inner)
                names.append(inner.values[node])
            self._body(one, {n: rows for n, rows in keeps.items() if n.op not in REDUCTIONS}, read, inner)
        for node in (node for node in carried if node.op in REDUCTIONS):
            self._put(carried[node][1], keeps[node], spot)

    def _body(self, one: Pass, keeps: dict[Node, Rows], read: Collection[Node], spot: _Spot) -> None:
        for node, rows in keeps.items():
            if node.op == Op.STACK:
                for i, arg in enumerate(node.args):
                    self._put(self._value(arg, spot), rows, _Spot({}, spot.lane, i))
            else:
                self._put(self._value(node, spot), rows, spot)
        for place, node in one.stores:
            value = self._value(node, spot)
            if place in read:  # a later store may need what lay there
                self._value(place, spot)
            self._put(value, self.rows[place], spot)

    def _value(self, root: Node, spot: _Spot) -> str:
        known: ChainMap[Node, Any] = ChainMap(spot.values, self.rows)

        def coordinate(node: Node) -> object:
            return spot.coordinate if node.size > 1 else 0

        def get(node: Node) -> str:
            if node not in spot.values:
                rows = self.rows[node]
                value = self.read(self._address(rows, spot.lane, coordinate(node)), 0, rows.dtype)
                spot.values[node] = value if rows.dtype == node.dtype else self.widen(value)
            return spot.values[node]

        for node in graph.order([root], known):
            if node.op in (Op.NUMBER, Op.COLUMN):
                pointer = self.at("%numbers" if node.op == Op.NUMBER else self.schedule, node.data)
                spot.values[node] = self.broadcast(pointer, coordinate(node))
            elif node.op == Op.CELL:
                spot.values[node] = self._cell(node, get(node.args[0]), coordinate(node))
            else:
                spot.values[node] = self.instruction(node, [get(arg) for arg in node.args])
        return get(root)

    def _cell(self, node: Node, row: str, coordinate: object) -> str:
        place, width = node.data
        if not node.varies & PATH:
            return self.broadcast(
                self.at(self.at("%numbers", place), coordinate), self.let(f"mul i64 {row}, {width}")
            )
        if (row, place // 2) not in self._pairs:
            offsets = llvm_matrices.offsets(self, row, width)
            self._pairs[row, place // 2] = llvm_matrices.two_columns(
                self, offsets, self.at("%numbers", place - place % 2)
            )
        return self._pairs[row, place // 2][place % 2]

    def _matrix_pass(self, node: Node, result: Rows) -> None:
        if node.op == Op.MATVEC:
            matrix, vector = node.args
            helper = llvm_matrices.product(self.width, self.lanes, node.size, vector.size, *strides(node))
            self.helpers[helper.name] = helper
            given, entries = (self._address(rows, "0", 0) for rows in (self.rows[vector], result))
            numbers = self.at("%numbers", matrix.data)
            self.lines.append(f"call void @{helper.name}(ptr {numbers}, ptr {given}, ptr {entries})")
            return
        place, width = node.data
        with self.loop(0, self.lanes, self.width) as lane:
            offsets = llvm_matrices.offsets(
                self, self._value(node.args[0], _Spot(dict(self.shared), lane)), width
            )

            def fetch(j: object) -> None:
                pair = llvm_matrices.two_columns(self, offsets, self.at(self.at("%numbers", place), j))
                for i, value in enumerate(pair):
                    self._put(value, result, _Spot({}, lane, self.let(f"add i64 {j}, {i}")))

            with self.loop(0, node.size - 1, 2) as j:
                fetch(j)
            if node.size % 2:
                fetch(node.size - 2)
