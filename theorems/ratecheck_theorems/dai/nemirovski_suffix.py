"""After Nemirovski et al.: averaging only the later iterates removes the logarithm.

It is supported as printed, with D the radius, and follows by telescoping squared distances from x_K.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import A_1_1, ROOT_STEPS, SOURCE, hard, on

BOUND = "(2*T/(T - ceil(share*T) + 1) + sqrt(T/ceil(share*T))/2) * G*D/sqrt(T)"
STEP, ITERATE = "D/(G*sqrt(n))", "suffix(1 - share, step)"


@st.composite
def instances(draw: st.DrawFn) -> Case:
    problem, let = draw(families.nonsmooth()), {"share": draw(families.choice((0.5, 0.2, 0.9)))}
    return on(
        problem, f"E[gap] <= {BOUND}", problem.diameter / 2, step=STEP, iterate=ITERATE, let=let, to=1024
    )


def part_of_bound(part: str) -> Case:
    return hard("cbox", f"E[gap] <= {part}{BOUND}", step=STEP, iterate=ITERATE, let={"share": 0.2})


theorem = Theorem(
    id="nemirovski-suffix",
    source=f"{SOURCE}, averaged iterates",
    statement="Under Assumption 1.1, with α_t = D/(G√t) and K = ⌈γT⌉, the α-weighted mean of x_K..x_T has a "
    "gap of at most (2T/(T - K + 1) + ½√(T/K))·GD/√T.",
    method=assumptions.method("sgd", iterate="suffix", projected=True),
    assumes=A_1_1,
    printed=ForAll("As printed.", [instances()], [ROOT_STEPS]),
    tight=Tight("The centred box, with γ = 0.2 and T = 100.", [part_of_bound("")]),
    false_variant=Counterexample("Half the bound.", [part_of_bound("0.5*")]),
)
