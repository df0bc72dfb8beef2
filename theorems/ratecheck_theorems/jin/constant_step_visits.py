"""Theorem 3.4: under a small constant step, the gradient is small infinitely often.

It is supported as printed: outside the set |∇g|² ≤ φ, the loss has a drift that is negative throughout.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.jin import A_3_1, MSGD, SOURCE, momentum, quad, small_step


@st.composite
def instances(draw: st.DrawFn, family: families.Family) -> Case:
    problem, alpha = draw(family()), draw(momentum)
    phi, effective = small_step(draw, problem)
    step = f"{(1 - alpha) * effective:.3g}"
    return Case(f"grad_sq <= {phi} i.o.", problem.experiment(method=f"msgd({alpha})", step=step))


def coin_flips(epsilon: float) -> Case:
    """With noise ±1, |θ| never comes under 2ε - 1, so the visits cease above ε = 0.724."""
    return Case("grad_sq <= 0.2 i.o.", quad(0, epsilon, "rademacher(1)"))


theorem = Theorem(
    id="jin-3.4",
    source=f"{SOURCE}, Theorem 3.4",
    statement="Under Assumption 3.1, for each φ > 0 every small enough constant step gives, almost surely, "
    "|∇g(θ_n)|² ≤ φ infinitely often.",
    method=MSGD,
    assumes=[*A_3_1, assumptions.constant_momentum, assumptions.constant_step],
    printed=ForAll(
        "As printed.", [instances(family) for family in families.SMOOTH], [assumptions.small_step]
    ),
    tight=Tight("Noise ±1 and ε = 0.7, just under the largest step that works.", [coin_flips(0.7)]),
    false_variant=Counterexample("Every stable step works.", [coin_flips(0.75)]),
)
