"""What the noise law alone says about almost sure convergence, by the Borel–Cantelli lemmas.

A run cannot tell rare jumps that never stop from ones that stop very late. The law is known, so this is
worked out, and no verdict may contradict it.
"""

import enum

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.system import AVERAGE, System


class Jumps(enum.Enum):
    FADE = enum.auto()
    LINGER = enum.auto()  # they fade, but too slowly for a run to show
    PERSIST = enum.auto()


def _vanishes_with_x(system: System, state: dict[str, np.ndarray]) -> bool:
    """Whether the noise has faded on the way, as it can where its scale depends on x."""
    if not system.noise.largest.varies & graph.PATH:
        return False
    sizes = evaluate_at(
        [system.noise.largest], {system.query: np.array([system.start, state["x"]])}, 2.0**14
    )[0]
    return bool(abs(sizes[1]).max() < 0.1 * abs(sizes[0]).max())


def large_jumps(system: System, state: dict[str, np.ndarray], metric: graph.Node) -> Jumps:
    """How the jump that the largest of n draws gives the iterate, from this state, changes with n.

    A metric that grows with n at a fixed point is read at the minimiser plus that jump.
    """
    if not system.noise.raw:
        return Jumps.FADE  # rows give bounded noise, whose effect a run shows
    moved = AVERAGE if AVERAGE in state else "x"
    with_draw, without = (system.step_with(noise)[moved] for noise in (system.noise.largest, graph.ZERO))
    jump = graph.norm_sq(with_draw - without)
    if metric.varies & graph.STEP and system.target is not None and system.depends_only_on_iterate(metric):
        landing = graph.param("minimizer", system.target) + (with_draw - without)
        jump = abs(graph.substitute(metric, {system.iterate: landing}))
    n = np.array(
        [2.0**14, 2.0**20] if system.schedule and system.schedule.reach < 2**30 else [2.0**20, 2.0**30]
    )
    inputs = {system.state[name]: value for name, value in state.items()}
    early, late = evaluate_at([jump], inputs, n)[0][:, 0]
    if not (early > 0 and late > 0) or _vanishes_with_x(system, state):
        return Jumps.FADE
    slope = np.log(late / early) / (2 * np.log(n[1] / n[0]))
    return Jumps.PERSIST if slope > -1e-4 else Jumps.LINGER if slope > -0.1 else Jumps.FADE
