"""Section 1: mSGD and the stochastic heavy ball (SHB) are "essentially equivalent".

It is supported. The paper gives no map between the two; this one follows by substitution. A general SHB needs
an α that changes with n.

mSGD's v_n is γ_n times SHB's.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, families
from ratecheck_theorems.jin import SOURCE
from ratecheck_theorems.pairs import SQUARE, before, same_paths

GAMMA = "(c*(20/((n) + 20))^p)"


@st.composite
def instances(draw: st.DrawFn, family: families.Family) -> Case:
    problem, p = draw(family()), draw(families.choice((0.5, 0.7, 1)))
    let = {"c": 0.2 / problem.sampled_smoothness, "p": p, "alpha": draw(families.choice((0.5, 0.8, 0.9)))}
    beta = draw(families.choice((f"alpha*{before(GAMMA)}/{GAMMA}", "alpha", "alpha*(1 - sin(n)^2/2)")))
    msgd = f"msgd({GAMMA}*{beta}/{before(GAMMA)})", f"{GAMMA}*(1 - {beta})"
    return same_paths(problem, let, msgd, (f"shb({beta})", GAMMA))


# γ_n = α γ_(n-1) + ε_n from γ_0 = 1, for α = 0.9 and ε_n = 1/n.
SUMMED = "(0.9^n*(1 + cumsum(0.9^-n/n)))"

theorem = Theorem(
    id="msgd-shb-equivalence",
    source=f"{SOURCE}, Section 1",
    statement="mSGD and SHB give the same iterates, with ε_n = γ_n(1 - β_n) and α = γ_n β_n/γ_(n-1).",
    assumes=[],
    printed=ForAll("With that map.", [instances(family) for family in families.SMOOTH]),
    tight=Tight(
        "From mSGD with α = 0.9 and ε_n = 1/n, by γ_n = α γ_(n-1) + ε_n.",
        [same_paths(SQUARE, {}, ("msgd(0.9)", "1/n"), (f"shb(1 - 1/n/{SUMMED})", SUMMED))],
    ),
    false_variant=Counterexample(
        "β_n = α and γ_n = ε_n/(1 - α), under decaying steps. That is PyTorch's momentum.",
        [same_paths(SQUARE, {}, ("msgd(0.9)", "1/n"), ("shb(0.9)", "10/n"))],
    ),
)
