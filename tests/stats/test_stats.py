import numpy as np
import pytest
from scipy import stats

from ratecheck.stats.limits import mean_and_error, safe_lower_limit, share_limits
from ratecheck.stats.survival import survival_trend
from ratecheck.stats.tails import carried_by_few, spreads, tail_index
from ratecheck.stats.trend import Trend

CLOCK, LEVEL = np.log(8) * np.arange(3), 1e-5


def exact_trend(function):
    n = np.array([1e3, 8e3, 64e3])
    return Trend.of_means(function(n)[:, None], np.log(n), 0.05)


def covers(estimates, truth, scale=1):
    """Whether nominal 95% intervals miss the truth as often as they should."""
    misses = sum(abs(estimate.value - truth) > 1.96 * scale * estimate.error for estimate in estimates)
    return stats.binomtest(int(misses), len(estimates), 0.05).pvalue > LEVEL


def test_slope_intervals_cover_although_windows_share_their_paths(seed):
    random, slopes = np.random.default_rng(seed), []
    for _ in range(2000):
        values = (random.normal(size=512) + 0.5 * random.normal(size=(3, 512))) ** 2
        slopes.append(Trend.of_means(values * np.exp(-0.3 * CLOCK)[:, None], CLOCK, 0.05).slope)
    assert covers(slopes, -0.3)
    assert not covers(slopes, -0.3, scale=1.3)


def test_survival_intervals_cover(seed):
    counts = np.random.default_rng(seed).multinomial(20_000, [0.5, 0.4, 0.08, 0.02], size=2000)
    slopes = [
        survival_trend(20_000 - row.cumsum()[:3], 20_000, np.zeros(3), CLOCK, 0.05).slope for row in counts
    ]
    assert covers(slopes, np.log(0.2) / np.log(8))
    assert not covers(slopes, np.log(0.2) / np.log(8), scale=0.8)


def test_decisions_on_curves_without_noise():
    assert exact_trend(lambda n: n**0.1).rises(0.05, 4)
    assert not exact_trend(lambda n: n**0.1).stays_bounded(0.05, 4)
    assert exact_trend(lambda n: 1 + 1 / n).stays_bounded(0.05, 4)
    assert exact_trend(lambda n: 1 - 3 * n**-0.2).slope.value > 0.05
    assert not exact_trend(lambda n: 1 - 3 * n**-0.2).rises(0.05, 4)  # it rises to a limit
    assert not exact_trend(lambda n: 1 / n + n / 1e9).stays_bounded(0.05, 4)  # it falls, and is about to rise
    flat_then_rising = [exact_trend(lambda n, p=p: np.maximum(n / 8e3, 1) ** p) for p in (0.03, 0.04)]
    assert [trend.stays_bounded(0.05, 4) for trend in flat_then_rising] == [True, False]
    assert exact_trend(lambda n: 30 + np.log(n)).creeps(0.05, 4)


def test_the_lower_limit_holds_for_indicators_where_the_normal_one_fails(seed):
    hits = np.random.default_rng(seed).binomial(512, 0.99, size=100_000) / 512
    error = np.sqrt(hits * (1 - hits) / 511)
    assert np.mean(safe_lower_limit(hits, error, 512, 1e-3) > 0.99) < 1e-3
    assert np.mean(hits - stats.norm.isf(1e-3) * error > 0.99) > 3e-3


@pytest.mark.parametrize("count", [0, 3, 40])
def test_share_limits_are_clopper_and_pearsons(count):
    assert share_limits(count, 40, 0.01) == pytest.approx(
        tuple(stats.binomtest(count, 40).proportion_ci(0.98))
    )


@pytest.mark.parametrize("scale", [1e-250, 1, 1e250])
def test_errors_at_any_scale(scale):
    assert mean_and_error(scale * np.array([[1.0, 3.0]]))[1] == pytest.approx(scale, rel=1e-12, abs=0)


def test_tails(seed):
    random = np.random.default_rng(seed)
    assert tail_index(random.pareto(1.5, 10**6) + 1) == pytest.approx(1.5, abs=0.25)  # five standard errors
    assert carried_by_few(random.pareto(0.75, 10**5))
    assert [carried_by_few(np.r_[np.ones(10**4), top]) for top in (2000, 3000)] == [False, True]
    assert not carried_by_few(random.normal(size=10**4) ** 2)


def test_spread(seed):
    z = np.random.default_rng(seed).normal(size=(2, 4096))
    assert spreads(1 + 1e-4 * z[0], 1 + 2e-4 * z[1])
    assert not spreads(*z**2)
