"""The loss near the minimum that a run is heading for."""

from dataclasses import dataclass

import numpy as np

from ratecheck.expr.ops import Array
from ratecheck.model.problem.loss import Loss

MOST_DIMENSIONS = 64


@dataclass(frozen=True)
class Minimum:
    """A stationary point where the loss is like a quadratic, except along a valley of minima."""

    point: Array
    hessian: Array
    curvature: float  # the least that is not 0
    flat: int  # the directions along a valley


def regular_minimum(loss: Loss, near: Array) -> Minimum | None:
    """The one that Newton's method finds from this point; None at a kink, a saddle or a flat bottom."""
    if len(near) > MOST_DIMENSIONS or loss.opaque:
        return None
    with np.errstate(all="ignore"):
        if not loss.has_values:
            return _regular_root(loss, near)
        point = newton(loss, near)
        if point is None:
            return None
        (values, vectors), coarse = np.linalg.eigh(_hessian(loss, point, 1e-6)), _hessian(loss, point, 1e-5)
        flat = abs(values) < 1e-8 * values[-1]
        if values[-1] <= 0 or values[~flat][0] <= 0 or not np.isfinite(coarse).all():
            return None
        if not np.allclose(np.linalg.eigvalsh(coarse)[~flat], values[~flat], rtol=1e-2, atol=0):
            return None
        if flat.any():
            # Along a valley there are other minima; from a flat bottom, Newton's method comes back.
            aside = 0.1 * vectors[:, flat].sum(1)
            other = newton(loss, point + aside)
            if other is None or np.linalg.norm(other - point) < 0.5 * np.linalg.norm(aside):
                return None
    return Minimum(point, _hessian(loss, point, 1e-6), float(values[~flat][0]), int(flat.sum()))


def _regular_root(field: Loss, near: Array) -> Minimum | None:
    """Of a field, whose Jacobian then stands for the Hessian."""
    from scipy.optimize import root

    point = root(lambda x: field.gradients(x)[0], near, jac=lambda x: _jacobian(field, x, 1e-6), tol=1e-15).x
    fine, coarse = (_jacobian(field, point, spacing) for spacing in (1e-6, 1e-5))
    if not (np.isfinite(fine).all() and np.isfinite(coarse).all()):
        return None
    sizes = np.linalg.svd(fine, compute_uv=False)
    is_root = abs(field.gradients(point)).max() <= 1e-13 * sizes[0] * (1 + abs(point).max())
    regular = sizes[-1] > 1e-8 * sizes[0] and np.allclose(fine, coarse, rtol=0, atol=1e-2 * sizes[-1])
    return Minimum(point, fine, float(sizes[-1]), 0) if is_root and regular else None


def _jacobian(loss: Loss, point: Array, spacing: float) -> Array:
    offsets = spacing * np.diag(1 + abs(point))
    return (loss.gradients(point + offsets) - loss.gradients(point - offsets)).T / (2 * offsets.diagonal())


def _hessian(loss: Loss, point: Array, spacing: float) -> Array:
    matrix = _jacobian(loss, point, spacing)
    return (matrix + matrix.T) / 2


def newton(loss: Loss, point: Array) -> Array | None:
    """Damped by the gradient's size, so that it crosses a valley without sliding along it."""
    for _ in range(60):
        matrix, gradient = _hessian(loss, point, 1e-6), loss.gradients(point)[0]
        if not (np.isfinite(matrix).all() and np.isfinite(gradient).all()):
            return None
        values, vectors = np.linalg.eigh(matrix)
        move = vectors @ (
            vectors.T
            @ gradient
            / (abs(values) + np.linalg.norm(gradient) + 1e-10 * abs(values).max() + 1e-300)
        )
        point = point - move
        if np.linalg.norm(gradient) <= 1e-14 * abs(values).max() * (1 + np.linalg.norm(point)):
            return point
    return None
