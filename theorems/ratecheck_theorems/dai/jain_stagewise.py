"""After Jain et al.: halving the step in stages takes the log factor off the last iterate.

It is supported as printed, with D the radius, and with much to spare.
"""

import numpy as np

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import A_1_1, SOURCE, hard, last_iterate_bound, on

# T_i < t ≤ T_(i+1) says that T/2^(i+1) ≤ T - t < T/2^i.
SHAPE = "2^(1 - ceil(log2(T/max(T - n, 1))))/sqrt(T)"
CLAIM, STEP = "E[gap] <= 15*G*D/sqrt(T)", f"D/G * {SHAPE}"


def instance(problem: families.Problem) -> Case:
    return on(problem, CLAIM, problem.diameter / 2, step=STEP, from_=5, to=1024)


stages = [100 - -(-100 // 2**i) for i in range(8)] + [100]
sharper = last_iterate_bound(np.repeat(0.1 / 2 ** np.arange(8), np.diff(stages)), R=2)

theorem = Theorem(
    id="jain-stagewise",
    source=f"{SOURCE}, last iterate",
    statement="Under Assumption 1.1 and for T > 4, with T_i = T - ⌈T/2^i⌉ and α_t = 2^-i·D/(G√T) for "
    "T_i < t ≤ T_(i+1), projected SGD has E f(x_T) - f* ≤ 15GD/√T.",
    method=assumptions.method("sgd", projected=True),
    assumes=A_1_1,
    printed=ForAll("As printed.", [families.nonsmooth().map(instance)], [assumptions.steps_like(SHAPE)]),
    tight=Tight(
        "The centred box at T = 100 reaches 13% of the bound, and more of the sharper one behind its proof.",
        [hard("cbox", claim, step=STEP) for claim in (CLAIM, f"E[gap] <= {sharper:.6g}")],
    ),
    false_variant=Counterexample("The constant 1.5.", [hard("cbox", "E[gap] <= 1.5*G*D/sqrt(T)", step=STEP)]),
)
