"""Theorem 1 of the slides, after Defazio and Gower: momentum in its averaging form loses no log factor.

It fails as the slides print it, in two small ways. The weight c_(t+1) = 1/(t + 1) throws x_0 away, where
the slides' own proof uses 1/(t + 2); and D must be the domain's diameter, where Assumption 1.1 makes it a
radius. Both may be slips in transcribing the original, which is not checked here.
"""

from ratecheck import Case, Counterexample, Experiment, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import (
    A_1_1,
    AVERAGING,
    SOURCE,
    TELESCOPING,
    UNIT,
    WEIGHTS,
    a_1_1,
    averaging,
    hard,
    on,
)

# With the factorial power k^[r] = gamma(k + r)/gamma(k).
CLAIM = "E[gap] <= sqrt(2)*D*G * gamma(n + 1/2)/gamma(n + 1)"
STEP = "D/(sqrt(2)*G) * gamma(n - 1/2)/gamma(n)"


def instance(problem: families.Problem) -> Case:
    return on(problem, CLAIM, problem.diameter, **averaging(STEP), to=2**14)


kink = Experiment(
    loss="abs(x - 0.01)",
    domain="box(0, 1)",
    start=0,
    minimizer=0.01,
    noise="none",
    let=UNIT,
    **averaging(STEP, c="1/n"),
)

theorem = Theorem(
    id="defazio-gower",
    source=f"{SOURCE}, Theorem 1",
    statement="Under Assumption 1.1, iterate averaging with c_(t+1) = 1/(t + 1) and "
    "η_t = D/(√2 G (t + ½)^[½]) has E f(x_t) - f* ≤ √2 D G/(t + 3/2)^[½] for every t ≥ 0.",
    method=AVERAGING,
    assumes=A_1_1,
    printed=Counterexample(
        "|x - 0.01| on [0, 1]: the first step lands on 1, with a gap of 0.99 against 0.94.",
        [Case(CLAIM, kink, a_1_1(D=1, G=1))],
    ),
    corrected=ForAll(
        "With c_(t+1) = 1/(t + 2), and D the diameter.",
        [families.nonsmooth().map(instance)],
        [WEIGHTS, assumptions.steps_like("gamma(n - 1/2)/gamma(n)")],
    ),
    basis=TELESCOPING,
    tight=Tight(
        "The largest of 100 coordinates on a box.",
        [hard("box", CLAIM, **averaging(STEP))],
    ),
    false_variant=Counterexample(
        "The corrected weights, with D still the radius.",
        [hard("cbox", CLAIM, **averaging(STEP))],
    ),
)
