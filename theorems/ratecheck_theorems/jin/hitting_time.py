"""Theorem 3.3: the tail of the first time τ at which |∇g|² < â.

It fails as printed. On θ²/2 Assumption 3.3 admits every ĉ up to 4, but one early jump of a heavy-tailed noise
of finite variance keeps a share n^-1.25 of the paths from hitting, which refutes every ĉ over 0.625 in the
example below. Read as "for some ĉ > 0", the theorem is supported.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.jin import A_3_1, A_3_2, A_3_3, DRIFT, MSGD, SOURCE, decaying, momentum, quad

CLAIM = "P(tau(grad_sq < a_hat) >= n) = O(exp(-lam*cumsum(step)))"


@st.composite
def instances(draw: st.DrawFn, family: families.Family) -> Case:
    problem, alpha, p = draw(family()), draw(momentum), draw(families.choice((0.5, 0.42, 0.7)))
    a_hat = draw(families.choice((0.5, 0.25))) * sum(problem.gradient(problem.start) ** 2)
    delta, T = problem.growth
    # An eighth of the usual steps, so that hitting takes a while.
    experiment = problem.experiment(
        method=f"msgd({alpha})",
        step=decaying(problem, alpha, p, 8 * problem.curvature),
        let={"a_hat": a_hat, "lam": 0.99 * min(delta, a_hat / T if T else delta) / (1 - alpha)},
    )
    return Case(CLAIM, experiment, [assumptions.ratio_at_least(delta, above=T)])


def heavy_tailed(tail: float, lam: float) -> Case:
    """Here δ_0 = 2, and any T_0 will do."""
    experiment = quad(0.5, "0.25/n", f"pareto({tail}, 1)", start=1.5, let={"a_hat": 1, "lam": lam})
    return Case(CLAIM, experiment, [assumptions.ratio_at_least(2)])


theorem = Theorem(
    id="jin-3.3",
    source=f"{SOURCE}, Theorem 3.3",
    statement="Under Assumptions 3.1 to 3.3, P(τ ≥ n) = O(exp(-2ĉ S_n/(1 - α)²)), "
    "with ĉ = min(â/2T_0, 2δ_0).",
    method=MSGD,
    assumes=[*A_3_1, *A_3_2, *A_3_3],
    printed=Counterexample(
        "Pareto noise of index 2.5 and the admissible ĉ = 1, which claims n^-2.",
        [heavy_tailed(2.5, lam=2 * 1 / (1 - 0.5) ** 2)],
    ),
    corrected=ForAll(
        "The tail is O(exp(-λ S_n)) for every λ < min(δ_0, â/T_0)/(1 - α).",
        [instances(family) for family in families.SMOOTH],
    ),
    basis=DRIFT,
    tight=Tight(
        "Pareto noise of index 2.1, whose tail n^-1.05 is near the corrected n^-1.",
        [heavy_tailed(2.1, lam=0.99 * 2 / (1 - 0.5))],
    ),
    false_variant=Counterexample(
        "The printed rate with the largest admissible ĉ = 4, which claims n^-8.",
        [heavy_tailed(2.5, lam=2 * 4 / (1 - 0.5) ** 2)],
    ),
)
