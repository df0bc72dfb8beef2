"""Ways in which a method settles beside the minimiser. Noise can hide the offset for longer than any run."""

import numpy as np

from ratecheck.expr import graph
from ratecheck.expr.graph import Node
from ratecheck.expr.ops import Array
from ratecheck.expr.sequences import evaluate_at
from ratecheck.model.system import System

BATCHES = 1 << 14


def bias(system: System, point: Array, state: dict[str, Array], n: int) -> str | None:
    """Why the iterate does not tend to this minimiser, given one path's state at n."""
    if system.schedule and _pulled(system, point):
        return "the rule pulls the iterate off the minimiser, as weight decay does"
    if system.noise.batch and _skewed_rows(system, point, state, n):
        return "the rule's moves at the minimiser do not average to 0 over the rows, as under clipping"
    if (
        system.iterate is not system.x
        and system.noise.source
        and not system.steps_vanish
        and _lopsided(system, point)
    ):
        return "under steps that do not shrink, the average settles beside the minimiser of a lopsided loss"
    return None


def _at(system: System, point: Array, others: dict[str, Array]) -> dict[Node, Array]:
    return {
        system.state[name]: value for name, value in (others | dict.fromkeys(system.points, point)).items()
    }


def _without_gradient(system: System) -> Node:
    return system.step_with(-system.loss.gradient(system.query))[1]["x"]


def _pulled(system: System, point: Array) -> bool:
    """At rest and with no gradient, the rule moves all the same, in proportion to the step."""
    assert system.schedule
    still, n = {name: np.zeros(v.size) for name, v in system.state.items()}, np.array([2.0**10, 2.0**16])
    moved = evaluate_at([_without_gradient(system)], _at(system, point, still), n)[0]
    pull = np.linalg.norm(moved - point, axis=1)
    early, late = pull / np.maximum(system.schedule(n), 1e-300)
    return bool(pull.min() > 1e-14 * np.linalg.norm(point) and late > 0.9 * early)


def _skewed_rows(system: System, point: Array, state: dict[str, Array], n: int) -> bool:
    rows, size = system.loss.rows, system.noise.batch
    if system.loss.opaque or system.domain.bounded or size * system.x.size > 1024:
        return False
    every = size == 1 and rows <= BATCHES
    drawn = np.arange(rows) if every else np.random.default_rng(0).integers(rows, size=(BATCHES, size))
    batch = graph.var("a batch", size)
    move = system.step_with(graph.ZERO, batch)[1]["x"] - _without_gradient(system)
    moves = evaluate_at([move], _at(system, point, state) | {batch: drawn}, n)[0]
    # A rule that sums squared gradients is skewed by about 1/n, which fades.
    allowed = 10 / n + (0 if every else 5 / np.sqrt(BATCHES))
    return bool(np.any(abs(moves.mean(0)) > allowed * moves.std(0) + 1e-14 * abs(point)))


def _lopsided(system: System, point: Array) -> bool:
    offsets = 0.1 * np.random.default_rng(0).normal(size=(4, len(point)))
    ahead, behind = system.loss.gradients(point + offsets), system.loss.gradients(point - offsets)
    return bool(abs(ahead + behind).max() > 1e-6 * abs(ahead - behind).max())
