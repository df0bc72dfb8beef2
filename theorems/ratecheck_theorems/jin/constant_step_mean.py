"""Proposition 3.1: under a small constant step, E|∇g(θ_n)|² ends below any φ_0.

It fails as printed, by the order of its quantifiers, which is probably a slip of wording: one n_0 cannot
serve every small ε, since a run needs about 1/ε steps to move at all.
"""

import math

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.jin import A_3_1, A_3_3, DRIFT, MSGD, SOURCE, momentum, quad, small_step


@st.composite
def instances(draw: st.DrawFn, family: families.Family) -> Case:
    problem, alpha = draw(family()), draw(momentum)
    phi, effective = small_step(draw, problem)
    relaxation = 1 / (effective * (problem.pl or problem.curvature)) + 2 / (1 - alpha)
    n_0 = math.ceil(relaxation * math.log(8 + 8 * problem.smoothness * problem.gap(problem.start) / phi))
    step = f"{(1 - alpha) * effective:.3g}"
    return Case(f"E[grad_sq] <= {phi}", problem.experiment(method=f"msgd({alpha})", step=step, from_=n_0))


def share_of_limit(share: float) -> Case:
    """On θ²/2 with noise of variance 1, the mean square tends to ε(1 + α)/((1 - α)(2 + 2α - ε))."""
    limit = "step*(1 + 0.5)/((1 - 0.5)*(2 + 2*0.5 - step))"
    return Case(f"E[grad_sq] <= {share}*{limit}", quad(0.5, 0.1, "gaussian(1)", from_=100))


theorem = Theorem(
    id="jin-prop-3.1",
    source=f"{SOURCE}, Proposition 3.1",
    statement="Under Assumptions 3.1 and 3.3, with one minimiser, for each φ_0 > 0 there are μ_0 and n_0 "
    "such that E|∇g(θ_n)|² ≤ φ_0 for every constant step under μ_0 and every n > n_0.",
    method=MSGD,
    assumes=[
        *A_3_1,
        *A_3_3,
        assumptions.one_stationary_point,
        assumptions.steep_far_away,
        assumptions.constant_momentum,
        assumptions.constant_step,
    ],
    printed=Counterexample(
        "Whatever n_0 is offered, the step 0.1/n_0 has not reached φ_0 = 0.5 by then.",
        [
            Case("E[grad_sq] <= 0.5", quad(0.5, 0.1 / n_0, "none", from_=n_0 + 1))
            for n_0 in (100, 1000, 10_000, 100_000)
        ],
    ),
    corrected=ForAll(
        "n_0 may depend on the step: a burn-in proportional to 1/ε is enough.",
        [instances(family) for family in (*families.PL, families.flat_bottomed)],
        assumes=[assumptions.small_step],
    ),
    basis=DRIFT,
    tight=Tight("φ_0 is the exact limit on a quadratic.", [share_of_limit(1)]),
    false_variant=Counterexample(
        "At a fixed step the limit is 0, or even half of what it is.", [share_of_limit(0.5)]
    ),
)
