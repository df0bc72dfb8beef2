"""Each kind of claim, and what an inconclusive answer says."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ratecheck import Experiment, InputError, check, run
from ratecheck.claims.parse import parse


@pytest.fixture
def judge(seed):
    def verdict(claim, engine="cpu", budget=None, margin=0.05, **keys):
        experiment = Experiment(**{"loss": "x^2/2", **keys})
        return check(claim, experiment, seed=seed, engine=engine, budget=budget, margin=margin)

    return verdict


WAVY = {"loss": "x^2 + 3*sin(x)^2", "method": "msgd(0.9)", "step": "0.02/sqrt(n)"}
HEAVY_START = {"method": "msgd(0.5)", "step": "0.25/n", "start": 1.5}


@pytest.mark.parametrize(
    ("claim", "keys", "verdict"),
    [
        ("E[grad_sq] = O(1/sqrt(n))", WAVY, "supported"),
        ("E[grad_sq] = O(n^-0.6)", WAVY, "refuted"),
        ("E[grad_sq] = O(n^-0.4)", WAVY, "supported"),
        ("E[grad_sq] = Omega(n^-0.4)", WAVY, "refuted"),
        ("E[grad_sq] = Omega(n^-0.6)", WAVY, "supported"),
        ("E[grad_sq] = O(0.9^n)", WAVY, "refuted"),
        ("E[gap] = O(1/n)", {"step": "0.01/sqrt(n)"}, "refuted"),
        ("E[gap] = O(1/n)", {"step": "0.1/(1 + n/20000)"}, "supported"),
        ("E[gap] = O(1/n)", {"step": "0.5/n", "engine": "exact"}, "refuted"),  # by a log factor
        ("E[gap] = O(n^-1.9)", {"step": "1/(n + 1)", "noise": "gaussian(1e-4)"}, "refuted"),
        ("E[gap] = O(n^-0.2)", {"step": "2/(n*log(n + 9))"}, "refuted"),
        (
            "E[gap] = O(n^-0.6)",
            {"loss": "(x - 2)^2/2", "method": "torch_sgd(weight_decay=1e-4)", "step": "n^-0.6"},
            "refuted",
        ),
        ("E[gap] = O(0.1^n)", {"noise": "none", "step": 1}, "supported"),
        ("E[gap] = Omega(1/n)", {"noise": "none", "step": 0.5}, "refuted"),
        (
            "E[gap] = O(0.5^n)",
            {"loss": "sqrt(1 + x^2)", "start": 300, "noise": "none", "step": 0.5},
            "supported",
        ),
        (
            "E[gap] = O(0.2^n)",
            {"loss": "sqrt(1 + x^2)", "start": 300, "noise": "none", "step": 0.5},
            "refuted",
        ),
        ("E[gap] <= 0.6/sqrt(n)", {"step": "1/sqrt(n)"}, "refuted"),
        ("E[gap] <= 0.6/sqrt(n)", {"step": "1/sqrt(n)", "from_": 3}, "supported"),
        ("E[gap] <= 1e5/n", {"step": "1/sqrt(n)"}, "refuted"),  # it fails near n = 1e11
        ("E[gap] <= 1e5/n", {"step": "1/sqrt(n)", "to": 1000}, "supported"),
        ("E[gap] <= 0.499", {"step": "0.1/n"}, "refuted"),  # at n = 1, with no allowance
        ("E[where(abs(x) < 1.7, 1, 0)] <= 0.9978", {"step": 0.5, "from_": 20, "to": 200}, "supported"),
        ("E[x] <= 0.8", {"step": 0.1, "start": -1, "to": 100}, "supported"),
        ("grad_norm -> 0 a.s.", {"step": "1/sqrt(n)"}, "supported"),
        ("grad_norm -> 0 a.s.", {"step": "0.5/n"}, "supported"),
        ("grad_norm -> 0 a.s.", {"step": 0.2}, "refuted"),
        ("grad_norm -> 0 a.s.", {"step": 0.2, "noise": "none"}, "supported"),
        ("grad_norm -> 0 a.s.", {"step": 0.2, "noise": "gaussian(abs(x))"}, "supported"),
        ("grad_norm -> 0 a.s.", {"step": 2.5}, "refuted"),
        ("grad_norm -> 0 a.s.", {"step": "1/sqrt(n)", "noise": "spikes(1/n, sqrt(n))"}, "refuted"),
        ("grad_norm -> 0 a.s.", {"step": "1/sqrt(n)", "noise": "spikes(1/n, n^0.3)"}, "supported"),
        (
            "gap -> 0 a.s.",
            {
                "loss": "(x^2 - 1)^2*x^2 + x^2/50",
                "minimizer": 0,
                "noise": "uniform(1)",
                "step": "0.1/sqrt(n)",
            },
            "refuted",
        ),
        ("grad_sq <= 0.2 i.o.", {"step": 0.7, "noise": "rademacher(1)"}, "supported"),
        ("grad_sq <= 0.2 i.o.", {"step": 0.75, "noise": "rademacher(1)"}, "refuted"),
        ("P(tau(grad_sq < 1) >= n) = O(n^-4)", HEAVY_START, "supported"),
        ("P(tau(grad_sq < 1) >= n) = O(n^-2)", {**HEAVY_START, "noise": "pareto(2.5, 1)"}, "refuted"),
        (
            "P(tau(gap < 0.02) >= n) = O(1/n)",
            {"step": "0.02/n^0.7", "budget": 2**26},
            "supported",
        ),  # hits late
        ("P(tau(gap < 0.01) >= n) = O(0.5^n)", {"noise": "none", "step": 0.1}, "supported"),
    ],
)
def test_verdicts(judge, claim, keys, verdict):
    result = judge(claim, **keys)
    assert result.verdict == verdict, result.reason


@pytest.mark.parametrize(
    ("claim", "keys", "cause"),
    [
        (
            "E[gap] = O(1/T)",
            {"step": "0.001/sqrt(T)", "budget": 2**28},
            "slowest direction relaxes only near",
        ),
        (
            "E[gap] <= 1e9/n",
            {"step": "0.1/(1 + n/20000)"},
            "formula in n takes its final form .* raise --budget to",
        ),
        ("E[gap] <= exp(-n/1e7) + 1/n", {"step": "1/n"}, "claimed rate takes its final form"),
        (
            "E[gap] = O(1/n)",
            {"step": "1/n", "method": "msgd(0.9999)", "budget": 2**28},
            "method's memory takes",
        ),
        ("E[gap] = O(1/n)", {"step": "100/sqrt(n)"}, "512 of 512 paths overflowed .* later steps"),
        ("E[gap] = O(1)", {"step": 0.5, "noise": "gaussian(2*abs(x))"}, "few paths carry the mean"),
        ("E[gap] = O(n^-0.63)", {"step": "0.3/n", "engine": "exact"}, "log factor"),
        (
            "E[grad_sq] = O(1)",
            {"loss": "x - log(x)", "step": 0.9, "noise": "gaussian(3*sqrt(x))"},
            "where the formulas are defined",
        ),
        (
            "E[gap] = O(1/n)",
            {"loss": "max(abs(x) - 0.001, 0)^2", "minimizer": 0, "step": "1/n^0.3", "budget": 2**26},
            "in a comparison, a term .* gains",
        ),
        (
            "E[gap] = O(0.5^n)",
            {"loss": "(x - 1)^2/2", "start": 2, "step": 0.5, "noise": "gaussian(1e-30)"},
            "rounding hides it",
        ),
        (
            "grad_norm -> 0 a.s.",
            {"step": "n^-0.41", "noise": "pareto(2.45, 1)", "budget": 2**27},
            "raise --budget|noise law",
        ),
        ("grad_sq <= 1e-14 i.o.", {"step": 0.5, "budget": 2**25}, "unbounded noise"),
        *(
            (claim, {"step": 0.1, "noise": "none", "start": 0}, "vacuous")
            for claim in ("E[gap] = O(1/n)", "E[gap] <= 1", "gap -> 0 a.s.")
        ),
        ("E[gap] = O(1/n)", {"step": 0.1, "noise": "none", "start": 0, "engine": "exact"}, "vacuous"),
        ("P(tau(gap < 9) >= n) = O(1/n)", {"step": 0.1}, "vacuous"),
    ],
)
def test_an_inconclusive_answer_names_its_cause(judge, claim, keys, cause):
    result = judge(claim, **keys)
    assert result.verdict == "inconclusive"
    assert re.search(cause, result.reason), result.reason


def test_the_budget_that_a_reason_names_settles_it(judge):
    claim, step = "E[gap] <= 9/sqrt(n)", "0.1/sqrt(n)"
    first = judge(claim, step=step, budget=2**24)
    assert first.verdict == "inconclusive"
    assert judge(claim, step=step, budget=float(first.reason.split()[-1])).verdict == "supported"


def test_a_smaller_margin_judges_smaller_errors(judge):
    keys = {"step": "n^-0.5", "engine": "exact"}
    assert judge("E[gap] = O(n^-0.53)", **keys).verdict != "refuted"
    assert judge("E[gap] = O(n^-0.53)", margin=0.02, **keys).verdict == "refuted"


@pytest.mark.parametrize("engine", ["cpu", "exact"])
def test_the_exponent_is_the_metrics_own(judge, engine):
    result = judge("E[gap] = O(1/n)", engine, step="0.3/n")
    assert (result.verdict, result.predicted_exponent) == ("refuted", -1)
    assert -0.7 < result.exponent.low < -0.6 < result.exponent.high < -0.5


def test_the_curve_is_the_mean_that_run_measures(judge, seed):
    result = judge("E[grad_sq] = O(1/sqrt(n))", **WAVY)
    measured = run(
        "grad_sq", Experiment(**WAVY), paths=result.paths, steps=256, seed=seed, engine="cpu"
    ).curve
    by_n = dict(zip(result.curve.n, result.curve.mean, strict=True))
    assert [measured.mean[measured.n.index(n)] for n in (1, 2, 256)] == pytest.approx(
        [by_n[1], by_n[2], by_n[256]]
    )


def test_overflowed_paths_are_counted_and_end_the_curve(seed):
    result = run(
        "gap", Experiment(loss="x^4", step=0.05, noise="gaussian(12)"), paths=500, steps=300, seed=seed
    )
    assert 0 < result.overflowed <= 500
    assert result.curve.n[-1] < 300


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("E[gap]=Θ(n^{−1/2})", "E[gap] = Theta(n^(-1/2))"),
        (" E[ gap ] = Ω( 1/n ) ", "E[gap] = Omega(1/n)"),
        ("E(norm(x - 1)**2) ≤ 2/n", "E[norm(x - 1)^2] <= 2/n"),
        ("𝔼[gap] ≤ 1/√n + √(2)", "E[gap] <= 1/sqrt(n) + sqrt(2)"),
        ("gap → 0 almost surely", "gap -> 0 a.s."),
        ("P(τ(gap<0.1)≥n)=O(1/n)", "P(tau(gap < 0.1) >= n) = O(1/n)"),
    ],
)
def test_claims_as_people_type_them(typed, clean):
    assert parse(typed) == parse(clean)


@pytest.mark.parametrize(
    ("claim", "cause"),
    [
        ("gap = O(1/n)", "write it like"),
        ("E[gap] = O(1/n) + O(1)", "one pair of brackets"),
        ("E[gaps] = O(1/n)", "did you mean 'gap'"),
        ("E[gap] = O(-1/n)", "must be positive"),
        ("E[gap] = O(x)", "unknown name 'x'"),
        ("E[gap] <= sqrt(n - 2)", "undefined at n = 1"),
        ("E[x - 3] = O(1)", "not negative"),
        ("E[n] = O(1)", "does not depend on the run"),
    ],
)
def test_bad_claims(judge, claim, cause):
    with pytest.raises(InputError, match=cause):
        judge(claim, step=0.1)


@given(
    st.text()
    | st.lists(st.sampled_from(["E[", "]", "gap", "=", "<=", "O(", ")", "1/n", " ", "->", "0", "a.s."])).map(
        "".join
    )
)
def test_any_text_is_a_claim_or_a_clear_error(text):
    try:
        assert parse(text).kind
    except InputError as error:
        message = str(error)
    else:
        return
    assert message.startswith("claim ")
