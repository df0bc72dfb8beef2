"""The slides' reformulation of SGD+M as iterate averaging.

It is supported, given three conditions that are not stated: m_0 = 0, the formula for η also at t = 0, and no
c_t equal to 1.

The recursion for c_t is unstable, so instances choose c_t and solve for β_t.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, families
from ratecheck_theorems.dai import SOURCE
from ratecheck_theorems.pairs import SQUARE, before, same_paths

C, ALPHA = "(c0*(1 + sin(w*(n))/10))", "(scale*(20/((n) + 20))^p)"
RATIO = f"*{before(ALPHA)}/{ALPHA}"


def case(problem: families.Problem, c0: float, w: float, p: float, ratio: str = RATIO) -> Case:
    beta = f"{C}*(1 - {before(C)})/{before(C)}{ratio}"
    let = {"c0": c0, "w": w, "p": p, "scale": 0.2 / problem.sampled_smoothness}
    averaged = f"iterate_averaging({C})", f"{ALPHA}*(1 - {beta})/{C}"
    return same_paths(problem, let, (f"sgd_m({beta})", ALPHA), averaged)


theorem = Theorem(
    id="sgdm-averaging-equivalence",
    source=f"{SOURCE}, reformulation of SGD+M",
    statement="Without constraints, SGD+M equals iterate averaging if c_(t+1) = β_t (α_t/α_(t-1)) "
    "c_t/(1 - c_t) and η_t = α_t(1 - β_t)/c_(t+1).",
    assumes=[],
    printed=ForAll(
        "As printed, from m_0 = 0.",
        [
            st.builds(case, family(), *map(families.choice, ((0.5, 0.2, 0.8), (0.3, 0.1, 0), (0.5, 1, 0))))
            for family in families.SMOOTH
        ],
    ),
    tight=Tight("Every coefficient changes with t.", [case(SQUARE, 0.2, 0.3, 1)]),
    false_variant=Counterexample("Without the factor α_t/α_(t-1).", [case(SQUARE, 0.2, 0.3, 1, ratio="")]),
)
