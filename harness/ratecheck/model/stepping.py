"""A few steps of a system on NumPy arrays, for studies that need more than a kernel records."""

import functools
from collections.abc import Mapping

import numpy as np

from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.method.draws import any_draws
from ratecheck.model.system import System

State = Mapping[str, Array]  # each variable as an array (path, size)
Draws = dict[Node, Array]  # one step's raw random numbers, likewise
COIN_TRIES = 4096  # where a rule draws, what a variable forgets is a mean over so many steps
LONGEST_MEMORY = 1e12  # steps; a variable that keeps more of itself is taken to keep all


def raw_draws(system: System, paths: int, random: np.random.Generator) -> Draws:
    return any_draws(system.drawn, paths, random)


def constant_draws(system: System, value: float) -> Draws:
    return {leaf: np.full(leaf.size, value) for leaf in system.drawn}


def extreme_draws(system: System, paths: int) -> Draws:
    """Some with a chance of 1e-9. Rows are as likely as ever."""
    draws = raw_draws(system, paths, np.random.default_rng(0))
    return draws | {
        leaf: np.sign(u) * (6 if leaf.data.source == "normal" else np.where(abs(u) < 0.5, 1e-9, 1 - 1e-9))
        for leaf, u in draws.items()
        if leaf not in system.row_draws
    }


def inputs_of(system: System, state: State, draws: Draws) -> dict[Node, Array]:
    return {system.state[name]: value for name, value in state.items()} | draws


def stepped(system: System, state: State, n: float, draws: Draws) -> dict[str, Array]:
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
    tries = COIN_TRIES if set(system.drawn) - {*system.noise.raw, *system.row_draws} else 1
    ones = {name: np.ones((2 * tries, variable.size)) for name, variable in system.state.items()}
    drawn = {
        leaf: np.tile(u, (2, 1)) for leaf, u in raw_draws(system, tries, np.random.default_rng(0)).items()
    }
    draws, found = drawn if tries > 1 else constant_draws(system, 0.5), {}
    for name in names:
        nudged, lost = ones | {name: ones[name] + np.repeat([[0], [1e-2]], tries, axis=0)}, []
        for n in (reach,) if system.horizon else (reach / 16, reach):
            before, after = np.split(
                evaluate_at([system.update[name]], inputs_of(system, nudged, draws), n)[0], 2
            )
            lost.append(
                1 - float(np.max(abs(after - before).mean(0) if tries > 1 else after - before)) / 1e-2
            )
        steady = lost[-1] > 1 / LONGEST_MEMORY and lost[-1] > 0.9 * lost[0]
        found[name] = 1 / lost[-1] if steady else np.inf
    return found


def longest_memory(system: System) -> float:
    """Of the variables that forget at a steady pace."""
    return max([1.0, *(steps for steps in memories(system).values() if steps < np.inf)])
