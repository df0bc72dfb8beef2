"""Each family has the minimiser and the constants that it states, and each assumption can fail."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratecheck import Experiment, assumptions, families
from ratecheck.model.build import read_system


@pytest.mark.parametrize("family", families.SMOOTH)
@settings(max_examples=12)
@given(data=st.data())
def test_smooth_families(family, data):
    problem = data.draw(family())
    assert 1 <= len(problem.minimizer) <= 16
    assert np.linalg.norm(problem.minimizer) > 0.1
    assert np.linalg.norm(problem.gradient(problem.minimizer)) < 1e-12
    assert problem.gap(problem.start) > 0
    assert problem.variance(problem.minimizer) > 0
    stated = [
        assumptions.smooth(problem.smoothness),
        assumptions.ratio_at_least(problem.pl),
        assumptions.ratio_at_least(*problem.growth),
        assumptions.second_moment,
        assumptions.gradient_growth,
    ]
    assert assumptions.failed(stated, problem.experiment(step=0)) == []


@settings(max_examples=25)
@given(families.nonsmooth())
def test_nonsmooth_family(problem):
    stated = [
        assumptions.convex_loss,
        assumptions.bounded_gradients(problem.gradient_bound),
        assumptions.diameter(problem.diameter),
    ]
    too_good = [assumptions.lipschitz_gradient, assumptions.diameter(0.9 * problem.diameter)]
    assert assumptions.failed([*stated, *too_good], problem.experiment(step=0)) == [a.name for a in too_good]


@pytest.mark.parametrize(
    ("family", "several"), [(families.one_well, False), (families.many_wells, True), (families.robust, False)]
)
@settings(max_examples=5)
@given(data=st.data())
def test_the_non_convex_families_are(family, several, data):
    experiment = data.draw(family()).experiment(step=0)
    assert assumptions.failed([assumptions.convex_loss], experiment)
    if len(experiment.start) == 1 or not several:
        assert bool(assumptions.failed([assumptions.one_stationary_point], experiment)) == several


@pytest.mark.parametrize(
    ("assumption", "breaks"),
    [
        (assumptions.unbiased_noise, {"noise": "pareto(0.9, 1)"}),
        (assumptions.nonnegative_loss, {"loss": "x^2 - 1"}),
        (assumptions.bounded_stationary_set, {"loss": "max(x, 0)^2"}),
        (assumptions.second_moment, {"noise": "pareto(1.5, 1)"}),
        (assumptions.second_moment, {"noise": "gaussian(x^2)"}),
        (assumptions.second_moment, {"noise": "gaussian(n^0.1)"}),
        (assumptions.lipschitz_gradient, {"loss": "x^4"}),
        (assumptions.lipschitz_gradient, {"loss": "x^2 + abs(x - 0.3)", "minimizer": 0.3}),
        (assumptions.smooth(1), {"loss": "x^2"}),
        (assumptions.constant_momentum, {"method": "msgd(1)"}),
        (assumptions.constant_momentum, {"method": "msgd(1 - 1/n)"}),
        (assumptions.decreasing_step, {"step": "0.1"}),
        (assumptions.decreasing_step, {"step": "(2 + sin(n))/n"}),
        (assumptions.divergent_steps, {"step": "n^-1.1"}),
        (assumptions.summable_powers, {"step": "n^-0.4"}),
        (assumptions.enough_moments, {"noise": "pareto(2, 1)"}),
        (assumptions.enough_moments, {"noise": "spikes(1/n, sqrt(n))"}),
        (assumptions.gradient_growth, {"loss": "sqrt(1 + x^2)"}),
        (assumptions.ratio_at_least(2), {"loss": "x^2/2.1"}),
        (assumptions.one_stationary_point, {"loss": "x^2/10 + sin(x)^2"}),
        (assumptions.steep_far_away, {"loss": "x^2/(1 + x^2)"}),
        (assumptions.convex_loss, {"loss": "x^2 + 3*sin(x)^2"}),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_an_assumption_fails_by_name(assumption, breaks):
    usual = {"loss": "x^2/2", "minimizer": 0, "step": "1/sqrt(n)", "method": "msgd(0.9)"}
    assert assumptions.failed([assumption], Experiment(**usual)) == []
    assert assumptions.failed([assumption], Experiment(**{**usual, **breaks})) == [assumption.name]


def test_assumptions_about_the_domain():
    box = read_system(Experiment(loss="abs(x1) + abs(x2)", domain="box(-3, 4)", noise="uniform(1)", step=1))
    holding = [assumptions.radius(5.66), assumptions.diameter(9.9), assumptions.bounded_gradients(2.83)]
    failing = [assumptions.radius(5.6), assumptions.diameter(9.8), assumptions.bounded_gradients(2.8)]
    assert assumptions.failed([assumptions.bounded_domain, *holding, *failing], box) == [
        a.name for a in failing
    ]
    unbounded = [assumptions.bounded_domain, assumptions.bounded_gradients(100), assumptions.constant_step]
    assert len(assumptions.failed(unbounded, Experiment(loss="abs(x)", step="1/n"))) == 3


@pytest.mark.parametrize(
    ("loss", "bounded"), [("log(1 + exp(-x))", True), ("1 - exp(-x^2)", True), ("max(x, 0)^2", False)]
)
def test_a_gradient_that_underflows_is_no_stationary_set(loss, bounded):
    assert (
        not assumptions.failed([assumptions.bounded_stationary_set], Experiment(loss=loss, step=1))
    ) == bounded
