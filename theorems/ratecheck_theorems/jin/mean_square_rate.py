"""Theorem 3.2: the rate of E|∇g(θ_n)|².

It fails as printed. For steps n^-p with p < 1 the printed rate is O(ε_n), whatever its constant λ. But the
assumptions admit a quartic minimum, where even without noise |∇g|² falls only as n^(-3(1-p)). The paper's
"probability retention" is too vague to check. With no noise its two probabilities are 0 or 1, and they match
here only because the minimiser is moved to 10; read otherwise, it may exclude this example.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, Experiment, ForAll, Theorem, Tight, assumptions, families
from ratecheck_theorems.jin import A_3_1, A_3_2, A_3_3, DRIFT, MSGD, SOURCE, decaying, momentum, quad

RATE = "exp(-lam*cumsum(step)) * cumsum(step^2*exp(lam*cumsum(step)))"
QUARTIC = "where(abs(x - 10) <= 1, (x - 10)^4/4, 3*(x - 10)^2/2 - 2*abs(x - 10) + 3/4)"


@st.composite
def instances(draw: st.DrawFn, family: families.Family) -> Case:
    problem, alpha, p = draw(family()), draw(momentum), draw(families.choice((0.5, 0.42, 0.7, 0.9, 1)))
    experiment = problem.experiment(
        method=f"msgd({alpha})",
        step=decaying(problem, alpha, p, problem.pl),
        let={"lam": 0.99 * problem.pl / (1 - alpha)},
    )
    return Case(f"E[grad_sq] = O({RATE})", experiment, [assumptions.ratio_at_least(problem.pl)])


theorem = Theorem(
    id="jin-3.2",
    source=f"{SOURCE}, Theorem 3.2",
    statement="Under Assumptions 3.1 to 3.3, with one stationary point, "
    "E|∇g(θ_n)|² = O(Σ ε_i² exp(-λ(S_n - S_i))) for some λ > 0, where S_n = Σ ε_i.",
    method=MSGD,
    assumes=[*A_3_1, *A_3_2, *A_3_3, assumptions.one_stationary_point],
    printed=Counterexample(
        "A quartic minimum, no noise and steps n^-0.9: the slope tends to -0.3, not to -0.9.",
        [
            Case(
                "E[grad_sq] = O(step)",
                Experiment(
                    loss=QUARTIC, start=11, minimizer=10, noise="none", method="msgd(0.5)", step="0.1/n^0.9"
                ),
            )
        ],
    ),
    corrected=ForAll(
        "If |∇g|² ≥ κ(g - g*) everywhere, the rate holds for every λ < κ/(1 - α).",
        [instances(family) for family in families.PL],
        assumes=[assumptions.polyak_lojasiewicz],
    ),
    basis=DRIFT,
    tight=Tight(
        "On a quadratic the rate is exact. Under steps c/n with cλ < 1, so is the limit on λ.",
        [
            Case(f"E[grad_sq] = Theta({RATE})", quad(0.5, step, "gaussian(1)", let={"lam": 3.99}))
            for step in ("1/sqrt(n)", "0.1/n")
        ],
    ),
    false_variant=Counterexample(
        "Momentum speeds the rate as printed, with λ = κ/(1 - α)².",
        [Case(f"E[grad_sq] = O({RATE})", quad(0.5, "0.1/n", "gaussian(1)", let={"lam": "2/(1 - 0.5)^2"}))],
    ),
)
