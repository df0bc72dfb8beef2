"""What the statements of Dai's slides share: the source, its assumption, and two hard instances.

The slides count from x_0, and claims from n = 1, so n = t + 1.
"""

from typing import Any

from harness import Experiment, assumptions

SOURCE = 'Dai, "Momentum: Last Iterate Convergence and Variance Reduction" (slides, 2023)'
A_1_1 = assumptions.numbered("Assumption 1.1", assumptions.bounded_domain, assumptions.convex_loss)


def a_1_1(D: float, G: float) -> tuple[assumptions.Assumption, ...]:
    """The constants of Assumption 1.1. As printed, D is a radius."""
    return assumptions.numbered("Assumption 1.1", assumptions.radius(D), assumptions.bounded_gradients(G))


def box(d: int, centred: bool, **keys: Any) -> Experiment:
    """The largest coordinate on a box of radius 1, with no noise, so G = 1.

    Each step moves one coordinate, so in d iterates the gap does not change. With the origin at a corner the
    diameter is 1 too; with the origin at the centre it is 2.
    """
    r = d**-0.5
    top = r if centred else 0
    return Experiment(
        loss="max(x)", domain=f"box({-r}, {top})", start=[top] * d, minimizer=-r, noise="none", to=d, **keys
    )
