"""Results from the literature: schemes with oracles and draws, and claims as papers state them."""

import tomllib
from pathlib import Path

import pytest

from ratecheck import Experiment, check, sweep

CASES = [
    case
    for name in ("schemes.toml", "papers.toml")
    for case in tomllib.loads(Path(__file__).with_name(name).read_text("utf-8"))["case"]
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
@pytest.mark.parametrize(("side", "verdict"), [("true", "supported"), ("false", "refuted")])
def test_verdict(case, side, verdict, seed):
    """A claim that is known to stay open says why, and must still never be judged wrongly."""
    open_, experiment = side in case.get("undecided", {}), Experiment.from_keys(tomllib.loads(case["file"]))
    result = check(case[side], experiment, seed=seed, alpha=1e-5, budget=2**28 if open_ else None)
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
