"""Horizons, averages, running metrics, `at`, equivalences and relations, on cases worked by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ratecheck import Experiment, InputError, check, run
from ratecheck.claims.parse import parse
from ratecheck.expr import spelling
from ratecheck.stats.quantiles import pseudo_values, quantile_limits

SQUARE = {"loss": "x^2/2", "step": "0.5/n"}  # without noise: 1, 1/2, 3/8, 5/16
BY_VALUES = " (read off far values, as algebra cannot tell)"


def curve(metric="x", engine="cpu", **keys):
    return run(metric, Experiment(**{**SQUARE, "noise": "none", **keys}), steps=4, engine=engine).curve.mean


@pytest.mark.parametrize("engine", ["cpu", "torch"])
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"step": "1/T"}, [1, 1 / 2, 4 / 9, 27 / 64]),
        ({"step": lambda n, T: n / T}, [1, 1 / 2, 2 / 9, 3 / 32]),
        ({"step": "h", "let": {"h": "1/T"}}, [1, 1 / 2, 4 / 9, 27 / 64]),
        ({"iterate": "weighted(n)"}, [1, 2 / 3, 25 / 48, 7 / 16]),
        ({"iterate": "weighted(step)"}, [1, 5 / 6, 3 / 4, 279 / 400]),
        ({"iterate": "suffix(0.5)"}, [1, 3 / 4, 7 / 16, 19 / 48]),
        ({"metric": "mean(x)"}, [1, 3 / 4, 5 / 8, 35 / 64]),
        ({"metric": "best(abs(x - 0.45))"}, [0.55, 0.05, 0.05, 0.05]),
        ({"method": "SGD+H(0.5)"}, [1, 1 / 2, 1 / 8, -1 / 12]),
        ({"method": "FTRL-SGDM"}, [1, 3 / 4, 11 / 16, 85 / 128]),
        ({"step": "gap/g_sq", "start": 0}, [0, 0, 0, 0]),
        ({"metric": "gap", "loss": "box"}, [1, 2**-0.5, 3**-0.5, 1 / 2]),
    ],
)
def test_first_steps(keys, expected, engine):
    if engine == "torch":
        pytest.importorskip("torch")
    assert curve(engine=engine, **keys) == pytest.approx(expected)


@pytest.mark.parametrize("step", ["(1 - n/T)/sqrt(T)", "(1 + cos(pi*n/T))/sqrt(T)", "min(1, 5*(1 - n/T))/9"])
def test_the_exact_engine_at_a_horizon_agrees_with_the_recursion(step):
    T, square = 50_000, 1.0
    for n in range(1, T):
        h = eval(step, {"n": n, "T": T, "sqrt": np.sqrt, "cos": np.cos, "pi": np.pi})
        square = (1 - h) ** 2 * square + h**2
    found = run("dist_sq", Experiment(loss="x^2/2", step=step), steps=T, engine="exact").curve
    assert found.mean[-1] == pytest.approx(square, rel=2e-3)


@pytest.mark.parametrize(
    ("claim", "keys", "verdict"),
    [
        # Without noise and with steps of 1.9, x changes its sign at each step.
        ("E[x] <= 0", {"step": 1.9, "at": "2*k", "to": 50}, "supported"),
        ("E[x] <= 0", {"step": 1.9, "at": "2^k - 1", "from_": 2, "to": 50}, "refuted"),
        ("E[x] <= 0", {"step": 1.9, "at": [2, 40]}, "supported"),
        ("E[x] <= 0", {"step": 1.9, "at": 41}, "refuted"),
        ("E[x] <= exp(-cumsum(step))*exp(step)", {"step": "1/T", "to": 64}, "supported"),
        ("E[x] <= exp(-1.5*cumsum(step))", {"step": "1/T", "at": 64}, "refuted"),
        ("E[gap] < versus", {"versus": {"step": "0.4/n"}, "to": 100}, "supported"),
        ("E[gap] < versus", {"versus": {"step": "0.6/n"}, "at": 100}, "refuted"),
        ("E[gap] < versus", {"versus": {"step": "1/(2*n)"}, "at": 100}, "inconclusive"),
        ("x == versus", {"versus": {"method": "msgd(0)"}, "noise": "uniform(1)"}, "supported"),
        ("x == versus", {"versus": {"step": "0.5/n + 1e-9"}, "noise": "uniform(1)"}, "refuted"),
        ("x == versus", {"versus": {"step": "1/n"}, "start": 0}, "inconclusive"),
        ("E[gap] = O(0.9^n)", {"step": 0.5, "noise": 0}, "supported"),
        ("E[gap] = Theta(1/sqrt(n))", {"step": "sqrt(n + 1) - sqrt(n)", "noise": None}, "supported"),
        # The gradient is a constant, which is also a number in the step.
        (
            "E[gap] = O(1/n)",
            {"loss": "x", "domain": "box(-1, 1)", "minimizer": -1, "step": "1/n"},
            "supported",
        ),
        (
            "E[gap] = O(1/n)",
            {"loss": "x", "domain": "box(-1, 1)", "minimizer": -1, "step": "1/(n*g_sq)"},
            "supported",
        ),
    ],
)
def test_verdicts(claim, keys, verdict):
    result = check(claim, Experiment(**{**SQUARE, "noise": "none", **keys}))
    assert result.verdict == verdict, result.reason


@pytest.mark.parametrize(
    ("claim", "keys", "verdict"),
    [
        ("cumsum(1/sqrt(n)) <= 2*sqrt(n) - 1", {}, "supported"),
        ("cumsum(1/sqrt(n)) <= 2*(sqrt(n) - 1)", {}, "refuted"),
        ("cumsum(step) >= log(n)/2", {"step": "0.5/n"}, "supported"),
        ("cumsum(n) == n*(n + 1)/2", {}, "supported"),
    ],
)
def test_relations(claim, keys, verdict):
    assert check(claim, Experiment(**keys)).verdict == verdict


@pytest.mark.parametrize("order", ["Omega", "omega", "Ω", "Omega "])
def test_any_spelling_of_a_lower_bound_is_nearer_to_failing_where_the_curve_is_steeper(order):
    result = check(f"E[gap] = {order}(1/n)", Experiment(loss="x^2/2", step="0.3/n"))
    assert result.nearness == pytest.approx(-0.4, abs=0.01)


def test_chaos_does_not_refute_an_equivalence():
    wild = {"loss": "x^2/2 + 3*sin(3*x)", "step": 0.9}
    rewritten = {"rule": {"update": ["x = (x/step - g)*step"]}}
    assert check("x == versus", Experiment(**wild, versus=rewritten)).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("keys", "suggestion"),
    [
        ({"step": "0.3/n"}, "E[gap] = Theta(n^-0.6)"),
        ({"step": "0.5/n"}, "E[gap] = Theta(log(n)/n)"),
        ({"step": "n^(-2/3)"}, "E[gap] = Theta(n^(-2/3))"),
        ({"step": "1/sqrt(T)"}, "E[gap] = Theta(1/sqrt(T))"),
        ({"step": 0.5, "noise": "none"}, "E[gap] = O(0.253^n)"),
        ({"step": "0.1/sqrt(n)", "loss": "x^4 - 3*x^2 + x"}, "E[grad_sq] = Theta(1/sqrt(n))"),
        ({"step": "100/sqrt(n)"}, None),
    ],
)
def test_with_no_claim_it_suggests_one(keys, suggestion, seed):
    result = check(None, Experiment(**{**SQUARE, **keys}), seed=seed)
    assert (result.verdict, result.suggestion) == (None, suggestion)


@pytest.mark.parametrize(
    ("step", "sums"),
    [
        ("1/sqrt(n)", "Σε = ∞, Σε² = ∞, Σε^(2+η) < ∞ for η > 0"),
        ("1 - exp(-1/n)", "Σε = ∞, Σε² < ∞, Σε^(2+η) < ∞ for every η ≥ 0" + BY_VALUES),
        ("n^-0.4", "Σε = ∞, Σε² = ∞, Σε^(2+η) < ∞ for η > 0.5"),
        ("0.1", "Σε = ∞, Σε² = ∞, Σε^(2+η) = ∞ for every η"),
        ("1/((n + 9)*log(n + 9)*log(log(n + 9)))", "Σε = ∞, Σε² < ∞, Σε^(2+η) < ∞ for every η ≥ 0"),
        ("1/(n*log(n + 1)^1.0001)", "Σε < ∞, Σε² < ∞, Σε^(2+η) < ∞ for every η ≥ 0"),
    ],
)
def test_the_sums_of_the_steps(step, sums):
    assert run("gap", Experiment(loss="x^2/2", step=step), steps=1).theory == [sums]


@pytest.mark.parametrize(
    ("claim", "keys", "cause"),
    [
        ("E[gap] < versus", {}, "each needs the other"),
        ("E[gap] = O(1)", {"versus": {"step": 1}}, "each needs the other"),
        ("E[gap] < versus", {"versus": {"stepp": 1}}, r"\[versus\] unknown key 'stepp'"),
        ("E[gap] <= versus", {"versus": {"step": 1}}, "a comparison is"),
        ("gap -> 0 a.s.", {"step": "1/T"}, "cannot use T"),
        ("E[gap] = O~(1/n)", {}, "log factors"),
        ("E[sum(grad_sq)] = O(1)", {}, r"best\(m\) and mean\(m\)"),
        ("E[min(2*gap)] = O(1)", {}, r"best\(m\) and mean\(m\)"),
        ("E[gap] = O(h^2)", {"step": "h", "vary": {"h": "0.01..0.1"}}, "order in 'h'"),
        ("E[gap] = O(h + 1/n)", {"step": "h", "let": {"h": 0.1}}, "order in 'h'"),
        ("E[gap] = O(h/n)", {"step": "h/n", "vary": {"h": "1..2"}}, "order in 'h'"),
        ("E[gap] = O(step)", {"step": 0.1}, "order in 'step'"),
        ("E[gap] = O(1)", {"noise": 0.5}, r"gaussian\(0.5\)"),
        ("E[gap] = O(1)", {"noise": "spikes(2, 1)"}, "1 at most"),
        ("E[gap] = O(1)", {"method": "torch_sgd(0.9, 0, 0.01)"}, "nesterov is true or false"),
        ("E[gap] = O(1)", {"method": "torch_sgd(0.9, 0, 0, True)"}, "weight_decay is a number"),
        ("E[gap] = O(1)", {"method": "adam(beta1=1.5)"}, "beta1 is 1.5 at n = 1"),
        ("E[gap] = O(1)", {"method": "adagrad(eps=-1)"}, "eps is -1"),
        ("E[gap] = O(1)", {"rule": {"update": ["X = x - step*g"]}}, "sets 'X'"),
        ("gap <= 1/n", {}, r"say what is meant: E\[gap\]"),
        ("Q[gap] <= 1", {}, "write a quantile as"),
        ("Q[gap, 1] <= 1", {}, "share from"),
        ("E[gap] <= 1", {"at": "1.5^k"}, "rising whole numbers"),
        ("E[gap] <= 1", {"at": 5, "from_": 9}, "none of these"),
        ("E[gap] = O(1)", {"at": 5}, "two values of n"),
        ("E[gap] = O(1)", {"step": "1/(n + k)"}, "could each be the step count"),
        ("E[gap] = O(1)", {"step": lambda n: 1 / (n - 1)}, "step is undefined at n = 1"),
        ("E[gap] = O(1)", {"step": lambda n: None}, "must give a number"),
        ("E[gap] <= 1", {"step": "1/log(T - 1)"}, "with T = 2: step is undefined"),
        ("E[gap] = O(1)", {"let": {"T": 100}}, "to fix the horizon"),
        ("E[gap] = O(1)", {"step": "1 - 2*n/T"}, "must be 0 or more"),
        ("E[gap] = O(1)", {"iterate": "suffix(2)"}, "1 at most"),
        ("E[gap] = O(1)", {"iterate": "weighted(5 - n)"}, "0 or more"),
        ("E[mean(x)] = O(1)", {"loss": "norm(x)^2", "dimension": 2}, "not a vector"),
        ("E[gap] = O(1)", {"vary": {"p": "0..1"}}, "used by no formula"),
        ("E[gap] = O(n^-p)", {"vary": {"p": "1..0"}}, "from low to high"),
        ("E[gap] = O(n^-p)", {"vary": {"p": [1]}, "let": {"p": 1}}, "in both"),
        ("E[gap] = O(1)", {"step": "c", "vary": {"c": "-1..1"}}, "with c = -1: step is -1"),
        ("E[gap] = O(1)", {"loss": "quadratic", "start": 1}, "sets its own start"),
        ("E[gap] = O(1)", {"loss": "quadratik"}, "did you mean 'quadratic'"),
    ],
)
def test_bad_input_names_its_cause(claim, keys, cause):
    with pytest.raises(InputError, match=cause):
        check(claim, Experiment(**{**SQUARE, **keys}))


WORDS = [
    "E[",
    "Q[",
    "]",
    ", 0.9",
    "gap",
    "=",
    "<",
    "O(",
    ")",
    "1/n",
    " ",
    "versus",
    "T",
    "**",
    "≤",
    "Θ(",
    "x",
]


@given(st.text() | st.lists(st.sampled_from(WORDS), max_size=9).map("".join))
def test_a_claim_reads_back_as_it_is_printed(text):
    try:
        claim = parse(text)
    except InputError:
        return
    assert parse(spelling.tidy(text)) == claim


def test_quantile_limits_and_errors_have_their_stated_level(seed):
    values, true = np.random.default_rng(seed).exponential(size=(4000, 1000)), -np.log(0.1)
    low, high = quantile_limits(values, 0.9, 0.05, 0.05)
    assert 0.025 < np.mean(low > true) < 0.065
    assert 0.025 < np.mean(high < true) < 0.065
    # For the median of 20 values, the usual 96% interval is from the 6th to the 15th.
    assert np.ravel(quantile_limits(np.arange(1.0, 21)[None], 0.5, 0.025, 0.025)).tolist() == [6, 15]
    pseudo = pseudo_values(values, 0.9)
    assert pseudo.std(1).mean() / 1000**0.5 == pytest.approx(pseudo.mean(1).std(), rel=0.1)
