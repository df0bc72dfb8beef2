"""Geometric rates, whose factors are known in closed form."""

import math

import pytest

from ratecheck import Experiment, check, run
from ratecheck.regression import baseline
from ratecheck.regression.compare import Gate
from ratecheck.results import document

CLAIM = "E[gap] = O(0.99^n)"


def measure(claim=CLAIM, seed=0, engine="auto", **keys):
    experiment = Experiment(**{"loss": "x^2/2", "step": 0.5, "noise": "none", **keys})
    return check(claim, experiment, seed=seed, engine=engine, precise=True)


@pytest.fixture
def against(tmp_path):
    """Through a saved baseline, which is thinned and rounded."""

    def compare(old, new):
        baseline.update(path := tmp_path / "baseline.json", Gate([]), [old], {})
        return Gate(document.load(path).results).one("claim", new)

    return compare


def test_a_slower_factor_is_told_with_its_size(against):
    found = against(measure(), measure(step=0.01))
    assert (found.change, found.size) == ("regression", f"steps ×{math.log(0.5) / math.log(0.99):.3g}")
    assert "from 0.25 to 0.9801" in found.reason


@pytest.mark.parametrize(
    ("keys", "change"),
    [
        ({}, "unchanged"),
        ({"engine": "cpu"}, "unchanged"),
        ({"claim": "E[gap] <= 0.9^n"}, "unchanged"),  # other checkpoints, which go on past the floor
        ({"loss": "(x - 1)^2/2", "start": 2, "engine": "cpu"}, "unchanged"),  # a floor at 1e-32
        ({"step": 1 - 0.5**0.99}, "unchanged"),
        ({"step": 1 - 0.5**0.9}, "regression"),
        ({"step": 1 - 0.5**0.9, "claim": None}, "regression"),
        ({"step": 0.6}, "improvement"),
        ({"start": 3}, "regression"),
        ({"noise": "gaussian(0.1)", "claim": None}, "regression"),
    ],
)
def test_changes(against, keys, change):
    found = against(measure(), measure(**keys))
    assert found.change == change, found.reason


def test_a_curve_that_swings(against):
    """Under momentum m the factor is m, whatever the step, which sets only the pace of the swings."""
    old = measure(method="msgd(0.9)", step=0.05)
    assert against(old, old).change == "unchanged"
    assert against(old, measure(method="msgd(0.9)", step=0.06)).change != "regression"
    assert against(old, measure(method=f"msgd({0.9**0.9})", step=0.05)).change == "regression"


def test_under_noise_on_fresh_seeds(against, seed):
    """The factor is (1 - h)² + h²/4, and 0.65^0.9 at h = 0.1816."""
    old, same, slower = (
        measure(seed=10 * seed + i, engine="cpu", step=step, noise="gaussian(abs(x)/2)")
        for i, step in enumerate((0.2, 0.2, 0.1816))
    )
    assert [against(old, new).change for new in (same, slower)] == ["unchanged", "regression"]


def test_the_instances_of_a_search(against):
    old, new = (measure(step=step, vary={"h": [0.2, 0.5]}) for step in ("h", "min(h, 0.4)"))
    found = against(old, new)
    assert (found.change, found.size) == ("regression", "steps ×1.36 (1 of 2 instances)")


def test_paths_that_now_overflow_with_no_claim(against):
    old, new = (run("gap", Experiment(loss="x^2/2", step=h), paths=64, engine="cpu") for h in (0.5, 3))
    assert "64 of 64 paths overflow" in against(old, new).reason
    assert [against(*pair).change for pair in ((old, new), (new, new))] == ["regression", "unchanged"]
