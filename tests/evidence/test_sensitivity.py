"""The evidence as a prior is widened or narrowed."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

from exactbayes.inference import evidence_by_scale
from exactbayes.inference.comparison import sensitivity
from tests.evidence.test_models import Z_MAX, Y, with_mean


def assert_covers(table, truth):
    assert table["reliable"].all()
    for scale, row in table.iterrows():
        assert abs(row["log_evidence"] - truth(scale)) < Z_MAX * row["error"] < 0.06


def given_prior_sd(sd):
    return stats.multivariate_normal.logpdf(Y, cov=np.eye(len(Y)) + sd**2)


def test_a_prior_is_reweighted_until_it_is_too_narrow():
    model = with_mean(lambda: pm.Normal("mu", 0, 2, initval=1.0))
    table = evidence_by_scale(model, "mu", [2, 0.001, 1, 0.5], seed=1)
    assert table["method"].tolist() == ["smc", "reweighting", "reweighting", "smc"]
    assert_covers(table, lambda scale: given_prior_sd(2 * scale))


def test_data_are_scaled_in_a_copy():
    model = with_mean(lambda: pm.Normal("mu", 0, pm.Data("width", 2.0)))
    assert_covers(evidence_by_scale(model, "width", [0.1], seed=1), lambda _: given_prior_sd(0.2))
    assert model["width"].get_value() == 2


def test_a_mode_that_only_the_narrow_prior_shows_is_not_lost():
    with pm.Model() as model:
        pm.NormalMixture(
            "y", [1 - 1e-7, 1e-7], pm.Normal("x", 0, 1) + np.array([-9, 0]), 1e-3, observed=0
        )

    def truth(scale):
        return np.log(stats.norm.pdf([9, 0], 0, np.hypot(scale, 1e-3)) @ [1 - 1e-7, 1e-7])

    assert_covers(evidence_by_scale(model, "x", [1.5, 10], seed=1), truth)


def test_a_prior_that_is_cut_is_renormalised_at_each_scale():
    model = with_mean(lambda: pm.Normal("mu", 1, 1))
    with model:
        pm.Potential("positive", pm.math.switch(model["mu"] > 0, 0, -np.inf))

    def truth(scale):
        prior = stats.truncnorm(-1 / scale, np.inf, 1, scale)
        return np.log(integrate.quad(lambda x: prior.pdf(x) * stats.norm.pdf(Y, x).prod(), 0, 6)[0])

    assert_covers(evidence_by_scale(model, "mu", [1, 2], seed=1, potentials="prior"), truth)


@pytest.mark.parametrize(
    "prior",
    [
        lambda s: pm.HalfNormal.dist(s),
        lambda s: pm.LogNormal.dist(0.3, s),
        lambda s: pm.StudentT.dist(3, mu=0.3, sigma=s),
        lambda s: pm.HalfStudentT.dist(3, sigma=s),
        lambda s: pm.Cauchy.dist(0.3, s),
        lambda s: pm.HalfCauchy.dist(s),
        lambda s: pm.Laplace.dist(0.3, s),
        lambda s: pm.Logistic.dist(0.3, s),
        lambda s: pm.Gumbel.dist(0.3, s),
        lambda s: pm.Exponential.dist(1 / s),
        lambda s: pm.Gamma.dist(3, 1 / s),
        lambda s: pm.InverseGamma.dist(3, s),
        lambda s: pm.Weibull.dist(3, s),
        lambda s: pm.TruncatedNormal.dist(0.3, s, lower=0),
        lambda s: pm.SkewNormal.dist(2, mu=0.3, sigma=s),
        lambda s: pm.ZeroSumNormal.dist(s, shape=3),
        lambda s: pm.MvNormal.dist(np.ones(2), s**2 * np.eye(2)),
        lambda s: pm.Beta.dist(8 / s**2, 4 / s**2),
        lambda s: pm.Dirichlet.dist(np.ones(3) / s**2),
        lambda s: pm.Uniform.dist(0, s),
        lambda s: pm.Uniform.dist(3 - s, 3 + s, shape=2),
    ],
)
def test_widening_multiplies_the_scale_and_nothing_else(prior):
    widened, wide = sensitivity._widened(prior(1.0), "x", 2), prior(2.0)
    value = pm.draw(prior(1.0), mode="FAST_COMPILE", random_seed=1)
    logs = [pm.logp(each, value).eval(mode="FAST_COMPILE") for each in (widened, wide)]
    np.testing.assert_allclose(*logs, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "scales", "message"),
    [("y", [1], "name"), ("x", [0], "scales"), ("x", 2, "scales"), ("x", [1], "pm.Data")],
)
def test_bad_arguments_are_named(name, scales, message):
    with pytest.raises(ValueError, match=message):
        evidence_by_scale(with_mean(lambda: pm.Triangular("x")), name, scales)
