import numpy as np
import pytest
from scipy import stats

from exactbayes.models import Mixture, Predictive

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
