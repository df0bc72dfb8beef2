"""Theorem 3.1: the gradient of mSGD's last iterate tends to 0 almost surely.

It fails as printed. Convergence needs the step times the noise to tend to 0, and with Σε² = ∞ a finite
variance does not give that: by Borel–Cantelli, rare large noise can kick θ by a fixed amount infinitely
often.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.jin import A_3_1, A_3_2, MSGD, SOURCE, decaying, momentum, quad

CLAIM = "grad_norm -> 0 a.s."


@st.composite
def instances(draw: st.DrawFn, family: families.Family, alphas: st.SearchStrategy[float] = momentum) -> Case:
    problem, alpha = draw(family()), draw(alphas)
    # At a flat minimum, steps that fall faster than n^(-2/3) relax too slowly for a short run.
    p = draw(families.choice((0.5, 0.42) if family is families.flat_bottomed else (0.5, 0.42, 0.7, 0.9, 1)))
    step = decaying(problem, alpha, p, problem.curvature)
    return Case(CLAIM, problem.experiment(method=f"msgd({alpha})" if alpha else "sgd", step=step))


theorem = Theorem(
    id="jin-3.1",
    source=f"{SOURCE}, Theorem 3.1",
    statement="Under Assumptions 3.1 and 3.2, mSGD has |∇g(θ_n)| → 0 almost surely.",
    method=MSGD,
    assumes=[*A_3_1, *A_3_2],
    printed=Counterexample(
        "Noise of variance 1 that is ±√n with probability 1/n, under steps 1/√n.",
        [Case(CLAIM, quad(0.5, "1/sqrt(n)", "spikes(1/n, sqrt(n))"))],
    ),
    corrected=ForAll(
        "Also assume bounded iterates, and bounded noise moments of an order q with Σε^(1+q/2) < ∞.",
        [instances(family) for family in families.SMOOTH],
        assumes=[assumptions.enough_moments],
    ),
    basis="a known result for stochastic approximation, and with momentum only checked",
    tight=Tight(
        "Pareto noise of index 3.5 under steps n^-0.42, where any index up to 2.38 fails.",
        [Case(CLAIM, quad(0.5, "n^-0.42", "pareto(3.5, 1)"))],
        assumes=[assumptions.enough_moments],
    ),
    false_variant=Counterexample(
        "Identically distributed noise of finite variance is enough.",
        [Case(CLAIM, quad(0.5, "n^-0.42", "pareto(2.2, 1)"))],
    ),
)
