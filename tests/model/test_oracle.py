"""Each oracle, draw, order of rows and proximal map, against a plain NumPy loop; and what is refused."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from ratecheck import Experiment, InputError, run
from ratecheck.model.build import read_system
from ratecheck.model.problem.domain import Domain

PATHS, STEPS, STEP = 40_000, 13, 0.2
ROWS = np.array([[1, 0, 1], [0, 1, -1], [1, 1, 2], [1, -1, 0.5]])
DATA = {"loss": "least_squares", "data": ROWS}
SQUARE = {"loss": "x1^2/2 + x2^2"}
GAME = {"field": ["x1/2 + x2", "x2/2 - x1"]}


def of_rows(x, i):
    return ROWS[i, :2] * ((ROWS[i, :2] * x).sum(1) - ROWS[i, 2])[:, None]


def full(x):
    return (x @ ROWS[:, :2].T - ROWS[:, 2]) @ ROWS[:, :2] / 4


def game(x):
    return x / 2 + x[:, ::-1] * [1, -1]


def length(v):
    return np.linalg.norm(v, axis=1, keepdims=True)


def on_simplex(y):
    first = np.clip((y[:, 0] - y[:, 1] + 1) / 2, 0, 1)
    return np.column_stack([first, 1 - first])


class Loop:
    """Each method is one step, from x to the next x."""

    def __init__(self, seed):
        self.random, self.n, self.kept = np.random.default_rng(seed), 1, None

    def normal(self, width=2):
        return self.random.normal(size=(PATHS, width))

    def row(self):
        return self.random.integers(4, size=PATHS)

    def lsvrg(self, x):
        w, i = x if self.n == 1 else self.kept, self.row()
        self.kept = np.where(self.random.random((PATHS, 1)) < 0.3, x, w)
        return x - STEP * (of_rows(x, i) - of_rows(w, i) + full(w))

    def storm(self, x):
        i = self.row()
        d = of_rows(x, i) + (0.7 * (self.kept[0] - of_rows(self.kept[1], i)) if self.kept else 0)
        self.kept = d, x
        return x - STEP * d

    def extragradient(self, x):
        return x - STEP * (game(x - STEP * (game(x) + 3 * self.normal())) + 3 * self.normal())

    def fresh_rows(self, x):
        return x - STEP * of_rows(x - STEP * of_rows(x, self.row()), self.row())

    def sam(self, x):
        raw = self.normal()
        g = x * [1, 2] + raw * abs(x)
        y = x + 0.5 * g / length(g)
        return x - STEP * (y * [1, 2] + raw * abs(y))

    def sign(self, x):
        return x - STEP * np.sign(x * [1, 2] + self.normal())

    def normalized(self, x):
        return x - STEP * (g := x * [1, 2] + self.normal()) / length(g)

    def clipped(self, x):
        return x - STEP * (g := x * [1, 2] + self.normal()) * np.minimum(1, 1.5 / length(g))

    def draws(self, x):
        u = self.random.choice([-1, 1], (PATHS, 2))
        value = ((x + u) ** 2 * [0.5, 1]).sum(1, keepdims=True)
        return x - STEP * (u * value / 4 + self.normal(1) + self.random.random((PATHS, 2)))

    def linear_draws(self, x):
        coin, u = self.random.random((PATHS, 1)) < 0.3, self.random.random((PATHS, 1))
        return x - STEP * (coin + u) * (x * [1, 2] + self.normal()) + 0.3 * self.normal()

    def lasso(self, x):
        y = x - STEP * (x * [1, 2] + self.normal())
        return np.sign(y) * np.maximum(abs(y) - STEP * 0.5, 0)

    def group_lasso(self, x):
        y = x - STEP * (x * [1, 2] + self.normal())
        return y * np.maximum(1 - STEP * 0.5 / length(y), 0)

    def simplex(self, x):
        return on_simplex(x - STEP * (x * [1, 2] + self.normal()))

    def rows_and_noise(self, x):
        return x - STEP * ((of_rows(x, self.row()) + of_rows(x, self.row())) / 2 + 0.5 * self.normal())

    def cyclic(self, x):
        return x - STEP * sum(of_rows(x, np.full(PATHS, (3 * (self.n - 1) + k) % 4)) for k in range(3)) / 3

    def shuffle_once(self, x):
        self.kept = self.random.random((PATHS, 4)).argsort(1) if self.n == 1 else self.kept
        return x - STEP * of_rows(x, self.kept[:, (self.n - 1) % 4])

    def drawn_start(self, x):
        return x - STEP * game(x)


FEATURES = {
    "lsvrg": DATA | {"method": "lsvrg(0.3)"},
    "storm": DATA | {"method": "storm(0.3)"},
    "extragradient": GAME | {"method": "extragradient", "noise": "gaussian(3)"},
    "fresh_rows": DATA | {"method": "extragradient"},
    "sam": SQUARE | {"method": "sam(0.5)", "noise": "gaussian(abs(x))"},
    "sign": SQUARE | {"method": "sign_sgd"},
    "normalized": SQUARE | {"method": "normalized_sgd"},
    "clipped": SQUARE | {"method": "clipped_sgd(1.5)"},
    "draws": SQUARE
    | {"rule": {"update": ["u = rademacher(x)", "x -= step*(u*loss_at(x + u)/4 + normal() + uniform(x))"]}},
    "linear_draws": SQUARE | {"rule": {"update": ["x -= step*(coin(0.3) + uniform())*g - 0.3*normal(x)"]}},
    "lasso": SQUARE | {"regularizer": "l1(0.5)"},
    "group_lasso": SQUARE | {"regularizer": "l2(0.5)"},
    "simplex": SQUARE | {"domain": "simplex"},
    "rows_and_noise": DATA | {"noise": "minibatch(2) + gaussian(0.5)"},
    "cyclic": DATA | {"noise": "cyclic(3)"},
    "shuffle_once": DATA | {"noise": "shuffle_once(1)"},
    "drawn_start": GAME | {"noise": "none", "start": "normal(index) + 3*uniform()"},
}
LINEAR = ("lsvrg", "storm", "extragradient", "fresh_rows", "linear_draws", "rows_and_noise", "drawn_start")


def looped(name, seed):
    loop, x, seen = Loop(seed), np.tile([0.25, 0.75], (PATHS, 1)), []
    if name == "drawn_start":
        x = loop.normal() + 3 * loop.random.random((PATHS, 1))
    for loop.n in range(1, STEPS + 1):
        seen.append((x[:, 0] - 1) ** 2 + x[:, 0] * x[:, 1])
        x = getattr(loop, name)(x)
    return np.mean(seen, axis=1), np.std(seen, axis=1) / np.sqrt(PATHS)


def agrees(name, other, engine, seed):
    experiment = Experiment.from_keys({"start": [0.25, 0.75], "step": STEP, **FEATURES[name]})
    sizes = {} if engine == "exact" else {"paths": PATHS}
    curve = run("(x1 - 1)^2 + x1*x2", experiment, steps=STEPS, engine=engine, seed=seed, **sizes).curve
    mean, error = looped(other, seed)
    return bool(np.all(abs(curve.mean - mean) <= 7 * error + 1e-11))  # five errors of a difference


@pytest.mark.parametrize(
    ("name", "engine"), [*itertools.product(FEATURES, ["cpu"]), *itertools.product(LINEAR, ["exact"])]
)
def test_a_curve_agrees_with_a_plain_loop(name, engine, seed):
    assert agrees(name, name, engine, seed)


@pytest.mark.parametrize(
    ("name", "other"), [("lasso", "group_lasso"), ("lsvrg", "storm"), ("clipped", "normalized")]
)
def test_and_not_with_anothers(name, other, seed):
    assert not agrees(name, other, "cpu", seed)


@given(st.lists(st.floats(-1e3, 1e3) | st.floats(-1, 1), min_size=1, max_size=90))
def test_the_projection_on_the_simplex(values):
    y = np.array(values)
    level = brentq(lambda t: np.maximum(y - t, 0).sum() - 1, y.max() - 2, y.max(), xtol=1e-14)
    np.testing.assert_allclose(Domain(simplex=True).nearest(y)[0], np.maximum(y - level, 0), atol=1e-11)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"loss": "(x1 - 2)^2/2 + (x2 - 0.3)^2/2", "regularizer": "l1(1)"}, [1, 0]),
        ({"loss": "(x1 - 3)^2/2 + (x2 - 4)^2/2", "regularizer": "l2(1)"}, [2.4, 3.2]),
        ({"loss": "(x1 - 3)^2/2 + (x2 - 4)^2/2", "domain": "ball(1)"}, [0.6, 0.8]),
        ({"loss": "exp(x) - 4*x", "regularizer": "l1(1)"}, [np.log(3)]),
        ({"loss": "(x1 - 1)^2 + (x2 - 0.6)^2 + (x3 + 1)^2", "domain": "simplex"}, [0.7, 0.3, 0]),
        ({"field": ["x2 - 1", "2 - x1"]}, [2, 1]),
    ],
)
def test_the_solution_is_found(keys, expected):
    point, only = read_system(Experiment(step=0.1, **keys)).objective.solution
    assert only
    np.testing.assert_allclose(point, expected, atol=1e-12)


def rule(*lines):
    return {"rule": {"update": list(lines)}}


@pytest.mark.parametrize(
    ("metric", "keys", "message"),
    [
        ("dist_sq", GAME | {"start": [1, 2, 3]}, "it has 2 coordinates, and x has 3"),
        ("dist_sq", {"field": ["x1", "x2", "x4"]}, "it has 3 coordinates, and x has 4"),
        ("dist_sq", {"field": ["x", "x2"]}, "one coordinate, and not a vector"),
        ("dist_sq", {"field": []}, "a formula for each coordinate"),
        ("gap", GAME, "needs a loss"),
        ("dist_sq", GAME | {"minimizer": [0, 0]}, "minimizer needs a loss"),
        ("dist_sq", {"field": "tanh(x - 1) + x"}, "give solution"),
        ("dist_sq", GAME | {"solution": [0, 0, 0]}, "3"),
        ("dist_sq", GAME | rule("x -= step*loss_at(x)"), "needs a loss"),
        ("dist_sq", {"solution": 0} | rule("x -= step*g"), "g needs a loss or a field"),
        ("grad_sq", {"solution": 0} | rule("x -= step*x"), "needs a loss or a field"),
        ("dist_sq", {"solution": 0, "noise": "gaussian(1)"} | rule("x -= step*x"), "'noise' has no effect"),
        ("gap", SQUARE | {"step": None} | rule("x -= step*g"), "'step' is missing"),
        ("gap", SQUARE | {"step": None, "regularizer": "l1(1)"} | rule("x -= g/n"), "'step' is missing"),
        ("gap", SQUARE | rule("x -= coin(2)*g"), "chance is from 0 to 1"),
        ("gap", SQUARE | rule("x -= normal(0, 1)"), "normal takes no argument, or a vector"),
        ("gap", {"loss": "x^2 + normal()"}, "it serves in a rule and in start"),
        ("g_at(x)", SQUARE, "it serves in a rule's update"),
        ("gap", SQUARE | {"regularizer": "l1(-1)"}, "0 or more"),
        ("gap", SQUARE | {"regularizer": "l2(1)", "domain": "simplex"}, "closed form"),
        ("gap", SQUARE | {"regularizer": "l1(1)", "minimizer": [0.1, 0]}, "not a minimiser"),
        ("gap", SQUARE | {"noise": "gaussian(1) + uniform(1)"}, "rows and one law"),
        ("gap", DATA | {"noise": "cyclic(5)"}, "only 4 rows"),
        ("gap", DATA | {"method": "lsvrg(2)"}, "chance is from 0 to 1"),
        ("gap", SQUARE | {"domain": "simplex", "start": [1, 1]}, "outside the domain"),
    ],
)
def test_bad_input_is_refused_by_name(metric, keys, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run(metric, Experiment(**{"step": 0.1, **keys}), steps=2)


def test_a_loss_and_a_field_do_not_go_together():
    with pytest.raises(InputError, match="either loss or field"):
        run("dist_sq", Experiment.from_keys(SQUARE | GAME | {"step": 0.1}))
