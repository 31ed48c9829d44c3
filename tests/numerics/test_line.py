import pickle

import numpy as np
import pytest
from scipy import stats

from exactbayes.models.numerics.line import EXP, integrate_line

LEVELS = np.array([1e-6, 0.01, 0.3, 0.5, 0.975])


@pytest.mark.parametrize(("centre", "sd"), [(0, 1), (300, 1e-4), (-1e5, 30), (1e-9, 1e-10)])
def test_a_lone_peak_is_found_from_a_poor_guess(centre, sd):
    truth = stats.norm(centre, sd)
    line = integrate_line(lambda u: truth.logpdf(u) + 1234.5, 0.0, 1.0)
    assert line.log_integral == pytest.approx(1234.5, abs=1e-8)
    np.testing.assert_allclose(truth.cdf(line.ppf(LEVELS)), LEVELS, atol=1e-8)
    assert line.std() == pytest.approx(sd, rel=1e-8)


def test_two_peaks_of_unequal_width_are_both_counted():
    def log_density(u):
        return np.logaddexp(stats.norm.logpdf(u), stats.norm.logpdf(u, 50, 0.01))

    line = integrate_line(log_density, [0, 49], 1.0)
    assert line.log_integral == pytest.approx(np.log(2), abs=1e-10)
    assert line.cdf(25) == pytest.approx(0.5)


def test_a_far_tail_is_integrated_without_cancellation():
    line = integrate_line(stats.norm.logpdf, 0.0, 1.0, lower=300)
    assert line.log_integral == pytest.approx(stats.norm.logsf(300), abs=1e-9)


@pytest.mark.parametrize("shape", [0.8, 1.5, 2.0, 2.5, 30])
def test_a_mapped_scale_has_the_moments_that_exist(shape):
    truth = stats.invgamma(shape, scale=3)
    line = integrate_line(lambda u: truth.logpdf(np.exp(u)) + u, 0.0, 1.0).mapped(EXP)
    line = pickle.loads(pickle.dumps(line))
    assert [line.mean(), line.std()] == pytest.approx([truth.mean(), truth.std()], rel=1e-6)
    points = truth.ppf(LEVELS[1:])
    np.testing.assert_allclose(line.cdf(points), LEVELS[1:], atol=1e-10)
    np.testing.assert_allclose(line.pdf(points), truth.pdf(points), rtol=1e-7)
    assert line.cdf(-1.0) < 1e-15
    assert line.pdf(-1.0) == 0


def test_an_improper_density_is_refused():
    with pytest.raises(ValueError, match="does not decay"):
        integrate_line(np.zeros_like, 0.0, 1.0)
