import numpy as np
import pytest

from ratecheck import Experiment, InputError, run
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of


def system(**keys):
    return read_system(Experiment(**{"loss": "x^2/2", "step": 0.1, **keys}))


def path(metric="x", steps=4, **keys):
    experiment = Experiment(**{"loss": "x^2/2", "step": "0.5/n", "noise": "none", **keys})
    return run(metric, experiment, steps=steps, engine="cpu").curve.mean


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, [1, 1 / 2, 3 / 8, 5 / 16]),
        ({"step": lambda n: 0.5 / n}, [1, 1 / 2, 3 / 8, 5 / 16]),
        ({"method": "MSGD(0.5)"}, [1, 1 / 2, 1 / 8, -1 / 12]),
        ({"method": "msgd(0.5)", "initial": {"v": 1}}, [1, 0, -1 / 2, -2 / 3]),
        ({"method": "shb(0.5)"}, [1, 3 / 4, 19 / 32, 63 / 128]),
        ({"method": "nesterov(0.5)"}, [1, 1 / 2, 3 / 16, 5 / 192]),
        ({"method": "iterate_averaging(1/(n + 1))"}, [1, 3 / 4, 29 / 48, 583 / 1152]),
        ({"iterate": "average"}, [1, 3 / 4, 5 / 8, 35 / 64]),
        ({"domain": "box(0.4, 2)"}, [1, 1 / 2, 0.4, 0.4]),
        ({"loss": "-x", "start": 0, "domain": "ball(0.8)"}, [0, 1 / 2, 3 / 4, 0.8]),
        ({"step": "gap/g_sq"}, [1, 1 / 2, 1 / 4, 1 / 8]),
        ({"step": "0.5/g_sq_sum"}, [1, 1 / 2, 3 / 10, 3 / 10 * (1 - 0.5 / 1.34)]),
        ({"rule": {"state": {"k": 0}, "update": ["k += 1", "x -= g/(k + 1)"]}}, [1, 1 / 2, 1 / 3, 1 / 4]),
    ],
)
def test_first_steps_worked_by_hand(keys, expected):
    assert path(**keys) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("keys", "minimizer"),
    [
        ({"loss": "(x1 - 1)^2/2 + 2*(x2 + 3)^2 + 7"}, [1, -3]),
        ({"loss": "x^2/2 - x/3"}, [1 / 3]),
        ({"loss": "(x - 4)^2 + 3*sin(x - 4)^2"}, [4]),
        ({"loss": "(x1 - 2)^4 + abs(x2 + 0.5)"}, [2, -0.5]),
        ({"loss": "(a*x - b)^2", "data": [[1, 1], [1, 3]]}, [2]),
    ],
)
def test_minimisers_that_are_certain_are_found(keys, minimizer):
    assert system(**keys).objective.minimizer == pytest.approx(minimizer, abs=1e-14)


@pytest.mark.parametrize("loss", ["x^4 - 3*x^2 + x", "exp(-x)", "-x^2", "log(1 + exp(x))", "x"])
def test_other_minimisers_are_asked_for(loss):
    with pytest.raises(InputError, match="give minimizer"):
        metric_of(system(loss=loss), "gap")


def test_a_gap_needs_only_the_least_value_but_a_distance_needs_the_point():
    wells = system(loss="(x^2 - 1)^2", start=2)
    assert metric_of(wells, "gap")
    with pytest.raises(InputError, match="several minimisers"):
        metric_of(wells, "dist_sq")


def test_a_run_that_finds_a_lower_loss_refuses_the_minimiser():
    narrow_well = "x^2 - 400*exp(-100*(x - 7)^2)"
    with pytest.raises(InputError, match="not a minimiser"):
        path("gap", loss=narrow_well, start=7.01, minimizer=0, step=1e-5, steps=50)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"step": None}, "'step' is missing"),
        ({"step": "0.1 - n/100"}, "step is -0.01 at n = 11"),
        ({"step": "1/log(n)"}, "step is undefined at n = 1"),
        ({"step": [1]}, "formula in quotes"),
        ({"loss": "log(x)", "start": -1}, "undefined at the start"),
        ({"loss": "x1^2 + x2^2", "start": [1, 2, 3]}, "start has 3 coordinates, and x has 2"),
        ({"start": [1, 2]}, r"add it up with sum"),
        ({"loss": "x0^2"}, "count from x1"),
        ({"loss": "x999999999"}, "dimension may be"),
        ({"loss": "n*x^2"}, "unknown name 'n'"),
        ({"start": ["one"]}, "start must be a number"),
        ({"start": "one"}, "unknown name 'one'"),
        ({"start": [np.nan]}, "not finite"),
        ({"minimizer": 0.01}, "not a minimiser"),
        ({"start": 3, "domain": "ball(1)"}, "outside the domain"),
        ({"domain": "box(1, -1)"}, "lo must be under hi"),
        ({"method": "mgsd(0.9)"}, "did you mean 'msgd'"),
        ({"method": "msgd"}, r"write msgd\(alpha\)"),
        ({"noise": "gaussian(1, 2)"}, "too many arguments"),
        ({"noise": "pareto(-1, 1)"}, "must be positive"),
        ({"noise": "minibatch(2)"}, "needs a loss over data"),
        ({"let": {"n": 3}}, "would hide"),
        ({"let": 3}, "must be a table"),
        ({"initial": {"v": 1}}, "rule's state"),
        ({"method": "sgd", "rule": {"update": ["x = x"]}}, "not both"),
        ({"rule": {"update": ["x - g"]}}, "not an assignment"),
        ({"rule": {"updates": []}}, "did you mean 'update'"),
        ({"from_": 5, "to": 2}, "no larger than"),
        ({"data": [[1, 2], [3]]}, "equal length"),
    ],
)
def test_bad_experiments_name_their_cause(keys, cause):
    with pytest.raises(InputError, match=cause):
        system(**keys)


def test_keys_that_are_misspelt_or_slipped_under_a_table():
    with pytest.raises(InputError, match="did you mean 'minimizer'"):
        Experiment.from_keys({"minimiser": 0})
    with pytest.raises(InputError, match=r"'step' is under \[let\]"):
        Experiment.from_keys({"let": {"c": 1, "step": "c/n"}})


@pytest.mark.parametrize("ridge", ["0.1*norm(x)^2/2", "0.05*dot(x, x)", "0.1/2*sum(x*x)", "0.05*x1*x1"])
@pytest.mark.parametrize(
    "fit", ["log(1 + exp(-(2*b - 1)*dot(a, x)))", "log(1 + exp(dot(a, x))) - b*dot(a, x)"]
)
def test_ridge_logistic_regression_as_a_formula_finds_its_minimiser(fit, ridge):
    """With one row (1, 1), the minimiser solves 0.1*x = 1/(1 + e^x)."""
    (x,) = read_system(Experiment(loss=f"{fit} + {ridge}", data=[[1, 1]], step=1)).objective.minimizer
    assert 0.1 * x == pytest.approx(1 / (1 + np.exp(x)))


def test_a_separable_quadratic_finds_its_minimiser_in_any_dimension():
    system = read_system(Experiment(loss="sum((x - index)^2/index^2)/2 - 7", dimension=10_000, step=1))
    assert system.objective.minimizer == pytest.approx(np.arange(1, 10_001))


def test_a_long_chain_of_names():
    let = {"c0": 1} | {f"c{i}": f"c{i - 1} + 1" for i in range(1, 2000)}
    assert read_system(Experiment(loss="x^2", step="c1999", let=let)).schedule(1) == 2000


def test_a_sum_over_a_vector_of_one_coordinate_is_read():
    system = read_system(Experiment(loss="sum(w*x^2)", step="1/sum(w*n)", let={"w": "2*index"}))
    assert system.schedule(4) == 1 / 8
