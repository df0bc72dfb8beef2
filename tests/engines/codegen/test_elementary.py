"""The kernels' elementary functions against mpmath, over their whole ranges."""

import mpmath
import numpy as np
import pytest

from ratecheck import Experiment
from ratecheck.engines.choice import simulator
from ratecheck.engines.jobs import Job
from ratecheck.engines.lowering import lower
from ratecheck.model.build import read_system
from ratecheck.model.metrics import metric_of

ENGINES = ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)]
random = np.random.default_rng(0)


def on_engine(engine, formula, x, y=0.0):
    system = read_system(Experiment(loss="x1 + x2", step=0, noise="none"))
    program = lower(system, {"value": metric_of(system, formula)})
    state = np.array(np.broadcast_arrays(x, y), dtype=float)
    job = Job(program, 0, np.arange(state.shape[1]), state, 1, 1, np.array([1]))
    return simulator(engine, program.kernel).advance([job])[0].records[0, 0]


def spread(low, high, signed=False):
    """Evenly in the exponent."""
    return 10 ** random.uniform(low, high, 1500) * (random.choice([-1, 1], 1500) if signed else 1)


NEAR_ZEROS = np.array(
    [float(k * mpmath.pi / 2) for k in [*range(1, 300), *random.integers(1, 2**39, 300).tolist()]]
)
ANGLES = np.r_[spread(-300, 300, True), spread(-1, 13, True), NEAR_ZEROS]
BASES = np.r_[spread(-300, 300), spread(-1, 1)]
CASES = {
    "exp(x1)": (mpmath.exp, [np.r_[random.uniform(-745, 709.7, 2000), spread(-20, 1, True)]], 2),
    "log(x1)": (mpmath.log, [np.r_[spread(-323, 308), 1 + spread(-15, -0.1, True)]], 2),
    "log(1 + x1)": (mpmath.log1p, [np.r_[spread(-300, 300), -spread(-20, -0.001)]], 3),
    "log(1 + exp(x1))": (
        lambda x: mpmath.log1p(mpmath.exp(x)),
        [np.r_[spread(-3, 2.8, True), spread(2, 9)]],
        3,
    ),
    "sin(x1)": (mpmath.sin, [ANGLES], 4),
    "cos(x1)": (mpmath.cos, [ANGLES], 4),
    "tanh(x1)": (mpmath.tanh, [np.r_[spread(-300, 300, True), spread(-2, 1.5, True)]], 4),
    "x1^x2": (
        mpmath.power,
        [BASES, random.uniform(-300, 300, 3000) / np.maximum(abs(np.log10(BASES)), 0.3)],
        6,
    ),
    "x1^-2.5": (lambda x: x**-2.5, [spread(-100, 100)], 4),
    "gamma(x1)": (mpmath.gamma, [np.r_[spread(-300, 2.23), random.uniform(-160, 171, 1500)]], 1000),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("formula", CASES)
def test_error_in_ulp(formula, engine):
    function, args, most = CASES[formula]
    with mpmath.workprec(1200 if "sin" in formula or "cos" in formula else 120):
        exact = np.array([float(function(*map(mpmath.mpf, point))) for point in zip(*args, strict=True)])
    assert np.max(abs(on_engine(engine, formula, *args) - exact) / np.spacing(abs(exact))) <= most


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos", "tanh", "sqrt", "sign", "abs", "floor", "ceil"])
def test_special_values(name, engine):
    x = np.array([0, -1, 1, 800, -800, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on_engine(engine, f"{name}(x1)", x), getattr(np, name)(x), rtol=1e-15)


@pytest.mark.parametrize("engine", ENGINES)
def test_special_powers(engine):
    x, y = (
        grid.ravel()
        for grid in np.meshgrid([0, 1, -1, -2, 0.5, 1e300, np.inf, np.nan], [0, 1, 2, 3, -3, 0.5, -0.5])
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on_engine(engine, "x1^x2", x, y), x**y, rtol=1e-15)
