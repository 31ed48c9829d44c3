"""The integrator on densities whose integral is exactly one, so that the log integral is zero."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.integration_accuracy import banana, cliffs, mildly_skewed, normal, skewed, two_modes
from exactbayes.models.numerics.integrate import integrate
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.numerics.line import EXP

LEVELS = np.linspace(0.01, 0.99, 50)


def two_modes_cdf(x):
    return 0.7 * special.ndtr(x / 0.1) + 0.3 * special.ndtr(x - 4)


def both_starts(size):
    return [np.full(size, 0.1), np.full(size, 3.0)]


def draws_worth(marginal, cdf):
    """The number of independent draws whose quantiles would be as far off."""
    return 1 / np.mean((cdf(marginal.ppf(LEVELS)) - LEVELS) ** 2 / (LEVELS * (1 - LEVELS)))


@pytest.mark.parametrize(
    ("density", "starts", "tolerance", "method"),
    [
        (skewed, [5.0], 1e-9, "quadrature"),
        (skewed, np.zeros(3), 1e-6, "quadrature"),
        (banana, np.ones(3), 1e-4, "quadrature"),
        (cliffs, np.ones(2), 1e-6, "quadrature"),
        (two_modes, both_starts(3), 1e-6, "quadrature"),
        (skewed, np.zeros(5), 1e-3, "quadrature"),
        (two_modes, both_starts(8), 1e-2, "importance sampling"),
        (mildly_skewed, np.full(55, 3.0), 1e-2, "importance sampling"),
    ],
)
def test_the_tolerance_is_met_and_the_error_covers_the_truth(density, starts, tolerance, method):
    result = integrate(density, starts, tolerance=tolerance)
    assert result.method == method
    assert abs(result.log_integral) <= result.bound <= tolerance


@pytest.mark.parametrize(("density", "size"), [(cliffs, 2), (skewed, 3), (mildly_skewed, 7)])
def test_the_error_holds_at_its_stated_rate_in_any_units(density, size):
    rng, runs, misses, errors = np.random.default_rng(size), 20, [], []
    for _ in range(runs):
        matrix = rng.normal(size=(size, size)) * 10 ** rng.uniform(-3, 3, size)
        log_jacobian = np.linalg.slogdet(matrix)[1]
        result = integrate(
            lambda x, m=matrix, j=log_jacobian: density(x @ m.T) + j,
            np.linalg.solve(matrix, np.ones(size)),
            tolerance=0.02 if size > 6 else 1e-3,
        )
        misses.append(abs(result.log_integral))
        errors.append(result.bound)
    most = stats.binom.isf(1e-4, runs, 0.01)
    assert np.greater(misses, errors).sum() <= most
    assert np.greater(misses, np.divide(errors, 100)).sum() > most  # a false error would show


def test_a_higher_mode_that_no_start_leads_to_is_climbed_when_met():
    def density(x):
        return np.logaddexp(np.log(1e-3) + normal(x), np.log(1 - 1e-3) + normal(x, 3, 0.4))

    result = integrate(density, [-1.0, -1.0], tolerance=1e-6)
    assert abs(result.log_integral) <= result.bound <= 1e-6
    assert set(result.part) == {0, 1}


def test_costly_points_are_neither_repeated_nor_overspent():
    asked = []

    def density(x):
        asked.append(x)
        return banana(x)

    result = integrate(density, np.ones(3), tolerance=1e-12, budget=60_000)
    points = np.vstack(asked)
    assert result.evaluations == len(points) <= 60_000
    assert len(np.unique(points, axis=0)) > len(points) - 20
    assert abs(result.log_integral) <= result.bound
    assert integrate(skewed, np.zeros(3), tolerance=1e-3).evaluations < 6000


def test_a_small_budget_falls_back_on_sampling():
    result = integrate(skewed, np.zeros(4), tolerance=1e-3, budget=8000)
    assert result.method == "importance sampling"
    assert abs(result.log_integral) <= result.bound


@pytest.mark.parametrize(
    ("density", "starts", "message"),
    [
        (lambda x: -np.log1p(x[:, 0] ** 2) / 4, [1.0], "does not decay"),
        (lambda x: np.full(len(x), np.nan), [1.0, 1.0], "no mode"),
        (lambda x: np.where(x[:, 0] > 2, np.inf, normal(x)), [0.0], "infinite"),
        (lambda x: skewed(x, 0.2), np.zeros(40), "cannot vouch"),
    ],
)
def test_it_refuses_what_it_cannot_vouch_for(density, starts, message):
    with pytest.raises(ValueError, match=message):
        integrate(density, starts, budget=60_000)


@pytest.mark.parametrize(
    ("density", "starts", "cdf"),
    [
        (skewed, [0.0], stats.loggamma(2).cdf),
        (skewed, np.zeros(3), stats.loggamma(2).cdf),
        (two_modes, both_starts(3), two_modes_cdf),
        (two_modes, both_starts(8), two_modes_cdf),
    ],
)
def test_marginals_are_as_accurate_as_stated(density, starts, cdf):
    result = integrate(density, starts, tolerance=1e-2)
    worth = draws_worth(result.marginal(lambda x: x[:, 0]), cdf)
    # The Anderson-Darling statistic, which this ratio is, passes 8 once in 10,000 samples.
    assert worth > result.effective_draws / 8
    assert min(worth, result.effective_draws) > 10_000


@pytest.mark.parametrize(
    ("function", "truth"),
    [
        (lambda x: np.exp(x).sum(axis=1), stats.gamma(6)),
        (lambda x: special.expit(x[:, 0] - x[:, 1]), stats.beta(2, 2)),
    ],
)
def test_skewed_and_bounded_functions_have_smooth_marginals(function, truth):
    marginal = integrate(skewed, np.zeros(3), min_points=30_000).marginal(function)
    x = truth.ppf(LEVELS)
    np.testing.assert_allclose(marginal.cdf(x), LEVELS, atol=1e-3)
    np.testing.assert_allclose(marginal.pdf(x), truth.pdf(x), rtol=0.03)
    np.testing.assert_allclose([marginal.mean(), marginal.std()], [truth.mean(), truth.std()], 1e-3)


def test_a_transform_gives_the_marginal_on_the_users_scale():
    marginal = integrate(skewed, np.zeros(2), tolerance=1e-6).marginal(lambda x: x[:, 1], EXP)
    np.testing.assert_allclose(marginal.ppf(LEVELS), stats.gamma(2).ppf(LEVELS), rtol=1e-3)


def test_draws_from_few_points_are_continuous_and_keep_the_dependence():
    draws = integrate(banana, np.ones(2), tolerance=1e-3).draw(5000, np.random.default_rng(0))
    assert len(np.unique(draws[:, 0])) == 5000
    assert stats.kstest(draws[:, 0], "norm").pvalue > 1e-4
    assert stats.kstest((draws[:, 1] - draws[:, 0] ** 2 / 2) / 0.3, "norm").pvalue > 1e-4
    assert stats.kstest((draws[::-1, 1] - draws[:, 0] ** 2 / 2) / 0.3, "norm").pvalue < 1e-4


@pytest.mark.parametrize(
    ("density", "size", "cdf"),
    [
        (normal, 2, special.ndtr),
        (skewed, 2, stats.loggamma(2).cdf),
        (skewed, 3, stats.loggamma(2).cdf),
    ],
)
def test_draws_from_a_coarse_lattice_fill_every_joint_cell(density, size, cdf):
    def p_value(draws):
        counts = np.histogramdd(cdf(draws), bins=4, range=[(0, 1)] * size)[0]
        return stats.chisquare(counts.ravel()).pvalue

    result, rng = integrate(density, np.ones(size), tolerance=1e-3), np.random.default_rng(0)
    assert p_value(result.draw(20_000, rng)) > 1e-4
    assert p_value(replace(result, grids=()).draw(20_000, rng)) < 1e-4  # the nodes alone


def test_draws_from_two_modes_keep_each_modes_share_and_shape():
    draws = integrate(two_modes, both_starts(2)).draw(20_000, np.random.default_rng(0))
    for weights in [1, 0], [0.5**0.5, 0.5**0.5]:
        shift = 4 * sum(weights)
        cdf = lambda x, m=shift: 0.7 * special.ndtr(x / 0.1) + 0.3 * special.ndtr(x - m)  # noqa: E731
        assert stats.kstest(draws @ weights, cdf).pvalue > 1e-4


def test_a_thinned_rule_keeps_the_mean_and_the_covariance():
    points, weights = integrate(skewed, np.zeros(3), tolerance=1e-6).rule(200)
    assert len(points) <= 200
    np.testing.assert_allclose(weights @ points, special.digamma(2), atol=1e-5)
    covariance = np.cov(points.T, aweights=weights, ddof=0)
    np.testing.assert_allclose(covariance, special.polygamma(1, 2) * np.eye(3), atol=1e-4)


@pytest.mark.parametrize("size", [2, 7])
def test_results_repeat_exactly_and_pickle(size):
    first, second = (integrate(skewed, np.zeros(size), tolerance=0.02) for _ in range(2))
    assert pickle.loads(pickle.dumps(first)).log_integral == second.log_integral


def test_lazy_marginals_are_built_once_and_only_on_request():
    built = []
    marginals = LazyMarginals({"a": lambda: built.append("a") or 1, "b": lambda: built.append("b")})
    assert list(marginals) == ["a", "b"]
    assert "b" in marginals
    assert marginals["a"] == marginals["a"] == 1
    assert built == ["a"]
