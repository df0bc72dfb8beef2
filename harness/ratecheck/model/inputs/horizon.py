"""Experiments that name their horizon T. Each T is then a run of its own."""

import functools
import inspect
from typing import Any

from ratecheck.expr import graph
from ratecheck.expr.formula import reading
from ratecheck.expr.graph import STEP, N, Node
from ratecheck.expr.ops import Op
from ratecheck.expr.sequences import Sequence, sequence_of
from ratecheck.model.inputs.experiment import Experiment
from ratecheck.model.inputs.keys import text_of
from ratecheck.model.method.averaging import kind_of


def takes_horizon(step: Any) -> bool:
    """Whether a Python step is a function of (n, T)."""
    try:
        parameters = inspect.signature(step).parameters.values()
    except (TypeError, ValueError):
        return False
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters) == 2


def names_horizon(experiment: Experiment) -> bool:
    with reading("iterate", experiment.iterate):
        suffix = kind_of(text_of(experiment.iterate)) == "suffix"
    return suffix or experiment.alone().mentions("T") or takes_horizon(experiment.step)


def across_horizons(root: Node, horizon: Node | None, share: float = 1) -> Sequence:
    """A formula in n and T as one in T alone, with n at this share of the run."""
    if horizon is None or horizon not in graph.order([root]):
        return sequence_of(root)
    if Op.CUMSUM in graph.operations([root], STEP):  # such a sum is over n, with T held fixed

        @functools.cache
        def value(last: int) -> float:
            return float(Sequence(graph.substitute(root, {horizon: graph.const(last)}))(max(1, share * last)))

        return sequence_of(graph.shaped(Op.CALL, [N], 1, value))
    n = N if share == 1 else graph.apply(Op.MAX, share * N, 1)
    return sequence_of(graph.substitute(root, {N: n, horizon: N}))


def without_stairs(root: Node) -> Node:
    """The formula's trend, with each floor(u) taken as u."""
    return graph.rewrite(
        [root], lambda node, args: args[0] if node.op == Op.FLOOR else graph.rebuild(node, args)
    )[0]
