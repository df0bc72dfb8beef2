"""After Shamir and Zhang: the last iterate of projected SGD is within a log factor of the average.

It is supported as printed, with D the radius, though with much to spare. The log factor is real: on the ramp,
√T times the gap keeps growing. A later slide's "log t/t" lacks the square root.
"""

import numpy as np

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.dai import A_1_1, ROOT_STEPS, SOURCE, hard, last_iterate_bound, on

CLAIM, STEP = "E[gap] <= 2*G*D*(2 + log(T))/sqrt(T)", "D/(G*sqrt(n))"


def instance(problem: families.Problem) -> Case:
    return on(problem, CLAIM, problem.diameter / 2, step=STEP, to=2**12)


sharper = last_iterate_bound(np.arange(1, 101) ** -0.5, R=2)

theorem = Theorem(
    id="shamir-zhang",
    source=f"{SOURCE}, last iterate",
    statement="Under Assumption 1.1, projected SGD with α_t = D/(G√t) has E f(x_T) - f* ≤ 2GD(2 + ln T)/√T.",
    method=assumptions.method("sgd", projected=True),
    assumes=A_1_1,
    printed=ForAll("As printed.", [families.nonsmooth().map(instance)], [ROOT_STEPS]),
    tight=Tight(
        "The centred box at T = 100 reaches 15% of the bound, and more of the sharper one behind its proof.",
        [hard("cbox", claim, step=STEP) for claim in (CLAIM, f"E[gap] <= {sharper:.6g}")],
    ),
    false_variant=Counterexample(
        "The bound GD/√T, with no logarithm, on the ramp.",
        [hard("ramp", "E[gap] <= G*D/sqrt(T)", T, step=STEP) for T in (100, 1000, 4000)],
    ),
)
