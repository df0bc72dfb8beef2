"""A few steps of a system on NumPy arrays, for studies that need more than a kernel records."""

import functools
from collections.abc import Mapping

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array, Op
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.system import System

State = Mapping[str, Array]  # each variable as an array (path, size)
LONGEST_MEMORY = 1e12  # steps; a variable that keeps more of itself is taken to keep all


def raw_draws(system: System, paths: int, random: np.random.Generator) -> Array:
    """One step's raw random numbers: (path, number)."""
    shape = (paths, system.noise.count)
    return random.normal(size=shape) if system.noise.source == "normal" else random.uniform(-1, 1, shape)


@functools.lru_cache(maxsize=16)
def _drawn(system: System) -> list[Node]:
    return [
        node for node in graph.order([*system.update.values(), system.noise.added]) if node.op == Op.DRAWS
    ]


def inputs_of(system: System, state: State, draws: Array) -> dict[Node, Array]:
    drawn = {leaf: draws[:, leaf.data : leaf.data + leaf.size] for leaf in _drawn(system)}
    return {system.state[name]: value for name, value in state.items()} | drawn


def stepped(system: System, state: State, n: float, draws: Array) -> dict[str, Array]:
    """The state after step n."""
    values = evaluate_at([system.update[name] for name in state], inputs_of(system, state, draws), n)
    return dict(zip(state, values, strict=True))


@functools.lru_cache(maxsize=16)
def memories(system: System) -> dict[str, float]:
    """For each variable of the method that is no point, the steps that it takes to forget a change.

    That is infinite for one that keeps it for ever, as a sum or a running maximum does, and for one whose
    memory grows with n, as a running mean's does.
    """
    names = [name for name in system.own if name not in system.points]
    reach = min([2.0**30, system.horizon or np.inf, *(column.reach for column in system.columns)])
    ones = {name: np.ones((2, variable.size)) for name, variable in system.state.items()}
    draws, found = np.full((2, system.noise.count), 0.5), {}
    for name in names:
        nudged, lost = ones | {name: ones[name] + [[0], [1e-2]]}, []
        for n in (reach,) if system.horizon else (reach / 16, reach):
            before, after = evaluate_at([system.update[name]], inputs_of(system, nudged, draws), n)[0]
            lost.append(1 - float(np.max(after - before)) / 1e-2)
        steady = lost[-1] > 1 / LONGEST_MEMORY and lost[-1] > 0.9 * lost[0]
        found[name] = 1 / lost[-1] if steady else np.inf
    return found


def longest_memory(system: System) -> float:
    """Of the variables that forget at a steady pace."""
    return max([1.0, *(steps for steps in memories(system).values() if steps < np.inf)])
