"""The one lowering: a system and what to watch become a kernel, which every engine prints."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ratecheck.engines.codegen.philox import Stream
from ratecheck.expr import graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.graph import PATH, ROW, STEP, Node
from ratecheck.expr.ops import SERIES, Array, Op, having
from ratecheck.expr.sequences import Sequence, sequence_of
from ratecheck.model.method.draws import drawn_in, streams_of
from ratecheck.model.system import System

COSTLY = having(lambda function: function.cost == SERIES) | {Op.DRAWS}


@dataclass(frozen=True)
class Tally:
    """A running value that each step updates from the state before it, such as a sum or a maximum.

    The value recorded at a checkpoint n covers the steps from the checkpoint before it up to n - 1.
    """

    empty: float
    update: Callable[[Node], Node]


@dataclass(frozen=True)
class Kernel:
    """The shape of a simulation, without its numbers. Instances of a family share one.

    Its leaves are `state`, `number` and `draws` (each with its place in its array), and `column`,
    a value of the schedule's table.
    """

    state: tuple[Node, ...]
    update: tuple[Node, ...]
    outputs: tuple[Node, ...]  # recorded at each checkpoint
    restarts: tuple[tuple[int, float], ...]  # the slots that each checkpoint resets, and to what
    columns: int
    streams: tuple[Stream, ...]

    @property
    def slots(self) -> int:
        return sum(node.size for node in self.state)

    def drawn(self, stream: Stream) -> list[Node]:
        return [leaf for leaf in drawn_in(self.update) if leaf.data.stream == stream.number]

    @functools.cached_property
    def opaque(self) -> bool:
        return any(node.op == Op.OPAQUE for node in graph.order(self.update + self.outputs))

    @functools.cached_property
    def widest(self) -> int:
        """The most numbers that one path has in a single value."""
        return max(
            node.size * rows for node, rows in _rows(self.update + self.outputs).items() if node.varies & PATH
        )

    @functools.cached_property
    def operations(self) -> int:
        """About how many calls one step takes on whole tensors."""
        return sum(bool(node.args) + 30 * (node.op == Op.OPAQUE) for node in graph.order(self.update)) + 1

    @functools.cached_property
    def length(self) -> int:
        """About how many instructions the kernel has as straight-line code."""
        return _work(self.update, loops=False) + _work(self.outputs, loops=False)

    @functools.cached_property
    def cost(self) -> int:
        """About how many arithmetic operations one path-step takes."""
        return _work(self.update)

    @functools.cached_property
    def record_cost(self) -> int:
        """The same for one checkpoint, where a metric may pass over all the data."""
        return _work(self.outputs)


def _rows(roots: Iterable[Node], loops: bool = True) -> dict[Node, int]:
    """For how many data rows each node is computed. A loop over all rows counts as one, unless `loops`."""
    rows: dict[Node, int] = {}
    for node in graph.order(roots):
        rows[node] = max((rows[arg] for arg in node.args), default=1) if node.varies & ROW else 1
        if node.op == Op.SAMPLED_ROW or (node.op == Op.EVERY_ROW and loops):
            rows[node] = node.args[0].size if node.args else node.data
    return rows


def _work(roots: tuple[Node, ...], loops: bool = True) -> int:
    work = 1
    for node, rows in _rows(roots, loops).items():
        general_power = node.op == Op.POW and (node.args[1].literal or 0.1) % 0.5
        weight = (
            SERIES if node.op in COSTLY or general_power else node.op not in (Op.CONST, Op.NUMBER, Op.INDEX)
        )
        work += rows * weight * (node.args[0].size if node.op in (Op.MATVEC, Op.SUM, Op.TOP) else node.size)
    return work


@dataclass(frozen=True)
class Program:
    """A kernel with the numbers of one experiment."""

    system: System
    metric: Node  # the first that is watched
    kernel: Kernel
    numbers: Array
    schedule: tuple[Sequence, ...]
    first: Array  # the state at n = 1; a typical one, if it is drawn
    slots: Mapping[str, slice]
    outputs: tuple[str, ...]

    def variables(self, state: Array) -> dict[str, Array]:
        """From slots by paths to the system's variables, each an array (path, size)."""
        return {name: state[self.slots[name]].T for name in self.system.state}

    def flat(self, variables: Mapping[str, Array]) -> Array:
        """The reverse. Other slots get their first values."""
        state = np.repeat(self.first[:, None], len(variables["x"]), axis=1)
        for name, values in variables.items():
            state[self.slots[name]] = values.T
        return state

    def table(self, start: int, stop: int) -> Array:
        """The columns for n = start..stop."""
        n = np.arange(start, stop + 1.0)
        table = np.empty((len(n), len(self.schedule)))
        for i, column in enumerate(self.schedule):
            table[:, i] = column(n)
        if not np.all((table >= 0) & (table < np.inf)):
            self.system.check_schedules(n[:-1])
        return table


def lower(
    system: System, watch: Mapping[str, Node | Tally], sums: Mapping[str, Node] | None = None
) -> Program:
    """Whatever is the same on all paths leaves the kernel, to be worked out once by NumPy.

    Each of `sums` is added up over all steps, in slots of its name.
    """
    state, update, first = dict(system.state), dict(system.update), dict(system.first)
    for name, term in (sums or {}).items():
        state[name] = graph.var(name, term.size)
        update[name], first[name] = state[name] + term, np.zeros(term.size)
    tallies = {f"tally of {name}": item for name, item in watch.items() if isinstance(item, Tally)}
    for name, tally in tallies.items():
        state[name] = graph.var(name)
        update[name], first[name] = tally.update(state[name]), np.array([tally.empty])
    outputs = [item if isinstance(item, Node) else state[f"tally of {name}"] for name, item in watch.items()]

    offsets = np.cumsum([0, *(node.size for node in state.values())]).tolist()
    slots = {name: slice(offsets[i], offsets[i + 1]) for i, name in enumerate(state)}
    leaves = {node: graph.leaf(Op.STATE, slots[name].start, node.size) for name, node in state.items()}
    roots = [*(update[name] for name in state), *outputs]
    fixed: list[Node] = []
    scheduled: list[Node] = []
    offset = 0
    for node in graph.shared_by_paths(roots):
        if node.varies:
            leaves[node] = graph.leaf(Op.COLUMN, len(scheduled), varies=STEP)
            scheduled.append(node)
        else:
            leaves[node] = graph.leaf(Op.NUMBER, offset, node.size, varies=0)
            fixed.append(node)
            offset += node.size

    def replace(node: Node, args: list[Node]) -> Node:
        return leaves.get(node) or (node if graph.is_shared(node) else graph.rebuild(node, args))

    lowered = graph.rewrite(roots, replace)
    kernel = Kernel(
        state=tuple(leaves[node] for node in state.values()),
        update=tuple(lowered[: len(state)]),
        outputs=tuple(lowered[len(state) :]),
        restarts=tuple((slots[name].start, tally.empty) for name, tally in tallies.items()),
        columns=len(scheduled),
        streams=tuple(itertools.starmap(Stream, streams_of(roots))),
    )
    return Program(
        system,
        outputs[0],
        kernel,
        numbers=np.concatenate(
            [*(value[0] for value in evaluate(fixed, {})), [0.0]]
        ),  # data are read in pairs
        schedule=tuple(map(sequence_of, scheduled)),
        first=np.concatenate([first[name] for name in state]),
        slots=slots,
        outputs=tuple(watch),
    )
