"""What the statements of Jin et al. share: the source, its assumptions, and ways to draw instances.

Their mSGD is v_n = α v_(n-1) + ε_n ∇g(θ_n, ξ_n), θ_(n+1) = θ_n - v_n. It moves as SGD with the step
ε/(1 - α) does, so instances choose that effective step.
"""

from typing import Any

from hypothesis import strategies as st

from ratecheck import Experiment, assumptions, families

SOURCE = (
    'Jin, He, Chen, Cheng and Gupta, "Revisit last-iterate convergence of mSGD under milder requirement '
    'on step size"'
)
A_3_1 = assumptions.numbered(
    "Assumption 3.1",
    assumptions.unbiased_noise,
    assumptions.nonnegative_loss,
    assumptions.bounded_stationary_set,
    assumptions.second_moment,
    assumptions.lipschitz_gradient,
)
A_3_2 = assumptions.numbered(
    "Assumption 3.2",
    assumptions.constant_momentum,
    assumptions.decreasing_step,
    assumptions.divergent_steps,
    assumptions.summable_powers,
)
A_3_3 = assumptions.numbered("Assumption 3.3", assumptions.gradient_growth)

DRIFT = "follows from a drift inequality for the loss plus a multiple of |v|², not written out here"
MSGD = assumptions.method("msgd", "sgd")
momentum = families.choice((0, 0.5, 0.8, 0.9, 0.95))


def quad(alpha: float, step: Any, noise: str, **keys: Any) -> Experiment:
    """g = θ²/2, from θ_1 = 1 unless told otherwise."""
    return Experiment(loss="x^2/2", minimizer=0, method=f"msgd({alpha})", step=step, noise=noise, **keys)


def decaying(problem: families.Problem, alpha: float, p: float, curvature: float) -> str:
    """Steps c/n^p under which this curvature relaxes by n = 512, capped at first to keep the start stable."""
    c, cap = 12 * 512 ** (p - 1) / curvature, 0.5 / problem.sampled_smoothness
    return f"min({(1 - alpha) * cap:.3g}, {(1 - alpha) * c:.3g}/n^{p})"


def small_step(draw: st.DrawFn, problem: families.Problem) -> tuple[float, float]:
    """A level φ, and an effective step under which the mean of |∇g|² settles below about φ/2."""
    variance = problem.variance(problem.minimizer)
    phi = float(f"{draw(families.choice((0.5, 0.25))) * variance:.2g}")
    return phi, min(0.5 / problem.sampled_smoothness, phi / (variance * problem.smoothness))
