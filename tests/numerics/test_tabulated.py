import numpy as np
from scipy import special

from exactbayes.models.numerics.distributions import SCORES, Tabulated


def test_the_cdf_is_right_where_the_outer_quantiles_are_tied():
    quantiles = np.clip(SCORES, SCORES[3], SCORES[-4])
    cdf = Tabulated(quantiles, np.array(0.0), np.array(1.0)).cdf
    points = [quantiles[0] - 1, quantiles[0], 0.0, quantiles[-1]]
    np.testing.assert_allclose(cdf(np.array(points)), [0, special.ndtr(SCORES[3]), 0.5, 1])
