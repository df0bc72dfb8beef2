"""Lemma 2 of the slides, after Guo et al.: a recursion for the error Δ_t = |m_(t+1) - ∇f(x_t)|² of momentum.

It is supported as printed.

The lemma is about one step given the past, so each instance freezes x_(t-1) and m_t, and the paths resample
the noise of that step.
"""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import SOURCE

REST = "2*(1 - beta)^2*variance + L^2*moved/(1 - beta)"


def frozen(
    problem: families.Problem, beta: float, alpha: float, x: np.ndarray, m: np.ndarray, first: str = "beta"
) -> Case:
    """The step after x_(t-1) = x and m_t = m."""
    x_t = x - alpha * m
    let = {
        "beta": beta,
        "L": problem.smoothness,
        "grad_t": problem.gradient(x_t),
        "Delta": sum((m - problem.gradient(x)) ** 2),
        "variance": problem.variance(x_t),
        "moved": sum((x_t - x) ** 2),
    }
    step = problem.experiment(let, method="shb(beta)", step=alpha, start=x_t, initial={"v": m}, from_=2, to=2)
    return Case(
        f"E[norm(v - grad_t)^2] <= {first}*Delta + {REST}", step, [assumptions.smooth(problem.smoothness)]
    )


@st.composite
def instances(draw: st.DrawFn, family: families.Family) -> Case:
    problem, beta = draw(family()), draw(families.choice((0, 0.5, 0.8, 0.9, 0.99)))
    alpha = draw(families.choice((1, 0.1, 0.01))) * (1 - beta) / problem.smoothness
    m = draw(families.choice((0, 1, -1, 10, -10))) * problem.gradient(problem.start)
    return frozen(problem, beta, alpha, problem.start, m)


square = families.Problem(
    family="quadratic", keys={"loss": "x^2/2", "noise": "none", "let": {}}, smoothness=1
)
WORST: dict[str, Any] = {"beta": 0.9, "alpha": 1 / 9, "x": np.array([0.0]), "m": np.array([-9.0])}

theorem = Theorem(
    id="variance-lemma",
    source=f"{SOURCE}, Lemma 2",
    statement="If ∇f is L-Lipschitz and g_t unbiased, SGD+M has "
    "E_t Δ_t ≤ β Δ_(t-1) + 2(1 - β)² E_t|g_t - ∇f(x_t)|² + L²|x_t - x_(t-1)|²/(1 - β).",
    method=assumptions.method("sgd_m"),
    assumes=[assumptions.unbiased_noise, assumptions.lipschitz_gradient, assumptions.constant_momentum],
    printed=ForAll("As printed.", [instances(family) for family in families.SMOOTH]),
    tight=Tight(
        "x²/2 with no noise, moving against its gradient: 81 against 82.9.", [frozen(square, **WORST)]
    ),
    false_variant=Counterexample(
        "β² in place of β in the first term.", [frozen(square, **WORST, first="beta^2")]
    ),
)
