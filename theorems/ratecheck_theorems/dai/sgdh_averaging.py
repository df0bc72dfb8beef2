"""The slides' reformulation of the heavy ball, SGD+H, as iterate averaging.

It is supported as printed, and follows from z_t - x_t = (1/c_t - 1)(x_t - x_(t-1)).
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, families
from ratecheck_theorems.dai import SOURCE
from ratecheck_theorems.pairs import SQUARE, before, same_paths

WEIGHTS = ("(1/((n) + 2))", "(0.5 + sin((n))/4)", "(0.9/sqrt((n) + 1))")


def case(problem: families.Problem, c: str, p: float, beta: str | None = None) -> Case:
    let, eta = {"eta": 0.2 / problem.sampled_smoothness, "p": p}, "eta/n^p"
    heavy_ball = f"sgd_h({beta or f'{c}/{before(c)} - {c}'})", f"{eta}*{c}"
    return same_paths(problem, let, heavy_ball, (f"iterate_averaging({c})", eta))


theorem = Theorem(
    id="sgdh-averaging-equivalence",
    source=f"{SOURCE}, reformulation of SGD+H",
    statement="Without constraints, SGD+H equals iterate averaging if α_t = η_t c_(t+1) and "
    "β_t = c_(t+1)/c_t - c_(t+1).",
    assumes=[],
    printed=ForAll(
        "As printed.",
        [
            st.builds(case, family(), families.choice(WEIGHTS), families.choice((0.5, 0.7, 0.3)))
            for family in families.SMOOTH
        ],
    ),
    tight=Tight("Every coefficient changes with t.", [case(SQUARE, WEIGHTS[1], 0.5)]),
    false_variant=Counterexample(
        "β_t = 1 - c_(t+1), which is right only for a constant c.",
        [case(SQUARE, WEIGHTS[1], 0.5, beta=f"1 - {WEIGHTS[1]}")],
    ),
)
