"""Where rounding takes over from a metric."""

import functools
from collections.abc import Mapping

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array, Op
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.system import System

PROBES = 16


@functools.lru_cache(maxsize=64)
def _shaken(metric: Node) -> Node:
    """The metric with a relative error of `shake` in one side of each sum, which cancellation enlarges."""

    def shake(node: Node, args: list[Node]) -> Node:
        if node.op in (Op.ADD, Op.SUB) and node.varies & graph.PATH:
            args = [args[0] * (1 + graph.var("shake")), args[1]]
        return graph.rebuild(node, args)

    return graph.rewrite([metric], shake)[0]


def rounding_floor(system: System, metric: Node, state: Mapping[str, Array], n: float) -> float:
    """Values of the metric under this, near these states (path, size), may be rounding errors.

    It is the change that errors of a few hundred ulp in sums make, with larger ones in the state, which
    stalls once a step's move is under an ulp.
    """
    random = np.random.default_rng(0)
    inputs = {system.state[name]: np.resize(value, (PROBES, value.shape[1])) for name, value in state.items()}
    shaken = {name: value * (1 + 1e-11 * random.normal(size=value.shape)) for name, value in inputs.items()}
    before = evaluate_at([metric], inputs, n)[0]
    after = evaluate_at(
        [_shaken(metric)], {**shaken, graph.var("shake"): 1e-13 * random.normal(size=PROBES)}, n
    )[0]
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(abs(after - before), posinf=0).max()) + 1e-280
