import dataclasses
import re

import numpy as np
import pytest

from ratecheck import Experiment, check, run, sweep
from ratecheck.regression import baseline
from ratecheck.regression.compare import Gate
from ratecheck.results import document

BASE = Experiment(loss="x^2/2", step="1/sqrt(n)")


@pytest.fixture(scope="module")
def measure(seed):
    def result(own_seed, claim="E[gap] = O(n^-0.3)", precise=True, engine="cpu", **keys):
        return check(claim, BASE.updated(keys), seed=10 * seed + own_seed, engine=engine, precise=precise)

    return result


@pytest.fixture(scope="module")
def gate(measure):
    return Gate([measure(0)])


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        ({}, "unchanged"),
        ({"engine": "exact"}, "unchanged"),  # which goes on for twenty more octaves
        ({"claim": "E[gap] = O(1)"}, "unchanged"),
        ({"noise": "gaussian(sqrt(1.15))"}, "regression"),
        ({"noise": "gaussian((n/256)^0.025)"}, "regression"),  # the same level, and a slope 0.05 flatter
        ({"noise": "gaussian(0.9)"}, "improvement"),
        ({"claim": "E[gap] = O(1/n)"}, "regression"),
    ],
)
def test_changes(gate, measure, keys, change):
    found = gate.one("claim", measure(1, **keys))
    assert found.change == change, found.reason
    assert bool(found.differences) == bool(keys.keys() - {"engine"})


@pytest.mark.parametrize(("precise", "change"), [(False, "too weak"), (True, "unchanged")])
def test_a_weak_comparison_says_so_and_more_paths_mend_it(seed, precise, change):
    experiment = BASE.updated({"step": "2/(n + 3)"})
    old, new = (
        run("gap", experiment, paths=512, seed=10 * seed + i, engine="cpu", precise=precise) for i in (0, 1)
    )
    assert Gate([old]).one("claim", new).change == change


def test_rounding_alone_is_no_regression_where_it_steers_the_path(seed):
    """Without noise, subgradient steps about a kink are chaotic. Last bits stand for another processor."""
    random = np.random.default_rng(seed)

    def result(center):
        center = center * (1 + 2e-16 * random.integers(-1, 2, 16))
        keys = {"loss": "norm(x - center)", "let": {"center": center}, "minimizer": center, "noise": "none"}
        keys |= {"start": -4 * np.sign(center), "step": "16/sqrt(n)", "domain": "box(-4, 4)", "to": 4096}
        return check("E[gap] <= 100/sqrt(n)", Experiment(**keys), engine="cpu")

    def without_errors(result):
        levels = [dataclasses.replace(one, log_mean_error=0, slope_error=0) for one in result.levels[""]]
        return dataclasses.replace(result, levels={"": levels})

    def changes(groups):
        return {Gate([old]).one("claim", new).change for group in groups for old in group for new in group}

    groups = [[result(center) for _ in range(4)] for center in random.uniform(-3, 3, (16, 16))]
    assert changes(groups) <= {"unchanged", "too weak"}
    assert "regression" in changes([list(map(without_errors, group)) for group in groups])


def test_a_kink_that_steers_nothing_costs_no_power(measure):
    keys = {"loss": "max(x, 0)^4 + x^4", "noise": "none", "claim": "E[gap] = O(1)", "domain": "box(-2, 2)"}
    found = Gate([measure(0, step="0.1/sqrt(n)", **keys)]).one(
        "claim", measure(0, step="0.096/sqrt(n)", **keys)
    )
    assert found.change == "regression", found.reason


def test_a_baseline_that_took_no_more_paths_is_known_as_the_same_run(seed):
    experiment = BASE.updated({"step": "2/(n + 3)"})
    old, new = (run("gap", experiment, paths=512, seed=seed, precise=precise) for precise in (False, True))
    assert Gate([old]).one("claim", new).change == "unchanged"


@pytest.mark.parametrize(
    ("claim", "keys", "worse"),
    [
        ("gap -> 0 a.s.", {}, {"noise": "gaussian(1.1)"}),
        ("P(tau(gap < 0.01) >= n) = O(1/n)", {"step": 0.1}, {"step": 0.08}),
        ("E[gap] = O(1)", {"step": "c/(n + 3)", "vary": {"c": [2, 3]}}, {"noise": "gaussian(1.1)"}),
    ],
)
def test_other_kinds_of_check_are_precise_enough_on_a_fresh_seed(measure, claim, keys, worse):
    gate = Gate([measure(0, claim, **keys)])
    found = [gate.one("claim", measure(1, claim, **keys | more)) for more in ({}, worse)]
    assert [one.change for one in found] == ["unchanged", "regression"], [one.reason for one in found]


def test_a_range_that_has_moved_is_too_weak():
    old, moved, longer = (
        check("E[gap] = O(1)", BASE.updated({"step": "c/n", "vary": {"c": values}}))
        for values in ([0.2, 1], [0.1, 1], [0.2, 0.5, 1])
    )
    assert [Gate([old]).one("claim", new).change for new in (moved, longer)] == ["too weak", "unchanged"]


def test_a_sweep_is_compared_cell_by_cell():
    old, new = (
        sweep("E[gap] = O(1)", BASE.updated({"step": step, "vary": {"c": [0.2, 0.4, 1]}}))
        for step in ("c/n", "min(c, 0.45)/n")
    )
    assert Gate([old]).one("claim", old).change == "unchanged"
    for saved in (old, dataclasses.replace(old, levels={})):  # as 0.1.0 saved it
        found = Gate([saved]).one("claim", new)
        assert found.change == "regression"
        assert re.search(r"exponent \+0\.1\d* \(1 of 3 cells\)", found.size)  # from n^-1 to n^-0.9


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (["a"], ["claims/a"], ["unchanged"]),
        (["p/test.py::t", "p/test.py::t #2"], ["test.py::t", "test.py::t #2"], ["unchanged"] * 2),
        (["a"], ["a", "claims/a"], ["new", "unchanged"]),
        (["a"], ["x/a", "y/a"], ["missing", "new", "new"]),
        (["x/a"], ["y/a"], ["missing", "new"]),
        (["data"], ["claims/a"], ["missing", "new"]),
    ],
)
def test_ids_from_another_root_match_where_that_is_beyond_doubt(gate, old, new, changes):
    before, after = ([dataclasses.replace(gate.baseline["claim"], id=id) for id in ids] for ids in (old, new))
    assert [one.change for one in Gate(before).all(after)] == changes


def test_new_and_missing_checks_are_listed(gate, measure):
    found = gate.all([dataclasses.replace(measure(0), id="other")])
    assert [(one.key, one.change) for one in found] == [("claim", "missing"), ("other", "new")]


def test_an_update_changes_only_what_changed(tmp_path, measure):
    path = tmp_path / "baseline.json"

    def updated(**results):
        gate = Gate(document.load(path).results if path.exists() else [])
        gate.left_out = {"a"}
        baseline.update(path, gate, [dataclasses.replace(r, id=name) for name, r in results.items()], {})
        return path.read_text()

    first = updated(a=measure(0), b=measure(1))
    assert updated(b=measure(2)) == first
    assert updated(b=measure(2, "E[gap] = O(1/n)"), c=measure(2, "E[gap] = O(1/n)")) == first
    changed = updated(b=measure(2, noise="gaussian(2)"))
    assert changed != first
    assert changed.partition('"id": "b"')[0] == first.partition('"id": "b"')[0]
