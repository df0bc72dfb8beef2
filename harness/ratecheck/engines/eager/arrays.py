"""A kernel's graph on whole arrays, with paths as a batch. Nothing is compiled."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ratecheck.engines.codegen.philox import Stream
from ratecheck.engines.codegen.rows import needed_when
from ratecheck.engines.cpu import launch as cpu
from ratecheck.engines.jobs import Outcome, Stretch
from ratecheck.expr import graph
from ratecheck.expr.evaluate import Arrays
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array, Op


class Library(Arrays):
    """NumPy, for kernels that run only once. The torch engine extends it."""

    numbers_at_once = 1 << 18

    def prepared(self, roots: Sequence[Node]) -> Sequence[Node]:
        return roots

    def operation(self, node: Node) -> Callable[..., Any]:
        if node.op != Op.GUARDED:
            return super().operation(node)
        work, nothing = (
            self.operation(node.data),
            self.array(np.zeros((node.size, 1, 1), bool if node.dtype == "bool" else float)),
        )
        return lambda needed, *args: work(*args) if needed.any() else nothing

    def to_numpy(self, values: Any) -> Array:
        return values

    def random(self, stream: Stream, stretch: Stretch, first: int, blocks: int) -> Any:
        return self.array(cpu.numbers(stream, stretch.seed, stretch.ids, first, blocks).astype(float))


def _guarded(roots: Sequence[Node]) -> Sequence[Node]:
    """With each costly node skipped where no path needs it."""
    needs = needed_when(roots)

    def guard(node: Node, args: list[Node]) -> Node:
        if node not in needs or not node.args:
            return graph.rebuild(node, args)
        return graph.guarded(node, needs[node], args)

    return graph.rewrite(roots, guard) if needs else roots


class Routine:
    """Some roots of a kernel as a list of calls on numbered values, each freed after its last use."""

    def __init__(self, roots: Sequence[Node], inputs: Sequence[Node], library: Library, numbers: Any) -> None:
        roots = _guarded(library.prepared(roots))
        nodes = [*inputs, *graph.order(roots, known=set(inputs))]
        place = {node: i for i, node in enumerate(nodes)}
        last_use = {arg: node for node in nodes for arg in node.args if arg not in roots}
        self._roots, self._calls = [place[root] for root in roots], []
        self._fixed: list[Any] = []
        for node in nodes[len(inputs) :]:
            if node.args:
                spent = [place[arg] for arg in set(node.args) if last_use.get(arg) is node]
                self._calls.append(
                    (place[node], library.operation(node), [place[arg] for arg in node.args], spent)
                )
                self._fixed.append(None)
            elif node.op == Op.NUMBER:
                self._fixed.append(numbers[node.data : node.data + node.size])
            else:
                self._fixed.append(library.operation(node)())

    def __call__(self, *inputs: Any) -> list[Any]:
        values = [*inputs, *self._fixed]
        for place, operation, args, spent in self._calls:
            values[place] = operation(*[values[arg] for arg in args])
            for arg in spent:
                values[arg] = None
        return [values[root] for root in self._roots]


def run(stretches: Sequence[Stretch]) -> list[Outcome]:
    with np.errstate(all="ignore"):
        return [advance(stretch, Library()) for stretch in stretches]


def advance(stretch: Stretch, library: Library) -> Outcome:
    kernel, stops, paths, xp = stretch.kernel, stretch.stops.tolist(), len(stretch.ids), library.library
    numbers, slots = library.array(stretch.numbers[:, None, None]), library.array(stretch.state[:, None])
    columns = [graph.leaf(Op.COLUMN, i, varies=graph.STEP) for i in range(kernel.columns)]
    drawn = [leaf for stream in kernel.streams for leaf in kernel.drawn(stream)]
    update = Routine(kernel.update, [*kernel.state, *columns, *drawn], library, numbers)
    outputs = Routine(kernel.outputs, [*kernel.state, *columns], library, numbers)
    table = [list(column) for column in library.array(stretch.table.T[:, :, None, None, None])]
    state = [slots[node.data : node.data + node.size] for node in kernel.state]
    draws, records = [_draws(stretch, stream, library) for stream in kernel.streams], []

    def gathered(values: Sequence[Any]) -> Any:
        return xp.concatenate([xp.broadcast_to(value, (len(value), 1, paths)) for value in values])[:, 0]

    for k in range(1, len(stops)):
        for row in range(stops[k - 1] - stops[0], stops[k] - stops[0]):
            state = update(*state, *[column[row] for column in table], *itertools.chain(*map(next, draws)))
        if k < len(stops) - 1:
            records.append(gathered(outputs(*state, *[column[stops[k] - stops[0]] for column in table])))
            for slot, empty in kernel.restarts:
                state[kernel.state.index(graph.leaf(Op.STATE, slot))] = xp.full_like(slots[:1], empty)
    stacked = library.to_numpy(xp.stack(records)) if records else np.empty((0, len(kernel.outputs), paths))
    return Outcome(library.to_numpy(gathered(state)), stacked)


def _draws(stretch: Stretch, stream: Stream, library: Library) -> Iterator[Any]:
    """Each step's random numbers, from the generator that the compiled engines use."""
    leaves, stop = stretch.kernel.drawn(stream), int(stretch.stops[-1])
    chunk = max(1, library.numbers_at_once // (stream.stride * max(len(stretch.ids), 128)))
    for start in range(int(stretch.stops[0]), stop, chunk):
        steps = min(chunk, stop - start)
        first, blocks, skip = stream.blocks(start, start + steps)
        numbers = library.random(stream, stretch, first, blocks)[skip : skip + steps * stream.stride]
        numbers = numbers.reshape(steps, stream.stride, 1, -1)
        yield from zip(
            *(numbers[:, leaf.data.index : leaf.data.index + leaf.size] for leaf in leaves), strict=True
        )
