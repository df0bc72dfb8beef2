"""How many threads share a path, and about how long a step then takes.

With few paths, a thread for each coordinate makes a step short. With many, small teams repeat less work.
"""

import functools
from collections.abc import Iterable

from ratecheck.engines.codegen.elementary import expand, fma
from ratecheck.engines.codegen.fusing import fused
from ratecheck.engines.codegen.scalars import batches_written_out
from ratecheck.engines.gpu.device import Card, GpuError
from ratecheck.engines.gpu.thread_code import WARP
from ratecheck.engines.lowering import Kernel, rows_of
from ratecheck.expr import graph
from ratecheck.expr.graph import PATH, Node
from ratecheck.expr.ops import Op

MOST_LANES, MOST_SHARE = 256, 16  # threads for a path, and one vector's coordinates in a thread
MOST_STATE, MOST_CODE = 36, 1200  # numbers and instructions for a thread, where a larger team has fewer
COSTS = {Op.CONST: 0, Op.NUMBER: 0, Op.STATE: 0, Op.SPREAD: 0, Op.NEG: 0, Op.ABS: 0, Op.BITCAST: 0}
COSTS |= {Op.DIV: 14, Op.SQRT: 14, Op.LOOKUP: 4, Op.DRAWS: 3, Op.RARELY: 3, Op.MIN: 2, Op.MAX: 2}
EXCHANGE = 6  # instructions' worth of time for a number to pass between threads
BLOCK = 50  # and for a block of random numbers
WAIT, ISSUE = 5, 2  # cycles for an instruction where a warp is alone, and where others fill its waits
STEP = 60  # cycles that any step waits for its noise and its loop


TYPICAL = Card("", 256, 1.5e9, 2)


def share(size: int, lanes: int) -> int:
    """The coordinates of a vector that each thread has. In a team it is a power of two."""
    return size if lanes == 1 else 1 << (-(-size // lanes) - 1).bit_length()


@functools.lru_cache(maxsize=512)
def prepared(kernel: Kernel) -> tuple[list[Node], list[Node]]:
    """The update and the outputs, in the operations that a thread has."""
    update, outputs = (
        fused(expand(batches_written_out(roots, 4)), lambda op, c, a, b: fma(a if op == Op.ADD else -a, b, c))
        for roots in (kernel.update, kernel.outputs)
    )
    return update, outputs


def instructions(nodes: Iterable[Node], lanes: int) -> int:
    """About how many a thread needs for these."""
    return 1 + sum(_cost(node, lanes) for node in nodes)


def _cost(node: Node, lanes: int) -> int:
    own, shared = share(node.size, lanes), lanes > 1
    match node.op:
        case Op.SUM | Op.TOP:
            return share(node.args[0].size, lanes) + EXCHANGE * (lanes.bit_length() - 1 + 3 * (lanes > WARP))
        case Op.MATVEC:
            entries = own * node.args[1].size
            return entries * (1 if entries <= 64 else 3) + shared * (EXCHANGE + node.args[1].size // 2)
        case Op.PREFIX:
            return node.size * (2 + 2 * own if shared else 1)
        case Op.INDEX | Op.STACK:
            return shared * 2 * node.size
    return own * COSTS.get(node.op, 1) if node.op != Op.MEAN_ROWS else 0


@functools.lru_cache(maxsize=512)
def teams(kernel: Kernel) -> dict[int, int]:
    """The sizes for many paths and for few, each with a thread's instructions in a step."""
    nodes, rows = graph.order([*kernel.state, *kernel.update, *kernel.outputs]), rows_of(prepared(kernel)[0])
    longest = max(node.size for node in nodes if node.args or node.varies & PATH)
    if longest > MOST_LANES * MOST_SHARE:
        raise GpuError(f"it takes vectors of up to {MOST_LANES * MOST_SHARE:,} coordinates")
    sizes = [1 << k for k in range(MOST_LANES.bit_length()) if share(longest, 1 << k) <= MOST_SHARE]
    code = {lanes: instructions(rows, lanes) for lanes in sizes}
    least = max(MOST_CODE, 1.5 * min(code.values()))
    fitting = [
        lanes
        for lanes in sizes
        if code[lanes] <= least and sum(share(node.size, lanes) for node in kernel.state) <= MOST_STATE
    ]
    work = {
        lanes: 1 + sum(count * _cost(node, lanes) for node, count in rows.items())
        for lanes in fitting or [min(sizes, key=code.__getitem__)]
    }
    many = min(work, key=lambda lanes: lanes * work[lanes])
    few = min(work, key=lambda lanes: _cycles(kernel, lanes, work[lanes], 1024, TYPICAL))
    return {lanes: work[lanes] for lanes in (many, few)}


def _cycles(kernel: Kernel, lanes: int, work: int, paths: int, card: Card) -> float:
    issue = max(ISSUE, card.slowness)
    noise = BLOCK * ISSUE * sum(stream.stride / stream.per_block for stream in kernel.streams)
    alone = STEP + work * max(WAIT, issue)
    return max(alone, (lanes * work * issue + noise) * paths / WARP / card.schedulers) + lanes


def best_team(kernel: Kernel, paths: int, card: Card) -> tuple[int, float]:
    """Its size, and the seconds for a step of this many paths."""
    cycles = {lanes: _cycles(kernel, lanes, work, paths, card) for lanes, work in teams(kernel).items()}
    lanes = min(cycles, key=cycles.__getitem__)
    return lanes, cycles[lanes] / card.hertz
