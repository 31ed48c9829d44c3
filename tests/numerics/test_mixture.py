import numpy as np
import pytest
from scipy import stats

from exactbayes.models import Mixture, Predictive
from exactbayes.models.numerics.distributions import SCORES, InverseChi, Tabulated
from exactbayes.models.numerics.line import EXP, integrate_line

LEVELS = np.array([1e-9, 0.025, 0.4, 0.5, 0.99])


@pytest.mark.parametrize("df", [1.5, 4, np.inf])
def test_one_component_is_a_student_t(df):
    ours, truth = Mixture(3, 0.2, df), stats.t(df, 3, 0.2)
    points = truth.ppf(LEVELS)
    np.testing.assert_allclose(ours.ppf(LEVELS), points)
    np.testing.assert_allclose(ours.cdf(points), LEVELS)
    np.testing.assert_allclose(ours.pdf(points), truth.pdf(points))
    assert [ours.mean(), ours.std()] == pytest.approx([truth.mean(), truth.std()])


def test_quantiles_invert_a_mixture_with_a_gap():
    mixture = Mixture([0, 1e3], [1e-3, 5], [np.inf, 3], [0.3, 0.7])
    np.testing.assert_allclose(mixture.cdf(mixture.ppf(LEVELS)), LEVELS, rtol=1e-9)


def test_an_atom_holds_its_share_of_quantiles():
    mixture = Mixture([0, 1], [0, 1], weights=[0.6, 0.4])
    assert mixture.atoms == {0.0: 0.6}
    assert list(mixture.ppf([0.1, 0.6])) == [0, 0]
    assert mixture.ppf(0.8) == pytest.approx(1)
    assert mixture.std() ** 2 == pytest.approx(0.4 * 2 - 0.4**2)


def test_a_batch_is_tabulated_row_by_row():
    loc = np.array([[0.0], [5.0], [9.0]])
    table = Predictive(Mixture(loc, 1), Mixture(loc, [2, 2])).table(0.9)
    np.testing.assert_allclose(table.observed_upper, stats.norm.ppf(0.95, loc[:, 0], 2))
    np.testing.assert_allclose(table.latent_lower, stats.norm.ppf(0.05, loc[:, 0], 1))


def test_inverse_chi_is_the_root_of_an_inverse_gamma():
    ours, square = InverseChi(7, 3.0), stats.invgamma(3.5, scale=4.5)
    points = np.sqrt(square.ppf(LEVELS))
    np.testing.assert_allclose(ours.ppf(LEVELS), points)
    np.testing.assert_allclose(ours.cdf(points), LEVELS)
    np.testing.assert_allclose(ours.pdf(points), 2 * points * square.pdf(points**2))
    assert ours.mean() == pytest.approx(square.expect(np.sqrt))
    assert ours.mean() ** 2 + ours.std() ** 2 == pytest.approx(square.mean())


def test_components_may_be_one_vectorised_distribution():
    mixture = Mixture.of(InverseChi(7, np.array([1.0, 30.0])), [1, 3])
    np.testing.assert_allclose(mixture.cdf(mixture.ppf(LEVELS)), LEVELS, rtol=1e-9)
    assert mixture.mean() == pytest.approx(InverseChi(7, 1.0).mean() * (1 + 90) / 4)
    assert list(mixture.ppf([0, 1])) == [0, np.inf]


def test_separate_stretches_and_an_atom_are_averaged():
    left, right = (
        integrate_line(lambda x: -(x**2) / 2, 0.0, 1.0, *ends)
        for ends in [(-np.inf, 0), (0, np.inf)]
    )
    mixture = Mixture.average([left, right, Mixture(0.0, 0.0)], [0.2, 0.2, 0.6])
    assert mixture.atoms == {0.0: pytest.approx(0.6)}
    np.testing.assert_allclose(mixture.ppf([0.01, 0.3, 0.9]), stats.norm.ppf([0.025, 0.5, 0.75]))
    assert [mixture.mean(), mixture.std() ** 2] == pytest.approx([0, 0.4], abs=1e-12)
    assert mixture.pdf(1.0) == pytest.approx(0.4 * stats.norm.pdf(1))


def test_binary_predictions_are_averaged():
    def predictive(loc):
        quantiles = loc[:, None] + 0.1 * SCORES
        latent = Tabulated(quantiles, np.exp(loc), np.ones(2), EXP)
        return Predictive(Mixture.average([latent], [1]), Mixture.bernoulli(np.exp(loc)))

    one, other = np.log([0.1, 0.5]), np.log([0.3, 0.4])
    latent, observed = Predictive.average([predictive(one), predictive(other)], [0.25, 0.75])
    np.testing.assert_allclose(observed.cdf(0), [0.75, 0.575])
    np.testing.assert_array_equal(observed.ppf(0.7), [0, 1])
    x = latent.ppf(LEVELS[1:, None])
    parts = [stats.lognorm(0.1, scale=np.exp(loc)) for loc in (one, other)]
    np.testing.assert_allclose(
        0.25 * parts[0].cdf(x) + 0.75 * parts[1].cdf(x), np.c_[LEVELS, LEVELS][1:]
    )
    np.testing.assert_allclose(latent.pdf(x), 0.25 * parts[0].pdf(x) + 0.75 * parts[1].pdf(x))


def test_quantiles_of_averaged_counts_are_integers():
    poisson = Mixture.of(stats.poisson([[2.0, 40.0], [0.1, 0.2]]), [0.5, 0.5])
    mixture = Mixture.average([poisson, stats.nbinom([3, 1], 0.2)], [0.6, 0.4])
    below = mixture.cdf(np.arange(200)[:, None])
    expected = (below < LEVELS[:, None, None]).sum(axis=1)
    np.testing.assert_array_equal(mixture.ppf(LEVELS[:, None]), expected)
