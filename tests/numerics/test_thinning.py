import numpy as np
from scipy import stats

from exactbayes.models import Mixture
from exactbayes.models.numerics.integrate import integrate
from exactbayes.models.numerics.line import integrate_line
from exactbayes.models.numerics.thinning import thin, thin_mixture, thinner_rules

NORMAL = integrate_line(lambda x: -(x**2) / 2, 0.0, 1.0).rule(0.0)


def test_a_normal_thins_to_the_gauss_hermite_rule():
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)
    np.testing.assert_allclose(thin(*NORMAL, 8), [nodes, weights / weights.sum()], rtol=1e-8)


def test_the_first_rule_offered_is_short_and_accurate():
    points, weights = next(thinner_rules(*NORMAL, lambda x, w: np.log([np.exp(x) @ w])))
    assert len(points) == 12  # 8 nodes err by 8! / 16!, which is 2e-9
    assert abs(np.log(np.exp(points) @ weights) - 0.5) < 1e-9


def test_a_cloud_thins_to_few_nodes_with_its_expectations():
    cloud = integrate(lambda x: -(x**2).sum(axis=1) / 2, np.ones(3))
    points, weights = thin(cloud.points, cloud.weights)
    assert len(points) <= 170
    assert abs(np.cos(points.sum(axis=1) / 2) @ weights - np.exp(-3 / 8)) < 1e-3


def test_a_thinned_mixture_keeps_its_moments_and_its_distribution():
    rng = np.random.default_rng(0)
    loc, scale, weights = (
        rng.normal(0, 3, 20_000),
        rng.lognormal(0, 0.3, 20_000),
        rng.random(20_000),
    )
    full, (*parts, mass) = (
        Mixture(loc, scale, weights=weights),
        thin_mixture(loc, scale, weights, 512),
    )
    few, x = Mixture(*parts, weights=mass), stats.norm.ppf([0.01, 0.3, 0.9], 0, 3)
    assert len(mass) < 2000
    np.testing.assert_allclose([few.mean(), few.std()], [full.mean(), full.std()])
    np.testing.assert_allclose(few.cdf(x), full.cdf(x), atol=1e-4)
