import tomllib

import pytest

from ratecheck import Experiment, check, sweep

CLAIM = "E[gap] = O(1/n)"


def varied(step, **vary):
    return Experiment(loss="x^2/2", step=step, vary=vary)


def replayed(result):
    keys = tomllib.loads(result.claim_file)
    return check(keys.pop("claim"), Experiment.from_keys(keys), seed=12345).verdict


def test_a_counterexample_replays(seed):
    result = check(CLAIM, varied("c/(n + 1)", c="0.2..1.5"), seed=seed)
    assert (result.verdict, result.counterexample, replayed(result)) == ("refuted", {"c": 0.2}, "refuted")


def test_a_narrow_failure_inside_a_range_is_found_and_rounded(seed):
    """E[x_2^2] is the noise's variance, which passes the bound only for c from 0.68 to 0.72."""
    experiment = varied(1, c="0..2").updated({"noise": "gaussian(sqrt(2 - abs(c - 0.7)))", "at": 2})
    result = check("E[dist_sq] <= 1.98", experiment, seed=seed)
    assert (result.verdict, result.counterexample) == ("refuted", {"c": 0.7})


def test_a_true_claim_says_how_many_instances_it_tried(seed):
    result = check(CLAIM, varied("c/(n + 1)", c="0.7..1.5"), seed=seed)
    assert (result.verdict, result.undecided, result.counterexample) == ("supported", 0, None)
    assert f"no counterexample in {result.instances} instances, of which 0 stayed" in result.reason
    assert result.instances > 15


def test_an_undecided_instance_that_looks_false_withholds_support():
    """At c = 0.3 the exponent is off by 0.03, which is under the margin."""
    assert check("E[gap] = O(n^-0.63)", varied("c/(n + 1)", c="0.3..1.5")).verdict == "inconclusive"


@pytest.mark.parametrize(("let", "verdict"), [({}, "refuted"), ({"mu": 1, "L": 8}, "supported")])
def test_a_family_spans_decades_of_curvature_unless_let_narrows_it(let, verdict, seed):
    """Steps 2/n give the rate 1/n only where mu is over 1/4."""
    result = check(CLAIM, Experiment(loss="quadratic", step="2/(n + 40)", let=let), seed=seed)
    assert result.verdict == verdict
    assert ("L from" in result.reason) == bool(let)


def test_many_exact_bounds_do_not_fail_by_chance(seed):
    keys = {"noise": "gaussian(s)", "from": 2, "to": 6, "vary": {"s": "1..9"}}
    experiment = varied("1/n").updated(keys)
    verdicts = [
        check(f"E[dist_sq] <= {c}*s^2/(n - 1)", experiment, seed=seed, engine="cpu").verdict for c in (1, 0.9)
    ]
    assert verdicts == ["supported", "refuted"]


def test_a_family_shrinks_to_few_dimensions(seed):
    """Steps of 1/(n + 9) give 1/n only where the least curvature is over 1/2."""
    result = check(CLAIM, Experiment(loss="Quadratic", step="0.6/(n + 9)"), seed=seed)
    assert (result.verdict, result.counterexample, replayed(result)) == (
        "refuted",
        {"loss": "quadratic", "dimension": 1},
        "refuted",
    )
    assert check(CLAIM, Experiment(loss="quadratic", step="1/(mu*n + L)"), seed=seed).verdict == "supported"


def test_a_sweep_maps_the_exponent():
    experiment = Experiment(loss="x^2/2", method="msgd(m)", step="0.1/n", vary={"m": [0, 0.5, 0.9]})
    cells = sweep(CLAIM, experiment).cells
    assert [cell.measured for cell in cells] == pytest.approx([-0.2, -0.4, -1], abs=0.01)
    assert [(cell.claimed, cell.verdict) for cell in cells] == [
        (-1, "refuted"),
        (-1, "refuted"),
        (-1, "supported"),
    ]
