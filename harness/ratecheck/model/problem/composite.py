"""The minimiser of a smooth convex loss with a regulariser, or on a domain that holds it back."""

import numpy as np

from ratecheck.expr import calculus, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.ops import SWITCHES, Array, Op
from ratecheck.model.problem.domain import Domain
from ratecheck.model.problem.loss import Loss
from ratecheck.model.problem.minimizer import MOST_DENSE, hessian

ROUNDS, MOST_WORK = 4000, 1 << 17  # dimensions times data rows, where each round passes over them


def solve_composite(loss: Loss, domain: Domain, start: Array) -> tuple[Array, bool] | None:
    """With whether it is the only one. It is certain once a proximal gradient step leaves it in place."""
    if loss.opaque or loss.x.size > MOST_DENSE:
        return None
    if (matrix := hessian(loss)) is None:
        smooth = not graph.operations([loss.value(loss.x)], graph.PATH) & (SWITCHES | {Op.ABS})
        if not (
            smooth and loss.x.size * loss.rows < MOST_WORK and calculus.convex(loss.value(loss.x), loss.x)
        ):
            return None
    elif np.linalg.eigvalsh(matrix)[0] < -1e-13 * abs(matrix).max():
        return None
    other = start + (1 + abs(start)) * np.random.default_rng(0).normal(size=len(start))
    with np.errstate(all="ignore"):
        ends = _accelerated(loss, domain, domain.nearest(np.array([start, other])), matrix)
    if ends is None:
        return None
    rounded = np.round(ends[0], 12) + 0.0  # minimisers of typed formulas are mostly round
    point = np.where(abs(rounded - ends[0]) < 1e-14 * abs(ends).max(), rounded, ends[0])
    return point, bool(np.allclose(ends[0], ends[1], rtol=0, atol=1e-8 * (1 + abs(ends).max())))


def _accelerated(loss: Loss, domain: Domain, x: Array, matrix: Array | None) -> Array | None:
    """Beck and Teboulle's method, with O'Donoghue and Candès's restarts, from each of these points."""
    at_zero, step = loss.gradients(0 * x[0]), graph.var("the step")
    prox = domain.prox(loss.x, step)

    def gradients(points: Array) -> Array:
        return loss.gradients(points) if matrix is None else points @ matrix + at_zero

    ahead, age, length = x, np.zeros((len(x), 1)), 1e3
    for _ in range(ROUNDS):
        slope = gradients(ahead)
        new = evaluate([prox], {loss.x: ahead - length * slope, step: length})[0]
        move, size = new - ahead, np.linalg.norm(new - ahead, axis=1)
        if size.max() <= 4e-16 * (abs(new).max() + length * abs(slope).max()) * np.sqrt(x.shape[1]):
            return new
        if not np.all(
            length * np.linalg.norm(gradients(new) - slope, axis=1) <= size + 1e-15 * abs(new).max()
        ):
            length /= 2
            continue
        age = np.where((move * (new - x)).sum(1, keepdims=True) < 0, 0, age + 1)
        ahead, x = new + age / (age + 3) * (new - x), new
    return None
