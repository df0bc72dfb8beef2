"""Checking a stated minimiser, and finding one where that is certain."""

import itertools

import numpy as np

from ratecheck.errors import InputError
from ratecheck.expr import calculus, graph
from ratecheck.expr.evaluate import evaluate
from ratecheck.expr.ops import Array
from ratecheck.model.problem.domain import Domain
from ratecheck.model.problem.local_minimum import newton, regular_minimum
from ratecheck.model.problem.loss import Loss

HUGE = 2.0**100  # at this distance an affine function's constant term is lost to rounding
MOST_DENSE = 1024  # dimensions, for solving with the whole Hessian


def around(center: Array, radii: Array, count: int) -> Array:
    """Points (radii, count, dimension) at these distances from the center, the same on every call."""
    directions = np.random.default_rng(0).normal(size=(len(radii), count, len(center)))
    directions[:, 1::2] = -directions[:, : count - 1 : 2]
    return center + radii[:, None, None] * directions / np.linalg.norm(directions, axis=-1, keepdims=True)


def hessian(loss: Loss) -> Array | None:
    """The Hessian, where the loss is a quadratic; or the transposed Jacobian of an affine field."""
    if calculus.degree(loss.gradient(loss.x), [loss.x]) > 1:
        return None
    basis = HUGE * np.eye(loss.x.size)
    return (loss.gradients(basis) - loss.gradients(-basis)) / (2 * HUGE)


def refuse_lower(loss: Loss, domain: Domain, minimizer: Array, points: Array) -> None:
    """Refuse the minimiser if one of the points has a lower loss, beyond rounding."""
    total = loss.value(loss.x) + domain.penalty(loss.x)
    (least,), values = (evaluate([total], {loss.x: at})[0][:, 0] for at in (minimizer, points))
    lower = np.flatnonzero(np.isfinite(values) & (values < least - 1e-11 * (1 + abs(least))))
    if len(lower):
        best = lower[np.argmin(values[lower])]
        point = ", ".join(f"{value:.10g}" for value in points[best][:6]) + (
            ", ..." if len(minimizer) > 6 else ""
        )
        raise InputError(
            f"minimizer is not a minimiser: the loss is {least:.10g} there, and {least - values[best]:.3g} "
            f"lower at [{point}]; correct it, or give more digits"
        )


def verify(loss: Loss, domain: Domain, minimizer: Array) -> None:
    if not domain.holds(minimizer):
        raise InputError("minimizer lies outside the domain")
    if not np.isfinite(loss.values(minimizer)).all():
        raise InputError("the loss is undefined at minimizer")
    radii = 10.0 ** np.arange(-7, 2.1, 0.5)
    downhill = minimizer - radii[:, None] * np.nan_to_num(loss.gradients(minimizer))
    probes = np.concatenate([around(minimizer, radii, 8).reshape(-1, len(minimizer)), downhill])
    if domain.penalizes:
        step = graph.var("the step")
        shrunk = evaluate([domain.prox(loss.x, step)], {loss.x: downhill, step: radii})[0]
        probes = np.concatenate([probes, shrunk])
    refuse_lower(loss, domain, minimizer, domain.nearest(probes))


def solve(loss: Loss, domain: Domain, start: Array) -> tuple[Array, bool] | None:
    """A global minimiser, and whether it is the only one; None where that is not certain.

    It is certain for a convex quadratic, where the formula shows a lower bound that is attained, and at a
    regular minimum of a formula that is plainly convex.
    """
    if loss.x.size <= MOST_DENSE and (matrix := hessian(loss)) is not None:
        point = start
        for _ in range(3):  # refinement lands on a minimiser that floats can hold exactly
            point = point - np.linalg.lstsq(matrix, loss.gradients(point)[0])[0]
        point = _roundest(loss, point)
        curvatures = np.linalg.eigvalsh(matrix)
        flat = 1e-13 * abs(curvatures).max()
        stationary = abs(loss.gradients(point)).max() <= 1e3 * flat * (1 + abs(point).max())
        if curvatures[0] >= -flat and stationary and domain.holds(point):
            return point, bool(curvatures[0] > flat)
    ways = (_of_convex, _at_lower_bound) if loss.rows else (_at_lower_bound, _of_convex)
    return next(filter(None, (way(loss, domain, start) for way in (_of_separable_quadratic, *ways))), None)


def solve_field(field: Loss, domain: Domain, start: Array) -> tuple[Array, bool] | None:
    """The one root of an affine field."""
    matrix = hessian(field) if field.x.size <= MOST_DENSE and not domain.penalizes else None
    if matrix is None or np.linalg.cond(matrix) > 1e12:
        return None
    for _ in range(3):
        start = start - np.linalg.solve(matrix.T, field.gradients(start)[0])
    return (start, True) if domain.holds(start) else None


def _of_separable_quadratic(loss: Loss, domain: Domain, start: Array) -> tuple[Array, bool] | None:
    """The minimiser of a quadratic whose Hessian is diagonal and positive, in any dimension."""
    if calculus.degree(loss.gradient(loss.x), [loss.x]) > 1:
        return None
    probes = np.random.default_rng(0).uniform(1, 2, (2, loss.x.size)) * HUGE
    first, second = loss.gradients(probes) / probes
    if not (np.all(first > 0) and np.allclose(first, second, rtol=1e-12, atol=0)):
        return None
    for _ in range(3):
        start = start - loss.gradients(start)[0] / first
    point = _roundest(loss, domain.nearest(start)[0] if domain.box else start)
    return (point, True) if domain.holds(point) else None


def _of_convex(loss: Loss, domain: Domain, start: Array) -> tuple[Array, bool] | None:
    value = loss.value(loss.x)
    if loss.opaque or len(graph.order([value])) > 500 or not calculus.convex(value, loss.x):
        return None
    found = regular_minimum(loss, descend(loss, start))
    if not found or found.flat or found.curvature < 1e-9 or not domain.holds(found.point):
        return None
    return _roundest(loss, found.point), True


def _at_lower_bound(loss: Loss, domain: Domain, start: Array) -> tuple[Array, bool] | None:
    bound = calculus.lower_bound(loss.value(loss.x))
    if not np.isfinite(bound):
        return None
    others = around(start, np.array([1.0, 3.0, 10.0]), 4)[: 3 * (loss.rows < 100)]
    starts = domain.nearest(np.vstack([start, *others]))
    for method in (newton, descend)[loss.x.size > 8 or loss.rows > 100 or loss.opaque :]:  # the quicker first
        with np.errstate(all="ignore"):
            ends = [_roundest(loss, end) for point in starts if (end := method(loss, point)) is not None]
        attained = (end for end in ends if loss.values(end)[0] <= bound + 1e-15 * abs(bound) + 1e-28)
        found = [end for end in attained if domain.holds(end) and abs(end).max() < 1e6]
        if len(found) == len(starts):
            break
    if not found or loss.values(around(found[0], np.ones(1), 8)[0]).min() <= bound + 1e-20:
        return None  # the bound is not attained, or only approached far away
    return found[0], len(starts) > 1 and all(
        np.allclose(a, b, atol=1e-6) for a, b in itertools.pairwise(found)
    )


def descend(loss: Loss, point: Array) -> Array:
    from scipy.optimize import minimize

    options = {"ftol": 0, "gtol": 0, "maxfun": 200}
    with np.errstate(all="ignore"):
        return minimize(
            lambda x: (loss.values(x)[0], np.array(loss.gradients(x)[0])),
            point,
            jac=True,
            method="L-BFGS-B",
            options=options,
        ).x


def _roundest(loss: Loss, point: Array) -> Array:
    """The point with the fewest digits that is as good: minimisers of typed formulas are mostly round."""
    candidates = np.array([np.round(point, digits) + 0.0 for digits in range(13)])
    slope = abs(loss.gradients(point)).max()
    good = (loss.values(candidates) <= loss.values(point)) & (abs(loss.gradients(candidates)).max(1) <= slope)
    return candidates[np.argmax(good)] if good.any() else point
