"""Cutting one step's arithmetic into passes: short loops over a tile's paths and a vector's coordinates.

Loops keep the code small in any dimension. And a processor overlaps only the few dozen instructions in its
view, so it runs a long chain, such as a logarithm and then an exponential, faster in two loops than in one.
"""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from ratecheck.expr import graph
from ratecheck.expr.graph import PATH, Node
from ratecheck.expr.ops import Op

LONGEST_CHAIN, MOST_OPERATIONS = 56, 100  # of one pass; the first is in cycles
# Other arithmetic takes 4, and work on bits 1. A division also queues, as one unit does them all.
CYCLES = {Op.DIV: 30, Op.SQRT: 18, Op.CELL: 12, Op.COPY: 0, Op.INDEX: 0}
REDUCTIONS = (Op.SUM, Op.TOP)
CHEAP = (Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.ABS)  # on what is in memory anyway, these cost less than a store

Store = tuple[Node, Node]  # a place, which is a leaf, and its new value


@dataclass
class Pass:
    size: int  # its coordinates; 0 if it is one matrix product, or fetches one data row
    work: dict[Node, int] = field(default_factory=dict)  # each with the cycle at which it is done
    keeps: dict[Node, int] = field(default_factory=dict)  # for later passes, from this row of scratch on
    stores: list[Store] = field(default_factory=list)

    @property
    def registers(self) -> int:
        """For each value. Four hide a chain's waits; where there is much else to do, two spill less."""
        waits = 2 * len(self.work) <= max(self.work.values(), default=0)
        return 4 if self.size > 1 or (self.size == 1 and waits) else 2


def same_in_all_lanes(nodes: Iterable[Node]) -> set[Node]:
    """Those of these ordered nodes that are one number for the whole tile."""
    shared: set[Node] = set()
    for node in nodes:
        if node.size == 1 and not node.varies & PATH and shared.issuperset(node.args):
            shared.add(node)
    return shared


def split(stores: Sequence[Store], known: Container[Node]) -> tuple[list[Pass], int]:
    """Passes that make all the stores as if at once, and the rows of scratch that they need."""
    plan = _Plan(known, [value for _, value in stores])
    stores = [(place, v if plan.is_work(v) else graph.apply(Op.COPY, v)) for place, v in stores]
    for node in graph.order([value for _, value in stores], known):
        if plan.is_work(node):
            plan.add(node)
    for place, value in stores:
        plan.store(place, value)
    return plan.passes, plan.allot()


class _Plan:
    def __init__(self, known: Container[Node], roots: Sequence[Node]) -> None:
        self.passes: list[Pass] = []
        self._known, self._shared = known, same_in_all_lanes(graph.order(roots, known))
        self._home: dict[Node, int] = {}
        self._last_use: dict[Node, int] = defaultdict(int)
        self._newest: dict[int, int] = {}  # the last pass of each size

    def _is_given(self, node: Node) -> bool:
        whole_row = node.op == Op.CELL and not node.varies & PATH
        return not node.args or whole_row or node in self._shared or node in self._known

    def is_work(self, node: Node) -> bool:
        """Conditions, changes of type and cheap first steps are not: each pass that needs one repeats it."""
        free = node.dtype == "bool" or node.op in (Op.BITCAST, Op.SPREAD)
        free |= node.op == Op.CAST and node.dtype in ("word", "i64")
        free |= node.op in CHEAP and all(map(self._is_given, node.args))
        return not free and not self._is_given(node)

    def _inputs(self, node: Node) -> set[Node]:
        """What it reads, also through what is repeated."""
        seen, pending = set[Node](), list(node.args)
        while pending:
            if (arg := pending.pop()) not in seen:
                seen.add(arg)
                pending += () if self._is_given(arg) or self.is_work(arg) else arg.args
        return seen

    def _ready(self, node: Node) -> int:
        """The first pass that can use it."""
        return self._home[node] + (node.op in (*REDUCTIONS, Op.STACK) or not _loop_size(node))

    def _open(self, size: int) -> int:
        self.passes.append(Pass(size))
        self._newest[size] = len(self.passes) - 1
        return self._newest[size]

    def add(self, node: Node) -> None:
        """It joins its latest input's pass if there is room, or else the last of its size, or a new one."""
        inputs, size = self._inputs(node), _loop_size(node)
        sources = [source for source in inputs if source in self._home]
        earliest = max(map(self._ready, sources), default=0)
        cycles = CYCLES.get(node.op, 4 if node.dtype[0] == "f" or node.op == Op.MUL else 1)
        for i in [earliest] * bool(sources) + [self._newest.get(size, -1)]:
            if size and earliest <= i < len(self.passes) and self.passes[i].size == size:
                work = self.passes[i].work
                starts = [work[source] - 4 * _fuses(source, node) for source in sources if source in work]
                done = max(starts, default=0) + cycles
                if done <= LONGEST_CHAIN and len(work) < MOST_OPERATIONS * (2 if starts else 1):
                    break
        else:
            i, done = self._open(size), cycles
        self._home[node], self.passes[i].work[node] = i, done
        for source in inputs:
            self._last_use[source] = max(self._last_use[source], i)

    def store(self, place: Node, value: Node) -> None:
        """No place is written before its last use."""
        later = range(max(self._ready(value), self._last_use[place]), len(self.passes))
        i = next((i for i in later if self.passes[i].size == place.size), -1)
        i = self._open(place.size) if i < 0 else i
        self.passes[i].stores.append((place, value))
        self._last_use[value] = max(self._last_use[value], i)

    def allot(self) -> int:
        """Give rows to each value that outlives its pass. They are used again, to stay in the cache."""
        taken: dict[int, list[tuple[int, int]]] = defaultdict(list)  # for each size: (last use, first row)
        rows = 0
        for i, one in enumerate(self.passes):
            for node in (node for node in one.work if self._last_use[node] > i):
                heap = taken[node.size]
                if heap and heap[0][0] < i:
                    one.keeps[node] = heapq.heappop(heap)[1]
                else:
                    one.keeps[node], rows = rows, rows + node.size
                heapq.heappush(heap, (self._last_use[node], one.keeps[node]))
        return rows


def _loop_size(node: Node) -> int:
    if node.op == Op.MATVEC or (node.op == Op.CELL and node.size > 1):
        return 0
    return 1 if node.op == Op.STACK else node.args[0].size if node.op in REDUCTIONS else node.size


def _fuses(first: Node, second: Node) -> bool:
    return first.op == Op.MUL and second.op in (Op.ADD, Op.SUB)
