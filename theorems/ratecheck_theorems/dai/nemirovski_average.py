"""After Nemirovski et al.: the step-weighted average of projected SGD has a gap of GD/√T at most.

It fails as the slides print it, even with D the diameter: under steps D/(G√t) a logarithm is missing. The
bound does hold for the constant step D/(G√T), so the slides may have joined two results of the original,
which is not checked here.
"""

from ratecheck import Case, Counterexample, Experiment, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import A_1_1, ROOT_STEPS, SOURCE, TELESCOPING, UNIT, a_1_1, hard, on

PRINTED = "E[gap] <= G*D/sqrt(T)"
CORRECTED = "E[gap] <= (R^2 + D^2*(1 + log(T)))*G/(4*D*(sqrt(T + 1) - 1))"
STEP, ITERATE = "D/(G*sqrt(n))", "weighted(step)"


def instance(problem: families.Problem) -> Case:
    return on(problem, CORRECTED, problem.diameter / 2, step=STEP, iterate=ITERATE, to=2**12)


def coin(T: int) -> Case:
    """ℓ = ξx on [0, 1], with ξ = ±1 of mean 0.2."""
    keys = {"loss": "b*x", "data": [[0, 1], [0, 1], [0, 1], [0, -1], [0, -1]], "domain": "box(0, 1)"}
    experiment = Experiment.from_keys(
        {**keys, "minimizer": 0, "step": STEP, "iterate": ITERATE, "at": T, "let": UNIT}
    )
    return Case(PRINTED, experiment, [*a_1_1(D=1, G=1), assumptions.diameter(1)])


theorem = Theorem(
    id="nemirovski-average",
    source=f"{SOURCE}, averaged iterates",
    statement="Under Assumption 1.1, projected SGD with α_t = D/(G√t) has E f(x̄) - f* ≤ GD/√T, "
    "where x̄ is the α-weighted mean of x_1..x_T.",
    method=assumptions.method("sgd", iterate="weighted", projected=True),
    assumes=A_1_1,
    printed=Counterexample("ℓ = ξx on [0, 1], with ξ = ±1 of mean 0.2, at T = 10,000.", [coin(10_000)]),
    corrected=ForAll(
        "The gap is at most (R² + D²(1 + ln T))·G/(4D(√(T + 1) - 1)), where R = |x_1 - x*|.",
        [families.nonsmooth().map(instance)],
        [ROOT_STEPS],
    ),
    basis=TELESCOPING,
    tight=Tight(
        "With the constant step D/(G√T) the printed bound holds, and the box attains it.",
        [hard("box", PRINTED, step="D/(G*sqrt(T))", iterate=ITERATE)],
    ),
    false_variant=Counterexample("The printed bound holds at least for large T.", [coin(100_000)]),
)
