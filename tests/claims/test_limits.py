"""Claims about the limit, of known truth. No `--test-seed` should give a wrong verdict."""

import tomllib
from pathlib import Path

import pytest

from ratecheck import Experiment, check
from ratecheck.diagnostics import checklist
from ratecheck.diagnostics.conditions import Reading

CASES = {
    case["id"]: case
    for case in tomllib.loads(Path(__file__).with_name("limits.toml").read_text("utf-8"))["case"]
}
PINNED = [case for case in CASES.values() if "caught_by" in case]


def judged(case, seed, **settings):
    keys = tomllib.loads(case["file"])
    return check(keys.pop("claim"), Experiment.from_keys(keys), seed=seed, alpha=1e-5, **settings)


@pytest.mark.one_in(5)
@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_verdict(case, seed):
    decided = case["ordinary"] and "undecided" not in case
    result = judged(case, seed, budget=None if decided else 2**29)
    assert result.verdict in (case["truth"], case["truth"] if decided else "inconclusive"), result.reason


@pytest.mark.parametrize("case", PINNED, ids=lambda case: case["id"])
def test_a_trap_is_sprung_without_its_condition(case, seed):
    """A trap may be missed by luck on one seed, so it gets three."""
    (condition,) = (one for one in checklist.CONDITIONS if one.name == case["caught_by"])
    assert judged(case, seed, engine="cpu", budget=2**29).verdict in (case["truth"], "inconclusive")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(condition), "read", lambda _: Reading(True, "switched off"))
        verdicts = (judged(case, seed + i, engine="cpu", budget=2**29).verdict for i in range(3))
        assert any(verdict not in (case["truth"], "inconclusive") for verdict in verdicts)


def test_each_condition_is_needed_by_some_case():
    assert {case["caught_by"] for case in PINNED} == {one.name for one in checklist.CONDITIONS}


def test_a_result_lists_its_conditions_and_says_from_when_the_rate_holds(seed):
    """Steps 0.01/n^0.9 add up to 0.1*n^0.1, which must reach about 10 for the start to be forgotten."""
    result = check("E[gap] = O(n^-0.9)", Experiment(loss="x^2/2", step="0.01/n^0.9", start=30), seed=seed)
    assert result.verdict == "supported"
    assert [one.name for one in result.conditions if one.holds] == [one.name for one in checklist.CONDITIONS]
    assert 1e17 < result.far.from_n < 1e27
    assert "from about n = " in result.reason
