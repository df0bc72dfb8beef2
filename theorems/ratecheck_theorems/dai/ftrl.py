"""Corollary 1 of the slides, after Li et al.: momentum based on FTRL needs no bounded domain.

It is supported as printed, with room to spare. The slides leave convexity implicit, and do not need the
smoothness that they list.

Half the bound holds too: x_t is the running mean of FTRL's points, so T times the gap is at most their
regret.
"""

import numpy as np
from hypothesis import strategies as st

from ratecheck import Case, Counterexample, Experiment, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import SOURCE

BOUND = "(R^2*G/(c*sqrt(T)) + 2*c*G/sqrt(T))"
# Step n uses γ_n, and the slides give γ_(t-1).
STEPS = ("c/(G*sqrt(n + 1))", "c/(G*sqrt(T))")


@st.composite
def instances(draw: st.DrawFn, step: str) -> Case:
    problem = draw(families.nonsmooth())
    G, R = problem.gradient_bound, float(np.linalg.norm(problem.start - problem.minimizer))
    let = {"G": G, "R": R, "c": draw(families.choice((0.7, 0.2, 3))) * R}
    experiment = problem.experiment(let, method="ftrl_sgdm", step=step, domain=None, to=1024)
    return Case(f"E[gap] <= {BOUND}", experiment, [assumptions.bounded_gradients(G)])


def part_of_bound(part: float) -> Case:
    experiment = Experiment(
        loss="max(max(x), -1/sqrt(T))",
        dimension="T",
        start=0,
        minimizer="-1/sqrt(T)",
        noise="none",
        method="ftrl_sgdm",
        step=STEPS[0],
        at=100,
        let={"G": 1, "R": 1, "c": "1/sqrt(2)"},
    )
    return Case(f"E[gap] <= {part}*{BOUND}", experiment, [assumptions.bounded_gradients(1)])


theorem = Theorem(
    id="ftrl-sgdm",
    source=f"{SOURCE}, Corollary 1",
    statement="If E|g_t|² ≤ G², FTRL-based SGDM with α_t = 1 and γ_(t-1) = c/(G√t), or c/(G√T), has "
    "E f(x_T) - f* ≤ |x_1 - x*|² G/(c√T) + 2cG/√T.",
    method=assumptions.method("ftrl_sgdm"),
    assumes=[assumptions.unbiased_noise, assumptions.bounded_subgradients, assumptions.convex_loss],
    printed=ForAll(
        "As printed, for a convex f.",
        [instances(step) for step in STEPS],
        [assumptions.steps_like("1", of="alpha"), assumptions.steps_like("1/sqrt(n + 1)", "1/sqrt(T)")],
    ),
    tight=Tight("Half the bound, on the largest of T coordinates.", [part_of_bound(0.5)]),
    false_variant=Counterexample("A quarter of the bound.", [part_of_bound(0.25)]),
)
