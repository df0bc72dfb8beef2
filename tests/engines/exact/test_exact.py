"""The exact engine against closed forms, and the cpu engine against it."""

import numpy as np
import pytest
from scipy import stats

from ratecheck import Experiment, InputError, run
from ratecheck.engines.exact import moments

ROWS = np.random.default_rng(1).normal(size=(6, 3))
BOWL = {"loss": "(x1 - 1)^2/2 + (x2 + 2)^2 + x3^2 + x1*x3/2", "step": "0.2/n^0.6"}
LINEAR = {
    "sgd": BOWL,
    "msgd": {**BOWL, "method": "msgd(0.9)", "noise": "uniform(2)", "initial": {"v": [1, 0, -1]}},
    "shb": {**BOWL, "method": "shb(1 - n^-0.5)", "noise": "rademacher(1 + 1/n)"},
    "nesterov": {**BOWL, "method": "nesterov(0.7)", "noise": "student_t(9, 1)"},
    "torch_sgd": {**BOWL, "method": "torch_sgd(0.8, 0.1, True, 0.3)", "noise": "pareto(9, 1)"},
    "averaging": {**BOWL, "method": "iterate_averaging(1/(n + 1))", "noise": "spikes(0.3, 2)"},
    "average": {**BOWL, "iterate": "average"},
    "multiplicative": {**BOWL, "method": "msgd(0.5)", "noise": "gaussian(sqrt(1 + x2^2/n))"},
    "minibatch": {
        "loss": "(dot(a, x) - b)^2/2",
        "data": ROWS,
        "noise": "minibatch(2)",
        "method": "msgd(0.5)",
        "step": "0.1/n^0.6",
    },
}


def largest_z(simulated, expected):
    error = (np.array(simulated.high) - simulated.mean) / 1.96 + 1e-12 * np.array(expected.mean)
    return np.max(abs(np.array(simulated.mean) - expected.mean) / error)


@pytest.mark.parametrize("engine", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", LINEAR)
def test_simulation_agrees_with_the_recursion(name, engine, seed):
    def curve(engine, **changes):
        return run(
            "dist_sq",
            Experiment(**{**LINEAR[name], **changes}),
            paths=20_000,
            steps=300,
            engine=engine,
            seed=seed,
        ).curve

    simulated = curve(engine)
    limit = stats.norm.isf(1e-5 / 2 / len(simulated.n))
    assert largest_z(simulated, curve("exact")) < limit
    assert largest_z(simulated, curve("exact", step=f"1.05*{LINEAR[name]['step']}")) > limit


def test_running_mean_has_its_closed_form_up_to_a_billion_steps():
    curve = run(
        "dist_sq", Experiment(loss="(x - 2)^2/2", start=5, step="1/(n + 1)"), steps=10**9, engine="exact"
    ).curve
    n = np.array(curve.n, float)
    truth = (9 + n - 1) / n**2
    np.testing.assert_allclose(np.array(curve.mean)[n <= 4096], truth[n <= 4096], rtol=1e-11)
    np.testing.assert_allclose(curve.mean, truth, rtol=1e-4)
    assert np.all((curve.low <= truth) & (truth <= curve.high))


def test_constant_step_has_its_limit():
    experiment = Experiment(loss="x^2/2", method="msgd(0.9)", step=0.1)
    assert run("grad_sq", experiment, steps=2**30, engine="exact").curve.mean[-1] == pytest.approx(
        0.1 * 1.9 / (0.1 * 3.7)
    )


def test_multiplicative_noise_has_its_factor():
    curve = run(
        "dist_sq", Experiment(loss="x^2/2", step=0.5, noise="gaussian(2*abs(x))"), steps=64, engine="exact"
    ).curve
    np.testing.assert_allclose(curve.mean, 1.25 ** (np.array(curve.n) - 1))


@pytest.mark.parametrize("name", ["msgd", "shb", "average", "multiplicative"])
def test_blocks_are_within_their_stated_error_of_single_steps(name, monkeypatch):
    blocks = run("gap", Experiment(**LINEAR[name]), steps=2**15, engine="exact").curve
    monkeypatch.setattr(moments, "STEPWISE", 2**15)
    steps = np.array(run("gap", Experiment(**LINEAR[name]), steps=2**15, engine="exact").curve.mean)
    assert np.all((blocks.low <= steps) & (steps <= blocks.high))
    np.testing.assert_allclose(blocks.mean, steps, rtol=3e-3)


@pytest.mark.parametrize(
    ("metric", "keys", "cause"),
    [
        ("gap", {"loss": "x^4"}, "quadratic loss"),
        ("gap", {"method": "adam"}, "linear rule"),
        ("gap", {"domain": "ball(2)"}, "no projection"),
        ("grad_norm", {}, "metric"),
        ("gap", {"noise": "pareto(1.5, 1)"}, "finite variance"),
        ("gap", {"noise": "gaussian(x^2)"}, "variance that is a quadratic"),
    ],
)
def test_it_refuses_what_is_not_linear(metric, keys, cause):
    with pytest.raises(InputError, match=cause):
        run(metric, Experiment(**{"loss": "x^2", "step": 0.1, **keys}), engine="exact")
