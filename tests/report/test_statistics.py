"""The literal numbers are rliable 1.2.0's, for X and Y as [seed, task] matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from cleanrl_style.report.statistics import Bootstrap, mean_band, mean_interval

X = np.array(
    [[0.12, 0.31, 0.08, 0.25, 0.19], [1.4, 0.95, 2.1, 1.15, 0.88], [0.55, 0.61, 0.4, 0.72, 0.55]]
)
Y = np.array(
    [[0.1, 0.22, 0.05, 0.25, 0.15], [0.9, 1.02, 0.7, 1.3, 0.65], [0.55, 0.35, 0.48, 0.3, 0.52]]
)


@pytest.mark.parametrize(
    ("scores", "statistic", "value", "interval"),
    [
        (X, Bootstrap.iqm, 0.58, (0.52333, 0.67111)),
        (X, Bootstrap.median, 0.566, (0.472, 0.654)),
        (X, Bootstrap.mean, 0.684, (0.56667, 0.83067)),
        (Y, Bootstrap.iqm, 0.44666667, (0.39556, 0.52111)),
        (Y, Bootstrap.median, 0.44, (0.354, 0.524)),
        (Y, Bootstrap.mean, 0.50266667, (0.43067, 0.57935)),
    ],
)
def test_aggregates_match_rliable(scores, statistic, value, interval):
    estimate = statistic(Bootstrap(list(scores)))
    assert estimate.value == pytest.approx(value)
    assert_allclose(estimate[1:], interval, atol=0.006)  # both sides resample at random


def test_profile_matches_rliable():
    profile = Bootstrap(list(X)).profile(np.array([0, 0.25, 0.55, 1, 2]))
    fifteenths = [[15, 11, 7, 3, 1], [15, 10, 5, 1, 0], [15, 13, 9, 5, 3]]
    assert_allclose(np.array(profile) * 15, fifteenths, atol=1e-9)


def test_probability_of_improvement_matches_rliable():
    x, y = Bootstrap(list(X), 1), Bootstrap(list(Y), 2)
    assert x.improvement(y).value == pytest.approx(0.74)
    assert y.improvement(x).value == pytest.approx(0.26)
    assert_allclose(x.improvement(y)[1:], (0.54667, 0.89333), atol=0.02)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 3), (4, 2), (7, 5)])
def test_iqm_is_scipys_trimmed_mean(shape):
    scores = np.random.default_rng(0).normal(size=shape)
    assert Bootstrap(list(scores)).iqm().value == pytest.approx(stats.trim_mean(scores.flat, 0.25))


def test_seeds_are_resampled_within_tasks_which_count_equally():
    sample = Bootstrap([np.zeros(2), np.ones(10)])
    for estimate in (sample.iqm(), sample.mean(), sample.profile(np.array([0.5]))):
        assert_allclose(estimate, 0.5)


def test_one_seed_has_a_value_and_no_interval():
    one, two = Bootstrap([np.array([3.0])]), Bootstrap([np.array([1.0, 2.0])])
    curve = np.array([[3.0]])
    estimates = [one.iqm(), one.improvement(two), mean_interval(curve), mean_band(curve)]
    for (value, *ends), expected in zip(estimates, [3, 1, 3, 3], strict=True):
        assert value == expected
        assert np.isnan(ends).all()


def test_intervals_of_a_mean():
    assert_allclose(mean_interval(np.array([1.0, 2, 3])), (2, -0.484138, 4.484138), rtol=1e-6)
    assert_allclose(mean_band(np.array([[0.0, 5], [2, 5]])), [[1, 5], [0, 5], [2, 5]])
