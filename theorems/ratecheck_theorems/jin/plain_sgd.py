"""Corollary 3.1: Theorem 3.1 without momentum.

It fails as printed, for the same reason as Theorem 3.1.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.jin import A_3_1, A_3_2, SOURCE, quad
from ratecheck_theorems.jin.almost_sure import CLAIM, instances

theorem = Theorem(
    id="jin-cor-3.1",
    source=f"{SOURCE}, Corollary 3.1",
    statement="Under Assumptions 3.1 and 3.2, SGD has |∇g(θ_n)| → 0 almost surely.",
    method=assumptions.method("sgd"),
    assumes=[*A_3_1, *A_3_2],
    printed=Counterexample(
        "Noise of variance 1 that is ±√n with probability 1/n, under steps 1/√n.",
        [Case(CLAIM, quad(0, "1/sqrt(n)", "spikes(1/n, sqrt(n))"))],
    ),
    corrected=ForAll(
        "Also assume bounded iterates, and bounded noise moments of an order q with Σε^(1+q/2) < ∞.",
        [instances(family, st.just(0)) for family in families.SMOOTH],
        assumes=[assumptions.enough_moments],
    ),
    basis="a known result for stochastic approximation",
    tight=Tight(
        "Pareto noise of index 3.5 under steps n^-0.42, where any index up to 2.38 fails.",
        [Case(CLAIM, quad(0, "n^-0.42", "pareto(3.5, 1)"))],
        assumes=[assumptions.enough_moments],
    ),
    false_variant=Counterexample(
        "Identically distributed noise of finite variance is enough.",
        [Case(CLAIM, quad(0, "n^-0.42", "pareto(2.2, 1)"))],
    ),
)
