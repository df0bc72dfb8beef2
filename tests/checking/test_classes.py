"""Classes of functions, and searches that run their instances as paths."""

import tomllib

import numpy as np
import pytest

from ratecheck import Experiment, InputError, check, run, sweep
from ratecheck.instances.classes import members
from ratecheck.instances.space import Space
from ratecheck.model.build import read_system

CONSTANTS = {
    "smooth_convex": {"L": 3, "R": 2},
    "smooth_strongly_convex": {"L": 3, "mu": 0.5, "R": 2},
    "lipschitz_convex": {"G": 3, "R": 2},
}


@pytest.mark.parametrize("name", CONSTANTS)
def test_every_instance_of_every_shape_is_a_member(name, seed):
    random, let = np.random.default_rng(seed), CONSTANTS[name]
    for shape in members("", Experiment(loss=name, step=0.1, let=let), bounded=True).values():
        space = Space("", shape)
        for _ in range(6):
            values = {
                key: float(axis.along(random.uniform(-0.2, 1.2, 1).clip(0, 1))[0])
                for key, axis in space.axes.items()
            }
            system = read_system(space.instance(values), 5)
            a, b = random.normal(size=(2, 300, system.x.size)) * 10 ** random.uniform(-3, 1, (300, 1))
            loss, move = system.loss, b - a
            above = loss.values(b) - loss.values(a) - (loss.gradients(a) * move).sum(1)
            assert np.linalg.norm(system.start) == pytest.approx(2)
            assert loss.values(a).min() >= loss.values(0 * a[0])[0] - 1e-12
            assert np.all(above >= let.get("mu", 0) * (move**2).sum(1) / 2 - 1e-10)
            if "L" in let:
                assert np.all(above <= 3 * (move**2).sum(1) / 2 + 1e-10)
            else:
                assert np.linalg.norm(loss.gradients(a), axis=1).max() <= 3 + 1e-9


def test_a_failing_function_is_printed_as_a_claim_file_that_fails(seed):
    experiment = Experiment(loss="smooth_convex", noise="none", step="1/L", at=1001)
    result = check("E[gap] <= 0.95*L*R^2/4002", experiment, seed=seed)
    keys = tomllib.loads(result.claim_file)
    assert (result.verdict, keys["let"]["L"], keys["let"]["R"]) == ("refuted", 1, 1)
    assert check(keys.pop("claim"), Experiment.from_keys(keys)).verdict == "refuted"


def test_a_search_finds_a_failure_that_one_start_in_a_thousand_has(seed):
    loss = "x^2/2 + where(abs(x - 7.31) < 0.005, -7.31*x, 0)"
    experiment = Experiment(loss=loss, noise="none", step=0.5, start="s", vary={"s": "0..10"}, at=40)
    result = check("E[x1^2] <= 1e-6", experiment, seed=seed)
    assert result.verdict == "refuted"
    assert result.counterexample == {"s": pytest.approx(7.31, abs=0.005)}
    assert result.instances > 90_000


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"start": 2}, "remove 'start'"),
        ({"step": "1/mu"}, "has no constant mu"),
        ({"let": {"G": 1}}, "'G' is used by no formula"),
        ({"let": {"L": -1}}, "L must be positive"),
        ({"loss": "smooth_strongly_convex", "let": {"L": 1, "mu": 2}}, "mu cannot exceed L"),
        ({"let": {"bend": 1}, "step": "bend"}, "'bend' of its own"),
    ],
)
def test_bad_input_is_refused_by_name(keys, message):
    with pytest.raises(InputError, match=message):
        check("E[gap] <= 1", Experiment(**{"loss": "smooth_convex", "step": "1/L", **keys}))


@pytest.mark.parametrize("call", [run, sweep])
def test_a_class_is_only_for_checks(call):
    with pytest.raises(InputError, match="stands for many losses"):
        call("E[gap] <= 1", Experiment(loss="smooth_convex", step="1/L"))
