"""What the statements of Dai's slides share: the source, its assumption, and ways to make instances.

Where the slides count from x_0, claims count from n = 1, so n = t + 1.
"""

from typing import Any

import numpy as np

from ratecheck import Case, Experiment, assumptions, families

SOURCE = 'Dai, "Momentum: Last Iterate Convergence and Variance Reduction" (slides, 2023)'
A_1_1 = assumptions.numbered(
    "Assumption 1.1", assumptions.bounded_domain, assumptions.bounded_noise, assumptions.convex_loss
)
AVERAGING = assumptions.method("iterate_averaging", projected=True)
WEIGHTS = assumptions.steps_like("1/(n + 1)", of="c")
ROOT_STEPS = assumptions.steps_like("1/sqrt(n)")
UNIT = {"D": 1, "G": 1, "R": 1}
TELESCOPING = "follows by telescoping squared distances, as in the slides' own proofs"


def a_1_1(D: float, G: float) -> tuple[assumptions.Assumption, ...]:
    """The constants of Assumption 1.1. As printed, D is a radius."""
    return assumptions.numbered("Assumption 1.1", assumptions.radius(D), assumptions.bounded_gradients(G))


def averaging(step: str, c: str = "1/(n + 1)") -> dict[str, Any]:
    return {"method": f"iterate_averaging({c})", "step": step}


def on(problem: families.Problem, claim: str, D: float, **keys: Any) -> Case:
    """With the problem's own G and R = |start - minimiser|."""
    G, R = problem.gradient_bound, np.linalg.norm(problem.start - problem.minimizer)
    return Case(
        claim, problem.experiment({"D": D, "G": G, "R": R, **keys.pop("let", {})}, **keys), a_1_1(D, G)
    )


def hard(name: str, claim: str, at: Any = 100, **keys: Any) -> Case:
    """On box, cbox or ramp, which have T dimensions, no noise, and G = 1 on a domain of radius 1."""
    let = {**UNIT, **keys.pop("let", {})}
    return Case(claim, Experiment(loss=name, at=at, let=let, **keys), a_1_1(D=1, G=1))


def last_iterate_bound(steps: np.ndarray, R: float) -> float:
    """The sharper bound that comparing suffix means gives for x_T, from the steps α_1..α_T and with G = 1."""
    W, Q = (np.cumsum(terms[::-1])[::-1] for terms in (steps, steps**2))
    return float((R**2 + Q[0]) / (2 * W[0]) + np.sum(steps[:-1] * Q[:-1] / (W[:-1] * W[1:])) / 2)
