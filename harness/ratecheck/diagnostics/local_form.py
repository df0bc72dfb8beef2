"""As paths close in on a minimum, only the loss's form right at it counts."""

import numpy as np

from ratecheck.diagnostics.conditions import Evidence, Reading, condition, not_at_issue
from ratecheck.expr.ops import Array

# The closest relative distance that is probed: by whether the gradient is exactly 0 at the solution.
CLOSEST = {True: 1e-9, False: 2e-5}
MOST_DEPARTURE = 1.25
SAMPLES = 128


@condition("the loss has its local form")
def loss_has_its_local_form(evidence: Evidence) -> Reading:
    """Over the paths' distance from the solution, the gradient is the same power of it as much closer in.

    This sees a quartic that turns into a quadratic, a smoothed kink, a flat core, and a loss that is not yet
    like its Hessian.
    """
    system, solution = evidence.trial.system, evidence.solution
    if not evidence.states or system.growing:
        return not_at_issue(
            "the loss is a quadratic" if evidence.trial.linear else "each run has a loss of its own"
        )
    if solution is None or system.loss.opaque or not system.loss.stated:
        return not_at_issue("no minimum is known that the paths close in on")
    if evidence.across is not None:
        return not_at_issue("the paths spread along a valley of minima")
    if not evidence.basin.any():
        return not_at_issue("the paths go to many minima")
    _, middle, last = (state["x"][evidence.basin][:SAMPLES] - solution for state in evidence.states.values())
    distances = np.linalg.norm(middle, axis=1)
    near = (distances > 0) & (distances <= 10 * np.quantile(distances, 0.6))
    size = float(np.quantile(distances, 0.75))
    closes_in = np.quantile(np.linalg.norm(last, axis=1), 0.75) < 0.95 * size or system.steps_vanish
    deep = CLOSEST[not system.loss.gradients(solution).any()] * (1 + abs(solution).max()) / (size or 1)
    if not near.any() or not closes_in or deep > 0.5:
        return not_at_issue("the paths keep their distance, or are as close as can be told")
    for depth in (deep, np.sqrt(deep)):  # a flat minimum's gradient can be lost to rounding
        rise = _rises(evidence, solution, middle[near], np.array([1, 2 * depth, depth]))
        if rise[2] > 1e-13 * abs(solution).max():
            break
    degree = np.log2(rise[1] / rise[2])
    departure = float(np.exp(abs(np.log(rise[0] / rise[2] * depth ** (np.round(4 * degree) / 4)))))
    if departure <= MOST_DEPARTURE or not rise.any():
        return Reading(
            True,
            "the loss keeps its shape between the paths and the minimiser",
            departure,
            MOST_DEPARTURE,
        )
    says = f"at the paths' distance, {size:.2g}, the gradient is not yet the power of it that it is closer in"
    return Reading(False, says, departure, MOST_DEPARTURE)


def _rises(evidence: Evidence, solution: Array, offsets: Array, scales: Array) -> Array:
    """The gradient's typical size at these multiples of the offsets."""
    loss = evidence.trial.system.loss
    offsets = offsets[: max(8, (1 << 22) // max(1, loss.rows * len(solution)))]
    sizes = [np.linalg.norm(loss.gradients(solution + scale * offsets), axis=1) for scale in scales]
    return np.sqrt(sizes).mean(1) ** 2
