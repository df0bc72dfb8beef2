"""Results from the literature: schemes with oracles and draws, and claims as papers state them."""

import tomllib
from pathlib import Path

import pytest

from ratecheck import Experiment, InputError, check, run, sweep

CASES = [
    case
    for name in ("schemes.toml", "papers.toml")
    for case in tomllib.loads(Path(__file__).with_name(name).read_text("utf-8"))["case"]
]


@pytest.mark.one_in(6)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
@pytest.mark.parametrize(("side", "verdict"), [("true", "supported"), ("false", "refuted")])
def test_verdict(case, side, verdict, seed):
    """A claim that is known to stay open says why, and must still never be judged wrongly."""
    open_, experiment = side in case.get("undecided", {}), Experiment.from_keys(tomllib.loads(case["file"]))
    result = check(
        case[side], experiment, seed=seed, alpha=1e-5, budget=2**28 if open_ else case.get("budget")
    )
    assert result.verdict in (verdict, "inconclusive" if open_ else verdict), result.reason


GAME = Experiment(field=["h*x1 + x2", "h*x2 - x1"], step="1/(n + 2)")


def test_a_search_over_a_field(seed):
    """Steps 1/n give n^-min(1, 2h)."""
    results = [
        check("E[dist_sq] = O(1/n)", GAME.updated({"vary": {"h": h}}), seed=seed)
        for h in ("0.7..2", "0.2..2")
    ]
    assert [result.verdict for result in results] == ["supported", "refuted"]
    keys = tomllib.loads(results[1].claim_file)
    assert check(keys.pop("claim"), Experiment.from_keys(keys), seed=seed).verdict == "refuted"


def test_a_sweep_over_a_field(seed):
    result = sweep("E[dist_sq] = O(1/n)", GAME.updated({"vary": {"h": [0.2, 1]}}), seed=seed)
    assert [cell.measured for cell in result.cells] == pytest.approx([-0.4, -1], abs=0.03)


def test_a_search_over_a_family(seed):
    storm = Experiment(
        loss="quadratic", method="storm(1/sqrt(n))", step="0.2/(L*sqrt(n))", let={"mu": 1, "L": 2}
    )
    assert check("E[gap] = O(n^-0.8)", storm, seed=seed).verdict == "refuted"


def test_variance_reduction_against_sgd(seed):
    svrg = Experiment.from_keys(tomllib.loads(CASES[0]["file"])).updated(
        {"versus": {"method": "sgd"}, "at": [200]}
    )
    verdicts = [check(f"E[dist_sq] {sign} versus", svrg, seed=seed).verdict for sign in "<>"]
    assert verdicts == ["supported", "refuted"]


def test_a_draw_leaves_the_noise_as_it_was(seed):
    rule = {"update": ["x = x - step*g*where(uniform() < 2, 1, 0)"]}
    same = Experiment(loss="x^2 + sin(x)", step=0.1, to=50, versus={"rule": rule})
    assert check("x == versus", same, seed=seed).verdict == "supported"


@pytest.mark.parametrize(
    ("claim", "keys", "message"),
    [
        ("limit(E[gap]) = O(h) as h -> 0", {}, "no formula uses 'h'"),
        ("limit(E[gap]) = O(h) as h -> 1", {"step": "h"}, "write an order in a parameter like"),
        ("limit(E[gap]) = O(h) as h -> 0", {"step": "h", "vary": {"h": [0.1, 0.2]}}, "5 values"),
        ("limit(E[gap]) = O(h/n) as h -> 0", {"step": "h"}, "unknown name 'n'"),
        ("steps_to(E[gap]) = O(h) as h -> 0", {"step": "h"}, "write it like"),
        ("sqrt(n)*x1 -> N(0, 4)", {}, "could take a variance"),
        ("sqrt(n)*x1 -> normal(4)", {}, "standard deviation"),
        ("sqrt(n)*x1 -> normal(0, 1)", {"noise": "none"}, "needs a standard deviation above 0, noise"),
        ("E[gap] = o(1/n)", {}, "little o is for paths"),
        ("E[gap] -> 1/n", {}, "unknown name 'n'"),
        ("E[gap] -> 1", {"to": 100}, "'to' has an effect only"),
        ("E[gap] = O(1/n)", {"at": [100]}, "two values of n"),
    ],
)
def test_bad_claims_are_refused_by_name(claim, keys, message):
    with pytest.raises(InputError, match=message):
        check(claim, Experiment(**{"loss": "x^2/2", "step": "1/n", **keys}))


def test_a_run_of_many_paths_keeps_only_groups(seed):
    """The mean square of a running mean of n - 1 standard normals."""
    result = run("dist_sq", Experiment(loss="x^2/2", step="1/n"), paths=200_001, steps=17, seed=seed)
    assert result.paths == 200_001
    assert result.curve.mean[-1] == pytest.approx(1 / 16, rel=5 * (2 / 200_001) ** 0.5)
    assert result.curve.high[-1] - result.curve.mean[-1] == pytest.approx(1.96 * 1e-5**0.5 / 16, rel=0.1)
