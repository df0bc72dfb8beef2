"""The slides' last result, which they call informal: on average, momentum's error Δ_t becomes small.

It fails as printed, because β and 1 - β are swapped: the conditions ask for almost no momentum, under which
Δ_t is about the noise's whole variance. The correction's extra condition may be more than is needed.
"""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from ratecheck import Case, Counterexample, Experiment, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import SOURCE

# At n = t + 2, v is m_(t+1), and x + alpha*v is x_t.
DELTA, SLOPE = "norm(v - grad_at(x + alpha*v))^2", "norm(grad_at(x + alpha*v))^2"
MEAN = "E[mean(where(n > 1, {}, 0))*n/max(n - 1, 1)]".format
REST = "2*Delta0/(r*(n - 2)) + 4*r*sigma2"
FIRST, SECOND = f"{MEAN(f'{DELTA} - {SLOPE}')} <= {REST}", f"{MEAN(SLOPE)} <= 2*eps2 - ({REST})"
OUTER = f"{MEAN(DELTA)} <= 2*eps2"


def conditions(L: float, gap: float, sigma2: float, Delta0: float, eps2: float) -> dict[str, Any]:
    """The largest r and α that the statement allows, and the least T."""
    r = min(eps2 / (12 * sigma2), 1)
    alpha = min(r / (2 * L), 1 / (math.sqrt(2) * L))
    T = math.floor(max(6 * Delta0 / (r * eps2), 12 * gap / (alpha * eps2))) + 1
    let = {"r": r, "alpha": alpha, "sigma2": sigma2, "Delta0": Delta0, "eps2": eps2}
    return {"let": let, "step": "alpha", "at": T + 2}


@st.composite
def instances(draw: st.DrawFn, family: families.Family, claim: str) -> Case:
    """From m_0 = ∇f(x_0), under additive noise, and with an ε that makes T a few thousand."""
    problem = draw(family())
    L, gap, sigma2 = problem.smoothness, problem.gap(problem.start), problem.variance(problem.start)
    eps2 = np.sqrt(288 * L * sigma2 * gap / draw(families.choice((2000, 4000))))
    keys = conditions(L, gap, sigma2, min(eps2 / (12 * sigma2), 1) ** 2 * sigma2, eps2)
    initial = {"v": problem.gradient(problem.start)}
    return Case(
        claim, problem.experiment(method="sgd_m(1 - r)", initial=initial, **keys), [assumptions.smooth(L)]
    )


def square(claim: str, beta: str, C: float = 0) -> Case:
    """x²/2 from x_0 = m_0 = 1, with σ = 1 and ε = 0.3."""
    keys = conditions(1, 0.5, 1, (1 if beta == "r" else 0.0075**2) * (1 + C), 0.09)
    noise = f"gaussian(sqrt(1 + {C}*x^2))" if C else "gaussian(1)"
    return Case(
        claim, Experiment(loss="x^2/2", noise=noise, method=f"sgd_m({beta})", initial={"v": 1}, **keys)
    )


flat = Experiment(loss="0*x", method="sgd_m(1 - r)", step=0.01, let={"r": 0.0075}, to=2000)
ADDITIVE = (
    families.quadratic,
    families.one_well,
    families.many_wells,
    families.robust,
    families.flat_bottomed,
)

theorem = Theorem(
    id="variance-average",
    source=f"{SOURCE}, closing result",
    statement="If the noise's variance is at most σ²(1 + C|∇f|²), SGD+M with β ≤ ε²/(12σ²), "
    "α = min(β/2L, 1/√2L) and T large enough has "
    "mean E Δ_t ≤ 2 E Δ_0/(βT) + 4βσ² + mean E|∇f(x_t)|² ≤ 2ε².",
    assumes=[assumptions.unbiased_noise, assumptions.lipschitz_gradient, assumptions.second_moment],
    printed=Counterexample("x²/2 with unit noise and ε = 0.3: 0.985 against 0.18.", [square(OUTER, "r")]),
    corrected=ForAll(
        "With r = 1 - β in place of β throughout, and rσ²C ≤ ½.",
        [instances(family, claim) for claim in (FIRST, SECOND) for family in ADDITIVE],
    ),
    basis="follows by summing the variance lemma; the first inequality for C > 0 is only checked",
    tight=Tight(
        "Both are loose on x²/2 with C = 66. For a constant f, E Δ_t tends to σ²r/(2 - r) exactly.",
        [square(FIRST, "1 - r", 66), square(SECOND, "1 - r", 66), Case("E[v^2] <= r/(2 - r)", flat)],
    ),
    false_variant=Counterexample(
        "With the printed β, at least the first inequality holds.", [square(FIRST, "r")]
    ),
)
