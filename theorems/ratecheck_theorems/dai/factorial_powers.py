"""The slides' rules for factorial powers k^[r] = Γ(k + r)/Γ(k).

The rule for sums fails as printed, by one index. In its correction, 0^[r+1] is taken as 0. The bounds on
k^[½] need k ≥ ½, and those on k^[-½] need k > 1, where the slides ask only k > 0.
"""

from hypothesis import strategies as st

from ratecheck import Case, Counterexample, Experiment, ForAll, Theorem, Tight, families
from ratecheck_theorems.dai import SOURCE


def power(k: str, r: str) -> str:
    return f"(gamma({k} + {r})/gamma({k}))"


def summed(less: str) -> str:
    return f"cumsum(where(n >= a, {power('n', 'r')}, 0)) == ({power('n', 'r + 1')} - {less})/(r + 1)"


K = "(n + s)"
RULES = (
    f"{power(K, '3')} == {K}*({K} + 1)*({K} + 2)",
    f"{power(K, '-r')} == 1/{power(f'{K} - r', 'r')}",
    f"{power(K, 'r + q')}/{power(K, 'r')} == {power(f'{K} + r', 'q')}",
    f"sqrt({K} - 1/2) <= {power(K, '1/2')}",
    f"{power(K, '1/2')} <= sqrt({K})",
    f"1/sqrt({K} - 1/2) <= {power(K, '-1/2')}",
    f"{power(K, '-1/2')} <= 1/sqrt({K} - 1)",
    summed(f"(a - 1)*{power('a', 'r')}"),  # which is (a - 1)^[r+1], also for a = 1
    f"cumsum({power('n', '-1/2')}) <= 2*{power('n', '1/2')}",
    f"cumsum({power('n + 1/2', '-1/2')}) <= 2*{power('n + 1', '1/2')}",
)


@st.composite
def instances(draw: st.DrawFn, rule: str) -> Case:
    values = {
        "r": (1, 0.5, -0.5, 0.25, 1.2),
        "q": (1, 0.5, -0.25, 2.5),
        "s": (0.5, 0.25, 1, 7.3),
        "a": (1, 2, 5, 40),
    }
    let = {name: draw(families.choice(options)) for name, options in values.items()}
    return Case(rule, Experiment(let=let, from_=let["a"], to=4096))


def printed_sum(a: int, r: float, b: int) -> Case:
    return Case(summed(power("a", "r + 1")), Experiment(let={"a": a, "r": r}, at=b))


theorem = Theorem(
    id="factorial-powers",
    source=f"{SOURCE}, remarks on factorial powers",
    statement="Factorial powers obey rules for products, ratios, roots and sums, among them "
    "Σ_(i=a..b) i^[r] = (b^[r+1] - a^[r+1])/(r + 1).",
    assumes=[],
    printed=Counterexample("The sum with a = 1, b = 3 and r = 1: 6 against 5.", [printed_sum(1, 1, 3)]),
    corrected=ForAll(
        "The sum subtracts (a - 1)^[r+1], for r ≠ -1. The other rules are as printed, for k > 1.",
        [instances(rule) for rule in RULES],
    ),
    basis="follows by telescoping",
    tight=Tight(
        "The bound on Σ i^[-½] is an equality.", [Case(RULES[8].replace("<=", "=="), Experiment(to=4096))]
    ),
    false_variant=Counterexample(
        "The printed sum holds at least for long sums.", [printed_sum(2, 0.5, 1000)]
    ),
)
