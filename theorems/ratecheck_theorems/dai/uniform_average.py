"""Step 3 of the slides' proof for SGD: a bound for the plain mean of the iterates.

It fails as printed, because Assumption 1.1 makes D a radius and the proof needs the diameter. The proof also
uses Σ_(i=1..t) 1/√i ≤ 2(√t - 1), which fails for every t; with 2√t - 1 the conclusion stands.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import A_1_1, ROOT_STEPS, SOURCE, TELESCOPING, hard, on

CLAIM, STEP = "E[gap] <= (D^2/(2*eta) + eta*G^2)/sqrt(n)", "eta/sqrt(n)"


@st.composite
def instances(draw: st.DrawFn) -> Case:
    problem = draw(families.nonsmooth())
    eta = draw(families.choice((0.7, 0.2, 2))) * problem.diameter / problem.gradient_bound
    return on(problem, CLAIM, problem.diameter, step=STEP, iterate="average", let={"eta": eta}, to=2**12)


def best_step(name: str, at: int) -> Case:
    return hard(name, CLAIM, at, step=STEP, iterate="average", let={"eta": "1/sqrt(2)"})


theorem = Theorem(
    id="uniform-average",
    source=f"{SOURCE}, proof for SGD, step 3",
    statement="Under Assumption 1.1, with steps η/√(t + 1), the mean of x_0..x_t has a gap of at most "
    "(D²/(2η) + ηG²)/√(t + 1).",
    method=assumptions.method("sgd", iterate="average", projected=True),
    assumes=A_1_1,
    printed=Counterexample(
        "The centred box of radius 1 with η = 1/√2, where the gap is √2 times the bound.",
        [best_step("cbox", 2)],
    ),
    corrected=ForAll("With D the diameter.", [instances()], [ROOT_STEPS]),
    basis=TELESCOPING,
    tight=Tight("The box of diameter 1, with the same η.", [best_step("box", 100)]),
    false_variant=Counterexample("The radius will do at least for large t.", [best_step("cbox", 1000)]),
)
