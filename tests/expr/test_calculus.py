import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from ratecheck.expr import calculus, graph
from ratecheck.model.problem.loss import FormulaLoss

X = graph.var("x", 3)
SCOPE = {"M": graph.param("M", [[1, 2, 0], [0, -1, 1], [3, 0.5, 1]]), "c": graph.param("c", [0.3, -1, 2])}
SHAPES = [
    *(f"{name}({{0}})" for name in ("sin", "cos", "tanh", "abs", "sum", "norm", "max", "-")),
    *("sin({0})^2", "cos({0})^2", "({0})^3", "exp(({0})/9)", "log(1 + ({0})^2)", "log(1 + exp({0}))"),
    *("({0}) + ({1})", "({0}) - ({1})", "({0})*({1})", "({0})/(2 + sin({1}))", "(2 + cos({0}))^sin({1})"),
    *(
        "min({0}, {1})",
        "max({0}, {1})",
        "where(({0}) > 0, sqrt({0}), {1})",
        "(M @ (c + ({0})))",
        "dot({0}, {1})",
    ),
]
formulas = st.recursive(
    st.sampled_from(["x", "x1", "x2", "x3", "c", "0.7"]),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner),
    max_leaves=8,
)


def loss(text):
    return FormulaLoss(text, X, SCOPE, None)


@example("where(x > 0, sqrt(x), where(x > 0, sqrt(x), x))")
@example("min(x, x1)")
@example("where(x > 0, sqrt(x), x1)")
@example("min(x, where(x2 > 0, sqrt(x2), x))")
@example("where(x2 > 0, prefix(sqrt(x)), x)")
@given(formulas)
def test_gradients_match_finite_differences(text):
    function, point = loss(f"sum({text})"), np.array([0.4137, -1.2719, 0.8573])
    wide, narrow = (
        (function.values(point + h * np.eye(3)) - function.values(point - h * np.eye(3))) / (2 * h)
        for h in (1e-4, 1e-6)
    )
    assume(np.allclose(wide, narrow, rtol=1e-4, atol=1e-6))
    np.testing.assert_allclose(function.gradients(point)[0], narrow, rtol=1e-5, atol=1e-6)


@given(formulas)
def test_the_lower_bound_is_one(text):
    function = loss(f"sum({text})")
    points = np.random.default_rng(0).normal(size=(200, 3)) * 3
    assert np.nanmin(function.values(points)) >= calculus.lower_bound(function.value(X)) - 1e-12


@pytest.mark.parametrize(
    ("text", "point", "expected"),
    [
        ("where(x1 > 0, sqrt(x1), x1) + where(x2 > 0, log(x2), 0)", [-1, 0, 0], [1, 0, 0]),
        ("sum(where(x > 0, sqrt(x), 0))", [-1, 4, 0], [0, 0.25, 0]),
        ("norm(x) + sum(abs(x))", [0, 0, 0], [0, 0, 0]),
        ("max(x)", [1, 2, 2], [0, 1, 0]),
        ("log(1 + exp(x1)) + log(exp(-x2) + 1)", [1e4, 1e4, 0], [1, 0, 0]),
    ],
)
def test_subgradients_and_unselected_branches(text, point, expected):
    assert loss(text).gradients(np.array(point, float))[0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "degree"),
    [
        ("dot(x, M @ x)/3", 2),
        ("norm(x - c)^2", 2),
        ("x1*x2*x3 + 1", 3),
        ("abs(x1)", np.inf),
        ("1/x1", np.inf),
    ],
)
def test_degree(text, degree):
    assert calculus.degree(loss(text).value(X), [X]) == degree
