"""The remark to Theorem 1: the earlier bound for momentum in its averaging form, with ordinary powers.

It fails as printed, because Assumption 1.1 makes D a radius and the proof needs the diameter. Its point
stands: on the ramp, where the last iterate of SGD loses a log factor, this method does not.

The gain from factorial powers fades: that bound is 0.886, 0.988 and 0.999 of this one at t = 0, 9 and 99.
"""

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, families
from ratecheck_theorems.dai import (
    A_1_1,
    AVERAGING,
    ROOT_STEPS,
    SOURCE,
    TELESCOPING,
    WEIGHTS,
    averaging,
    hard,
    on,
)

CLAIM, METHOD = "E[gap] <= sqrt(2)*D*G/sqrt(n)", averaging("D/(G*sqrt(2*n))")


def instance(problem: families.Problem) -> Case:
    return on(problem, CLAIM, problem.diameter, **METHOD, to=2**12)


theorem = Theorem(
    id="sgdm-plain-power",
    source=f"{SOURCE}, remark to Theorem 1",
    statement="Under Assumption 1.1, iterate averaging with η_t = D/(G√(2(t + 1))) and c_(t+1) = "
    "1/(t + 2) has E f(x_t) - f* ≤ √2 D G/√(t + 1).",
    method=AVERAGING,
    assumes=A_1_1,
    printed=Counterexample(
        "The centred box of radius 1, where the gap is √2 times the bound.",
        [hard("cbox", CLAIM, 2, **METHOD)],
    ),
    corrected=ForAll("With D the diameter.", [families.nonsmooth().map(instance)], [WEIGHTS, ROOT_STEPS]),
    basis=TELESCOPING,
    tight=Tight(
        "The box of diameter 1; and the ramp, with the steps and the log-free bound under which SGD fails.",
        [
            hard("box", CLAIM, **METHOD),
            hard("ramp", "E[gap] <= G*D/sqrt(T)", [100, 1000, 4000], **averaging("D/(G*sqrt(n))")),
        ],
    ),
    false_variant=Counterexample(
        "The radius will do at least for large t.", [hard("cbox", CLAIM, 1000, **METHOD)]
    ),
)
