"""What the noise law alone says about almost sure convergence, by the Borel–Cantelli lemmas.

A run cannot tell rare jumps that never stop from ones that stop very late. The law is known, so this is
worked out, and no verdict may contradict it.
"""

import enum

import numpy as np

from harness.model import graph
from harness.model.arrays import evaluate
from harness.model.graph import N
from harness.model.sequences import Sequence
from harness.model.system import System


class Kicks(enum.Enum):
    FADE = enum.auto()
    LINGER = enum.auto()  # they fade, but too slowly for a run to show
    PERSIST = enum.auto()


def kicks(system: System, state: dict[str, np.ndarray]) -> Kicks:
    """How the jump that the largest of n draws gives x, from this state, changes with n."""
    if not system.noise.source or system.noise.batch:
        return Kicks.FADE  # rows give bounded noise, whose effect a run shows
    jump = graph.norm_sq(system.step_with(system.noise.largest)[1]["x"] - system.step_with(graph.ZERO)[1]["x"])
    scheduled = [node for node in graph.order([jump]) if node.op in ("cumsum", "call") ]
    n = np.array([2.0**14, 2.0**20] if scheduled else [2.0**20, 2.0**34])
    inputs = {system.state[name]: value for name, value in state.items()}
    inputs |= {N: n, **{node: Sequence(node)(n) for node in scheduled}}
    early, late = evaluate([jump], inputs)[0][:, 0]
    if system.noise.variance.varies & graph.PATH or not early > 0 or not late > 0:
        return Kicks.FADE  # noise that scales with x can vanish with it
    slope = np.log(late / early) / (2 * np.log(n[1] / n[0]))
    return Kicks.PERSIST if slope > -1e-4 else Kicks.LINGER if slope > -0.1 else Kicks.FADE
